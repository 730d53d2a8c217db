"""The episodes that the report selects, checked against hand-made scores and plain pandas."""

import numpy as np
import pandas as pd

from glimpse_gym.viz import cases


def make_scores(final, overall=None):
    index = pd.MultiIndex.from_tuples([(0, 0), (0, 1), (1, 0), (2, 0), (3, 0)], names=cases.EPISODE_KEY)
    return cases.Scores(pd.DataFrame(final, index), pd.DataFrame(overall or final, index))


BINARY = make_scores(
    {"a": [1, 1, 1, 0, 0], "b": [0, 0, 0, 1, 0]},
    {"a": [0.5, 0.6, 0.9, 0.4, 0.0], "b": [0, 0, 0, 0.5, 0]},
)


def test_disagreement_table_counts_right_against_wrong():
    table = cases.build_disagreement_table(BINARY)
    assert table.groups == [[["a", "-", "3"], ["b", "1", "-"]]]
    assert "of 5" in table.title and "wrong" in table.title


def test_wins_are_on_distinct_scenes_with_the_earliest_solved_first():
    assert cases.select_wins(BINARY, "a", "b", 4) == [(1, 0), (0, 1)]
    assert cases.select_wins(BINARY, "b", "a", 4) == [(2, 0)]


def test_worst_cases_are_never_right_or_undefined():
    assert cases.select_worst(BINARY, "a", 4) == [(3, 0), (2, 0)]
    continuous = make_scores({"a": [-0.1, -0.2, np.nan, -0.9, 0.0]})
    assert cases.select_worst(continuous, "a", 4) == [(2, 0), (0, 1), (3, 0)]
