import itertools
from functools import partial

import gymnasium as gym
import pytest
import torch
from fake_device import DEVICE, FakeDeviceMode
from PIL import Image
from support import IMAGE, VQA, assert_same, get_small_arguments

from glimpse_gym.core import OTHER_ANSWER
from glimpse_gym.data import Dataset, GazeSet, Item
from glimpse_gym.envs.world import make_world


@pytest.mark.parametrize(("env_id", "reward"), [(IMAGE, "label"), (VQA, "answer")])
def test_only_the_answer_after_the_last_glimpse_is_rewarded(env_id, reward):
    env = gym.make(env_id, reward=reward, glimpses=3, **get_small_arguments(env_id)).unwrapped
    for final_offset, expected in ((0, 1), (1, 0)):
        env.reset(seed=0)
        label, results = int(env.core.get_truth().label), []
        for step in range(env.world.steps + 1):
            answer = (label + final_offset * (step == env.world.steps)) % env.action_space.nvec[-1]
            results.append(env.step([50 * step, *[0] * (len(env.action_space.nvec) - 2), answer]))
        observations, rewards, terminations, *_ = zip(*results, strict=True)
        assert rewards == (0,) * env.world.steps + (expected,)
        assert terminations == (False,) * env.world.steps + (True,)
        assert_same(observations[-1], observations[-2])


def make_dataset(items, answers, **fields):
    return Dataset("questions", lambda split, root: GazeSet(items, answers), **fields)


def make_item(answer, **fields):
    return Item("a", partial(Image.new, "RGB", (8, 8)), (8, 8), (), "What?", answer, **fields)


ITEMS = (
    make_item("blue", references=("blue",) * 7 + ("navy",) * 2 + ("teal",)),
    make_item("B", options=("teal", "navy")),
)
ANSWERS = ("A", "B", "blue", "navy", "teal")


def test_answer_reward_is_the_soft_accuracy_or_the_chosen_option():
    env = gym.make(VQA, dataset=make_dataset(ITEMS, ANSWERS), reward="answer")
    rewards = []
    for scene, answer in itertools.product(range(2), range(5)):
        env.reset(options={"scene": scene})
        rewards.append(env.step([1200, 0, answer])[1])
    assert rewards == pytest.approx([0, 0, 1, 0.6, 0.3, 0, 1, 0, 0, 0])
    assert env.unwrapped.world.describe_data()["answer_rule"] == "multiple-choice and vqa"


def test_indices_and_texts_are_scored_on_a_device():
    with FakeDeviceMode():
        world = make_world(VQA, DEVICE, dataset=make_dataset(ITEMS, ANSWERS))
        scenes = torch.tensor([0, 0, 1, 1, 0], device=DEVICE)
        # Without a range check, -3 and 6 would be valid answers of the adjacent scene.
        index_scores = world.score_answers(scenes, torch.tensor([3, 6, 1, -3, OTHER_ANSWER], device=DEVICE))
        text_scores = world.score_answers(scenes, ["Navy.", "B", "navy", "blue", "red"])
        assert index_scores.device == text_scores.device == DEVICE
        assert index_scores.tolist() == text_scores.tolist() == pytest.approx([0.6, 0, 1, 0, 0])
