"""`python -m glimpse_agents.cli`, which is also how torchrun starts the command."""

from glimpse_agents.cli import main

main()
