"""Worlds: their features, their frames and their pixel source."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image
from support import (
    FREE_VIEW,
    IMAGE,
    SEARCH,
    ZOOM_ARGUMENTS,
    assert_same,
    make_core,
    make_small_dataset,
    play_episode,
)

from glimpse_gym import Feature, GlimpseError, evaluate
from glimpse_gym.core.pixels import PixelSource
from glimpse_gym.envs.entry_point import EntryPoint
from glimpse_gym.envs.free_view import FreeViewWorld
from glimpse_gym.envs.image import ImageWorld
from glimpse_gym.envs.world import make_world


def test_features_equal_their_names_and_a_misspelt_one_raises():
    world = make_world(IMAGE)
    assert world.has == {"classes"} == {Feature.CLASSES}
    world.require("This test needs classes", "classes")
    with pytest.raises(GlimpseError, match="This test needs observers, and `digits` has none"):
        world.require("This test needs observers", "observers")
    with pytest.raises(GlimpseError, match=r"Unknown feature: 'clases'\. Did you mean 'classes'"):
        world.require("This test needs classes", "classes", "clases")


class OnDemandPixels(PixelSource):
    """Holds a list of images, and stacks only those that a call needs."""

    def __init__(self, source):
        self.frame, self.source, self.images = source.frame, source, list(source.read_images(slice(None)))

    def __len__(self):
        return len(self.images)

    def read_images(self, indices):
        return torch.stack([self.images[index] for index in torch.arange(len(self))[indices]])

    def read_glimpses(self, sensor, indices, centres):
        glimpses = sensor(self.read_images(indices), torch.arange(len(indices)), torch.as_tensor(centres))
        return glimpses.numpy() if isinstance(indices, np.ndarray) else glimpses

    fingerprint = property(lambda self: self.source.fingerprint)
    content_keys = property(lambda self: self.source.content_keys)
    moments = property(lambda self: self.source.moments)


@pytest.mark.parametrize(
    "arguments", [{}, {"sensor": "retina", "stride": 4}, {"sensor": "crop", "scales": 1}]
)
def test_another_pixel_source_gives_the_same_episodes(arguments):
    class OnDemandWorld(ImageWorld):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.pixels = OnDemandPixels(self.pixels)

    envs = [
        EntryPoint(cls, IMAGE)(**ZOOM_ARGUMENTS | arguments, memory=True)
        for cls in (OnDemandWorld, ImageWorld)
    ]
    assert_same(*(play_episode(env, 0, np.random.default_rng(0)) for env in envs))
    assert_same(*(env.core.get_truth() for env in envs))


def test_first_glimpse_off_the_grid_is_sensed_and_rewarded_exactly():
    class OffGridWorld(FreeViewWorld):
        def first_look(self, bits):
            return torch.tensor([101, 77]).expand(len(bits), 2)

    world = EntryPoint(OffGridWorld, FREE_VIEW).make_world("cpu", {"scenes": 2, "reward": "surprise"})
    core, scenes = make_core(world, 2), torch.arange(2)
    assert torch.equal(core.reset(scenes=scenes)["glimpse"], world.sense(scenes, core.state.centre))
    errors = (core.get_truth().image - torch.tensor(world.moments.mean)).square()
    errors[..., 69:85, 93:109] = 0
    reward = core.step(core.actions.encode(world.grid.nearest(torch.tensor([[108, 76]] * 2))))[1]
    expected = errors[..., 68:84, 100:116].sum((1, 2, 3)) / world.frame.size
    torch.testing.assert_close(reward, expected, atol=1e-9, rtol=1e-4)


def test_larger_frame_size_keeps_more_detail(tmp_path):
    stripes = np.tile(np.array([0, 255], np.uint8), (700, 350))
    Image.fromarray(stripes).save(tmp_path / "stripes.png")
    default, full_size = (
        gym.make(IMAGE, dataset=tmp_path, split="all", glimpse_size=8, frame_size=size).reset(seed=0)[0]
        for size in (None, "700x700")
    )
    assert default["glimpse"].std() < 0.1 and full_size["glimpse"].std() == 0.5


def test_gaze_frame_size_does_not_change_scanpath_scores():
    def choose_action(observation):
        return [int(observation["time"][0] * 900) + 77, 4]

    arguments = {"dataset": make_small_dataset(SEARCH, 4), "glimpses": 5, "repeats": 1}
    default, large = (
        evaluate(choose_action, SEARCH, frame_size=size, **arguments) for size in (None, (800, 600))
    )
    for name in ("scanmatch_duration", "return", "target_found", "multimatch_position"):
        assert large[name] == default[name]
    assert large["pixel_share"][0] == pytest.approx(default["pixel_share"][0] / 2.5**2)
