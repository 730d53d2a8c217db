import pytest
import torch
from evaluation_support import IMAGE_ID, SMALL_IMAGES, RandomAgent
from support import MeanImage

from glimpse_gym.envs.world import make_world
from glimpse_gym.evaluation import Rollout
from glimpse_gym.viz import strips


class SamplingPerceiver(MeanImage):
    def pictures(self):
        canvas = self.canvas.picture
        latents = torch.rand(len(canvas), 2, 3)
        return {"imagined": torch.stack([canvas] * 2, 1), "uncertainty": canvas[:, 0], "latents": latents}


@pytest.fixture(scope="module")
def world():
    return make_world(IMAGE_ID, dataset=SMALL_IMAGES, glimpses=2)


def start_rollout(world):
    return Rollout.from_world(world, RandomAgent(), torch.tensor([0, 6]))


def test_example_scenes_are_evenly_spaced_and_distinct(world):
    assert strips.select_example_scenes(world, 4).tolist() == [0, 3, 6, 9]
    assert strips.select_example_scenes(world, 100).tolist() == list(range(12))


@pytest.mark.parametrize(
    ("perceiver", "expected"),
    [
        (None, {"seen": 3}),
        (SamplingPerceiver(), {"seen": 3, "imagined 1": 2, "imagined 2": 2, "uncertainty": 2}),
    ],
)
def test_episode_strip_has_one_row_per_perceiver_output(world, perceiver, expected):
    _, strip = strips.draw_episode_strips(start_rollout(world), perceiver)
    assert strip.title == f"Scene 6 (class: {world.labels[6]})"
    assert strip.columns == ["1", "2", "truth"]
    assert {label: len(images) for label, images in strip.rows} == expected


def test_latent_strip_requires_latents(world):
    assert strips.draw_latent_strip([start_rollout(world)], MeanImage()) is None
    figure = strips.draw_latent_strip([start_rollout(world), start_rollout(world)], SamplingPerceiver())
    assert [axes.get_title() for axes in figure.axes] == ["glimpse 1", "glimpse 2"]
    assert sum(len(line.get_xdata()) for line in figure.axes[0].lines) == 2 * (4 + 1)


def test_true_answer_is_highlighted_and_negligible_answers_are_omitted():
    image = strips.draw_beliefs({"red": 0.7, "Blue": 0.299, "green": 0.001}, [False, True, False], 200)
    colours = [image.getpixel((0, index * strips.BAR_HEIGHT + 5)) for index in range(3)]
    assert colours == [strips.INCORRECT_COLOUR, strips.CORRECT_COLOUR, (255, 255, 255)]
