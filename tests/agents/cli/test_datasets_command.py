from glimpse_agents.cli import main
from glimpse_gym.data.catalog import HOMES


def test_datasets_command_lists_every_dataset(capsys):
    main(["datasets"])
    assert set(HOMES) <= set(capsys.readouterr().out.split())
