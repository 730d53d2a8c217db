"""`surprise`, against a reference that keeps the error of every pixel of the scene."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import (
    FREE_VIEW,
    IMAGE,
    STREET,
    VIEW_GRID,
    VQA,
    ZOOM_ARGUMENTS,
    get_small_arguments,
    make_core,
    sample_actions,
    start_episodes,
)

import glimpse_gym
from glimpse_gym.envs.world import make_world

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 3, 45, 70), dtype=np.uint8)


class DiscSensor(glimpse_gym.Sensor):
    """A circular fovea, in greyscale."""

    def __init__(self):
        offsets = torch.arange(9) - 4
        self.acuity = (offsets[:, None] ** 2 + offsets**2 <= 16).float()

    def prepare(self, frame, inside):
        self.crop = glimpse_gym.sensors.Crop(9)
        self.crop.prepare(frame, inside)

    def __call__(self, images, scene, centre):
        return self.crop(images, scene, centre).mean(1) * self.acuity


def compute_pixel_errors(world, scene):
    if world.env_id == STREET:
        maps, class_count = world.training.data.class_maps, len(world.answers)
        counts = np.stack([(maps == index).sum(0) + 1 / class_count for index in range(class_count)])
        truth = world.data.class_maps[scene]
        probabilities = np.take_along_axis(
            counts / counts.sum(0), np.minimum(truth, class_count - 1)[None], 0
        )[0]
        return -np.log(probabilities) * (truth != 255)
    image = world.images[world.picture(torch.tensor([scene]))[0]].numpy()
    return ((image / 255 - world.training.images.numpy().mean(0) / 255) ** 2).mean(0)


@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [
        (IMAGE, {"split": "test"}),
        (IMAGE, {"dataset": {"train": IMAGES}, "glimpse_size": 7, "scales": 3, "glimpses": 300}),
        (IMAGE, {"dataset": {"train": IMAGES}, "glimpse_size": 40, "actions": "continuous"}),
        (IMAGE, {"dataset": {"train": IMAGES}, "sensor": DiscSensor(), "glimpses": 40}),
        (VIEW_GRID, {"azimuth": "hidden", "glimpses": 30}),
        (STREET, {"split": "validation"}),
        (FREE_VIEW, {"reward": "surprise", "glimpse_size": 60, "scales": 1}),
    ],
)
def test_surprise_equals_the_error_of_newly_seen_pixels(env_id, arguments):
    env, rng = gym.make(env_id, **arguments).unwrapped, np.random.default_rng(0)
    errors = compute_pixel_errors(env.world, env.reset(seed=0)[1]["scene"])
    fovea = env.world.sensor.fovea.numpy()
    size, terminated = len(fovea), False
    remaining_errors = np.pad(errors, size)

    def remove_fovea_errors():
        x, y = (env.core.state.centre[0] + size - size // 2).tolist()
        previous_sum = remaining_errors.sum()
        remaining_errors[y : y + size, x : x + size] *= ~fovea
        return (previous_sum - remaining_errors.sum()) / errors.size

    remove_fovea_errors()
    while not terminated:
        _, reward, terminated, _, _ = env.step(sample_actions(env.action_space, rng, 1)[0])
        assert reward == pytest.approx(remove_fovea_errors(), abs=1e-7, rel=1e-4)


@pytest.mark.parametrize("sync", [True, False])
@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [
        (IMAGE, ZOOM_ARGUMENTS),
        (IMAGE, {"scales": 3, "first_glimpse": "widest", "stop": True}),
        (IMAGE, {"dataset": {"train": IMAGES}, "glimpse_size": 7, "scales": 4, "actions": "continuous"}),
        (IMAGE, {"dataset": {"train": IMAGES}, "glimpse_size": 5, "scales": 3, "stride": 3, "glimpses": 30}),
        (FREE_VIEW, {"split": "validation", "reward": "surprise", "first_glimpse": "widest", "glimpses": 5}),
    ],
)
def test_zoom_surprise_equals_the_decrease_in_the_error_of_the_prediction(env_id, arguments, sync):
    envs = gym.make_vec(env_id, 4, device="cpu", sync=sync, **arguments | {"sensor": "zoom"})
    world, state, size, rng = envs.world, envs.core.state, envs.world.sensor.size, np.random.default_rng(0)

    def compute_error(env_index):
        residuals = envs.core.get_truth().image[env_index].double().numpy() - world.moments.mean
        prediction, levels = np.zeros_like(residuals), np.full(residuals.shape, 99)
        for x, y, level in state.path[: state.step[env_index] + 1, env_index].tolist():
            edges = (np.arange(size + 1) << level) - (size << level) // 2
            rows, columns = (
                itertools.starmap(slice, itertools.pairwise((n + edges).clip(0))) for n in (y, x)
            )
            for block in itertools.product([slice(None)], rows, columns):
                if (is_sharper := levels[block] > level).any():
                    np.copyto(
                        prediction[block], residuals[block].mean((1, 2), keepdims=True), where=is_sharper
                    )
                    levels[block][is_sharper] = level
        return ((residuals - prediction) ** 2).mean()

    envs.reset(seed=0)
    errors, total_reward = np.array([compute_error(index) for index in range(4)]), 0
    for _ in range(world.steps + 3):
        was_active = ~state.done.numpy()
        rewards = envs.step(sample_actions(envs.single_action_space, rng, 4))[1].numpy()
        previous_errors, errors = errors, np.array([compute_error(index) for index in range(4)])
        np.testing.assert_allclose(rewards, (previous_errors - errors) * was_active, atol=2e-8, rtol=1e-4)
        total_reward += rewards.sum()
    assert total_reward > 0


def test_answer_step_has_no_surprise():
    env = gym.make(IMAGE, reward={"surprise": 1, "label": 0}, glimpses=2)
    env.reset(seed=0)
    assert env.step([220, 0])[1] > 0
    assert env.step([100, 0])[1:3] == (0, True)


@pytest.mark.parametrize("env_id", [IMAGE, VIEW_GRID, STREET, VQA])
def test_episode_length_does_not_change_the_first_rewards(env_id):
    arguments = get_small_arguments(env_id) | {"reward": "surprise"}
    cores = [make_core(make_world(env_id, glimpses=count, **arguments), 30) for count in (12, 200)]
    generator, indices = torch.manual_seed(0), torch.arange(30)
    for core in cores:
        start_episodes(core, indices, indices)
    for step in range(10):
        action = core.actions.encode(torch.randint(60, (30,), generator=generator))
        torch.testing.assert_close(*(core.step(action)[1] for core in cores))
        if step == 4:
            for core in cores:
                core.reset(indices % 2 == 0)
