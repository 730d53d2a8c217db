import pytest

from glimpse_gym.data.readers.parallel import run_in_threads


@pytest.mark.parametrize("count", [0, 1, 2503])
def test_every_index_is_visited_once(count):
    indices = []
    run_in_threads(indices.append, count, "")
    assert sorted(indices) == list(range(count))
