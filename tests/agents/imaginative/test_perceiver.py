import pytest
import torch
from support import EXPLORATION_IDS

from glimpse_agents.imaginative.perceiver import ImaginativePerceiver, count_class_pixels


@pytest.mark.parametrize("env_id", EXPLORATION_IDS)
def test_report_images_have_scene_size_and_differ_between_samples(build_components, start_batch, env_id):
    world, _, model, _ = build_components(env_id)
    _, observation, episodes = start_batch(world, 2)
    perceiver = ImaginativePerceiver(model)
    perceiver.reset(episodes)
    perceiver.observe(observation)
    outputs = perceiver.pictures()
    shape = world.frame.shape
    assert outputs["imagined"].shape == (2, 4, *(shape[1:] if "Street" in env_id else shape))
    assert outputs["uncertainty"].shape == (2, *shape[1:])
    assert outputs["latents"].shape[0] == 2 and (outputs["latents"].std(1) > 0).all()
    assert not torch.equal(outputs["imagined"][:, 0], outputs["imagined"][:, 1])


def test_count_class_pixels_ignores_void():
    prediction, truth = torch.tensor([[[0, 1, 1, 2, 0]]]), torch.tensor([[[0, 0, 1, 255, 2]]])
    correct, actual, predicted = (counts[0].tolist() for counts in count_class_pixels(prediction, truth, 3))
    assert (correct, actual, predicted) == ([1, 1, 0], [2, 1, 1], [2, 2, 0])
