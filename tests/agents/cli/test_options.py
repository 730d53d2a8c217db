import pytest

from glimpse_agents.cli import main
from glimpse_agents.cli.options import parse_policies, parse_sweep


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("show --env glimpse_size=4 glimpse_size=12", "glimpse_size is given twice, as 4 and as 12"),
        ("show --env glimpses=4 --env glimpses=5", "glimpses is given twice"),
        ("train ppo --set steps=4 steps=5", "steps is given twice"),
        ("show --split test --env split=train", "split is given twice, as --split and in --env"),
        ("show --dataset digits --env dataset=mnist", "dataset is given twice"),
    ],
)
def test_duplicate_key_is_rejected(capsys, command, message):
    with pytest.raises(SystemExit):
        main(command.split())
    assert message in capsys.readouterr().err


def test_policies_are_named_unless_the_word_is_a_path(tmp_path):
    (path := tmp_path / "lr=0.1").mkdir()
    words = ["random", "Ours=agents.py:Sweep", str(path), f"Slow={path}"]
    assert parse_policies(words) == {
        "random": "random",
        "Ours": "agents.py:Sweep",
        str(path): str(path),
        "Slow": str(path),
    }


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("glimpses=2,4, 8", [2, 4, 8]),
        ("frame_size=(640,480),320x240", [(640, 480), "320x240"]),
        ("reward={'label':1,'surprise':2},label", [{"label": 1, "surprise": 2}, "label"]),
        ("stop=true,false", [True, False]),
        ("dataset=2024,mnist", ["2024", "mnist"]),
    ],
)
def test_sweep_is_split_at_commas_outside_brackets(text, values):
    assert parse_sweep(text) == {text.partition("=")[0]: values}
