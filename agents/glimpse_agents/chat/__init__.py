"""A vision-language model behind an OpenAI-compatible endpoint, as an agent."""
