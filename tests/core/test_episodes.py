import pytest
import torch
from support import FREE_VIEW, IMAGE, ZOOM_ARGUMENTS, make_core, start_episodes

from glimpse_gym import GlimpseError, evaluate
from glimpse_gym.envs.world import make_world


def test_look_at_selects_the_zoom_level_that_fits_a_box():
    core = make_core(make_world(IMAGE, **ZOOM_ARGUMENTS), 3)
    observation, episodes = start_episodes(core, torch.arange(3), torch.arange(3))
    actions = episodes.look_at([[4, 4, 12, 10], [2, 4, 14, 12], [0, 0, 32, 32]], observation)
    assert episodes.centre(core.step(actions)[0]).tolist() == [[8, 8, 0], [8, 8, 1], [16, 16, 2]]


def test_pixel_share_counts_delivered_pixels_until_the_stop():
    class StopAfterOneStep:
        def reset(self, episodes):
            self.episodes = episodes

        def act(self, observation):
            boxes = [[0, 0, 12, 9]] * self.episodes.size
            return self.episodes.look_at(boxes, observation, stop=self.episodes.step(observation) > 0)

    result = evaluate(StopAfterOneStep(), IMAGE, **ZOOM_ARGUMENTS, glimpses=4, stop=True)
    assert (result["pixel_share"], result["length"]) == ([1 / 16, 2 / 16, 2 / 16, 2 / 16], 2)
    result = evaluate(lambda observation: 0, IMAGE, scales=2, glimpses=2)
    assert result["pixel_share"] == pytest.approx([128 / 784, 256 / 784])


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ((800, 600), r"320x240 canvas, but \(800, 600\) is outside it"),
        ((-5, 20), "is outside it"),
        ((float("nan"), 20), "is outside it"),
        ((0, 0, 600, 450), "is outside it"),
        ((200, 100, 30, 20), "not left, top, right and bottom"),
        ((0.25, 0.75), "looks like fractions"),
        ((0.1, 0.2, 0.4, 1), "looks like fractions"),
    ],
)
def test_look_at_rejects_coordinates_that_are_not_pixels_of_the_canvas(target, message):
    core = make_core(make_world(FREE_VIEW, split="validation"), 1)
    observation, episodes = start_episodes(core, torch.arange(1), torch.arange(1))
    with pytest.raises(GlimpseError, match=message):
        episodes.look_at([target], observation)


def test_look_at_accepts_corners_and_overhanging_boxes():
    core = make_core(make_world(FREE_VIEW, split="validation"), 3)
    observation, episodes = start_episodes(core, torch.arange(3), torch.arange(3))
    actions = episodes.look_at(
        [(0, 0, 0, 0), (310, 230, 330, 250), (-4, -4, 331, 251)], observation, stop=False
    )
    assert episodes.centre(core.step(actions)[0]).tolist() == [[4, 4], [316, 236], [164, 124]]
