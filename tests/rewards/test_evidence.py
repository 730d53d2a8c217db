"""`evidence_seen` against a canvas, on which the acuity at each box's centre is read."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image
from support import SEARCH, VQA, make_core, sample_actions, start_episodes

from glimpse_gym import GlimpseError, Sensor
from glimpse_gym.data import Dataset, GazeSet, Item
from glimpse_gym.envs.world import make_world
from glimpse_gym.rewards import resolve_reward
from glimpse_gym.rewards.evidence import EvidenceTracker


class RingSensor(Sensor):
    """Sharp everywhere in an odd window but in its middle."""

    acuity = torch.ones(31, 31).index_put(
        (torch.arange(8, 23)[:, None], torch.arange(8, 23)), torch.tensor(0.4)
    )

    def __call__(self, images, scene, centre):
        return torch.zeros(len(scene), 3, 31, 31)


def make_dataset(directory, source_size=(80, 60)):
    """Return 12 tasks with up to two needed boxes, whose coordinates are in a frame of 200x100."""
    path, rng = directory / "scene.png", np.random.default_rng(0)
    Image.new("RGB", source_size, "white").save(path)
    corners = rng.integers(0, (190, 90), (12, 3, 2))
    boxes = np.concatenate([corners, corners + rng.integers(1, 30, corners.shape)], 2)
    items = tuple(
        Item("scene", path, (200, 100), (), "where", boxes=boxes[index], needed=np.arange(3) > index % 3)
        for index in range(12)
    )
    return Dataset("boxes", lambda split, root: GazeSet(items), defaults={"frame_size": (80, 60)})


def is_evidence_on_canvas(item, acuity, min_acuity):
    height, width = acuity.shape
    pixels = [
        (
            min(int((top + bottom) * height / 200), height - 1),
            min(int((left + right) * width / 400), width - 1),
        )
        for left, top, right, bottom in item.boxes[item.needed].tolist()
    ]
    return bool(pixels) and all(acuity[pixel] >= min_acuity for pixel in pixels)


@pytest.mark.parametrize("sync", [True, False])
@pytest.mark.parametrize(
    ("arguments", "source_size", "min_acuity"),
    [
        ({}, (80, 60), 1),
        ({"sensor": "crop", "glimpse_size": 25, "actions": "continuous"}, (80, 60), 1),
        ({"glimpse_size": 8, "evidence_scale": 0.3}, (80, 60), 0.3),
        ({"sensor": "zoom", "scales": 3, "evidence_scale": 0.5}, (80, 60), 0.5),
        ({"evidence_scale": 0.25}, (80, 120), 0.5),
        ({}, (40, 30), 0.5),
        ({"sensor": RingSensor()}, (80, 60), 1),
    ],
)
def test_curve_and_reward_match_the_canvas(arguments, source_size, min_acuity, sync, tmp_path):
    world = make_world(VQA, dataset=make_dataset(tmp_path, source_size), reward="evidence_seen", **arguments)
    scenes, rng = torch.arange(48) % 12, np.random.default_rng(0)
    core, tracker = make_core(world, 48, sync), EvidenceTracker(world, 48)
    observation, episodes = start_episodes(core, scenes, scenes)
    canvas, curve, rewards = episodes.canvas(), [], []
    for _ in range(12):
        canvas.paste(observation["glimpse"], core.state.centre)
        curve.append(tracker.update(core.state).tolist())
        assert curve[-1] == [
            is_evidence_on_canvas(world.gaze_set.items[scene], acuity[0], min_acuity)
            for scene, acuity in zip(scenes.tolist(), canvas.acuity, strict=True)
        ]
        actions = sample_actions(core.actions.space, rng, 48)
        if core.actions.continuous:
            actions[:, 3] -= 0.9 * (actions[:, 3] > 0)
        else:
            actions[:, 0] = np.where(rng.random(48) < 0.03, 1200, rng.integers(1200, size=48))
        observation, reward = core.step(actions)
        rewards.append(reward.tolist())
    assert 0 < np.sum(rewards[:-1]) < 32
    assert np.array_equal(rewards[:-1], np.diff(np.array(curve, int), axis=0))


@pytest.mark.parametrize("autoreset_mode", ["next_step", "same_step"])
def test_vector_env_equals_single_envs_with_staggered_resets(autoreset_mode, tmp_path):
    arguments = {"dataset": make_dataset(tmp_path), "reward": "evidence_seen", "glimpse_size": 32}
    mode = gym.vector.AutoresetMode[autoreset_mode.upper()]
    envs = [
        gym.make_vec(VQA, 4, autoreset_mode=mode, **arguments),
        gym.make_vec(VQA, 4, "sync", {"autoreset_mode": mode}, **arguments),
    ]
    rng = np.random.default_rng(0)
    actions = [sample_actions(envs[0].single_action_space, rng, 4) for _ in range(40)]
    for env in envs:
        env.reset(seed=0)
    actual, expected = ([env.step(action)[1] for action in actions] for env in envs)
    assert np.sum(expected) > 3
    assert np.array_equal(actual, expected)


def test_reward_rejects_a_frame_that_cannot_deliver_the_resolution(tmp_path):
    with pytest.raises(GlimpseError, match=r"evidence_scale=1 .* at most 0\.25"):
        gym.make(SEARCH, dataset=make_dataset(tmp_path, (320, 240)), reward="evidence_seen")


def test_reward_is_named_with_its_scale(tmp_path):
    world = make_world(VQA, dataset=make_dataset(tmp_path), reward="evidence_seen")
    assert repr(resolve_reward(world)) != repr(resolve_reward(world.changed(evidence_scale=0.5)))


def test_reward_requires_boxes():
    with pytest.raises(GlimpseError, match="boxes of task objects"):
        gym.make("GlimpseImage-v0", reward="evidence_seen")
