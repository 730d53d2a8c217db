"""The windows on scenes of mixed sizes, against the canvas."""

import pytest
import torch
from native_scenes import make_search_dataset
from support import SEARCH, make_core, start_episodes

from glimpse_agents.baselines.coverage import Unseen, window_means
from glimpse_agents.windows import compute_acuity_maps, sum_windows
from glimpse_gym.envs.world import make_world


def start_native_episodes(paths, **arguments):
    world = make_world(SEARCH, dataset=make_search_dataset(paths), frame_size="native", **arguments)
    return world, *start_episodes(make_core(world, 4), torch.arange(4), torch.arange(4))


@pytest.mark.parametrize(
    "arguments",
    [
        {"sensor": "crop", "glimpse_size": 33},
        {"sensor": "retina", "glimpse_size": 12, "scales": 3},
        {"sensor": "zoom", "glimpse_size": 12, "scales": 3},
        {"sensor": "box", "glimpse_size": 24, "scales": 2, "evidence_scale": 0.7},
    ],
)
def test_windows_are_the_pixels_that_a_glimpse_pastes(native_files, arguments):
    world, observation, episodes = start_native_episodes(native_files[0], **arguments)
    maps, scenes = torch.rand(4, 240, 320, generator=torch.Generator().manual_seed(0)), torch.arange(4)
    for position in (0, 617, len(world.grid) - 1):
        centres, canvas = world.locate(scenes, world.positions[position].expand(4, -1)), episodes.canvas()
        canvas.paste(world.sense(scenes, centres), centres)
        acuity = canvas.acuity[:, 0]
        torch.testing.assert_close(compute_acuity_maps(world.sensor, centres, (240, 320)), acuity)
        scale = 2 if arguments["sensor"] == "retina" else position // 1200
        sums = sum_windows(maps, world.grid, world.sensor, observation["size"].long(), scale)
        torch.testing.assert_close(sums[:, position % 1200], (maps * (acuity > 0)).sum((1, 2)))


def test_overview_leaves_a_large_scene_unseen_and_a_small_one_seen(native_files):
    _, observation, episodes = start_native_episodes(native_files[0], sensor="box", glimpse_size=64)
    unseen, ones = Unseen(episodes), torch.ones(4, 30, 40)
    unseen.add(observation)
    expected = torch.tensor([1.0, 1.0, 1.0, 0.0])[:, None].expand(-1, 1200)
    torch.testing.assert_close(unseen.means(ones), expected, atol=0.06, rtol=0)
    assert (window_means(torch.ones(4, 240, 320), episodes) - 1).abs().max() < 0.06
