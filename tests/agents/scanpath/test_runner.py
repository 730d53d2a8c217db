from functools import partial

import numpy as np
import torch

from glimpse_agents.scanpath.grid import mirror_cells
from glimpse_gym.data.scanpath import FRAME
from glimpse_gym.metrics import pairwise


def test_samples_are_rewarded_against_the_observers_of_their_outcome(make_objectives):
    runner = make_objectives().runner
    # An item with no incorrect observer shifts the scene indices of that outcome's world.
    assert not runner.has_observers.all()
    samples = runner.sample(runner.build_stimuli(torch.arange(12)), 3, partial(torch.rand, 12))
    assert samples.rewards.max() > 0.1
    for outcome_index, outcome in enumerate(("any", "correct", "incorrect")):
        item_scanpaths = samples.get_scanpaths(slice(outcome_index, outcome_index + 1))
        for item, scanpaths, rewards in zip(
            runner.world.data.items, item_scanpaths, samples.rewards[:, outcome_index], strict=True
        ):
            if item.scanpaths(outcome):
                scores = pairwise(
                    item.scanpaths(outcome), scanpaths, FRAME, ["scanmatch", "scanmatch_duration"]
                )
                spatial, timed = (matrix.mean(0) for matrix in scores.values())
                np.testing.assert_allclose(
                    rewards, 2 * spatial * timed / (spatial + timed + 1e-30), atol=1e-5
                )


def test_flip_mask_mirrors_frames_and_guidance_without_changing_the_world(make_objectives):
    runner = make_objectives(foveated=True).runner
    item_indices = torch.arange(2)
    original = runner.build_stimuli(item_indices)
    flipped = runner.build_stimuli(item_indices, flip_mask=torch.tensor([True, False]))
    assert torch.equal(flipped.frames[0], original.frames[0].flip(-1))
    assert torch.equal(flipped.guidance[0, mirror_cells(torch.arange(1200))], original.guidance[0])
    assert torch.equal(flipped.frames[1], original.frames[1])
    assert torch.equal(runner.build_stimuli(item_indices).frames, original.frames)
