import gc

import numpy as np

from glimpse_gym.data.dataset import Dataset
from glimpse_gym.data.scenes import Scenes


def test_load_leaves_the_garbage_collector_enabled():
    states = []

    def read_split(split, root):
        states.append(gc.isenabled())
        return Scenes(np.zeros((1, 1, 2, 2), np.uint8))

    Dataset("zeros", read_split).load("train")
    assert states == [True]
