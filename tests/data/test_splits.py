import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from glimpse_gym.data.cache import compute_digest
from glimpse_gym.data.splits import SPLITS, partition_scenes, select_split_names


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 29), st.sampled_from(["train"] * 6 + [*SPLITS])), min_size=1))
def test_partition_is_disjoint_and_covers_every_key(scenes):
    keys, user_splits = map(np.array, zip(*scenes, strict=True))
    partition = partition_scenes(keys, user_splits, keys / 30)
    split_keys = [set(keys[partition[split]]) for split in SPLITS]
    assert sum(map(len, split_keys)) == len(set().union(*split_keys)) == len(set(keys))
    assert set(np.flatnonzero(user_splits == "test")) <= set(partition["test"])
    if set(user_splits) == {"train"}:
        assert sum(map(bool, split_keys)) == min(len(set(keys)), 3)


def test_images_are_partitioned_by_name_hash():
    for count in range(60):
        order = sorted(map(str, range(count)), key=compute_digest)
        test = max(round(0.2 * count), count >= 2)
        held_out = test + max(round(0.1 * count), count >= 3)
        expected = order[held_out:], order[test:held_out], order[:test]
        assert [select_split_names(split, order) for split in SPLITS] == list(map(set, expected))
