import pytest
from evaluation_support import SMALL_IMAGES, SMALL_QUESTIONS, VQA_ID
from support import MeanImage

from glimpse_agents import compare


@pytest.mark.parametrize(("glimpses", "expected"), [(8, "0 1 2 3 4 5 6 7 8"), (20, "0 1 2 3 4 8 16 20")])
def test_curve_table_shows_the_early_glimpses_and_the_last(glimpses, expected):
    arguments = {"dataset": SMALL_QUESTIONS, "perceiver": None, "repeats": 1, "outcome": "correct"}
    table = compare(["random"], VQA_ID, glimpses=glimpses, **arguments).tables()[0]
    assert table.header[1:] == expected.split()


def test_titles_omit_the_imaginative_model_and_seeds_if_nothing_was_trained():
    markdown = compare(["random"], dataset=SMALL_IMAGES, perceiver=MeanImage, seeds=3).to_markdown()
    assert "imagined" not in markdown and "seeds" not in markdown
