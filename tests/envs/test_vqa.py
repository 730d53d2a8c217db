"""Questions from a user's files, through `gym.make`, `evaluate` and `compare`."""

import json

import gymnasium as gym
import pytest
from PIL import Image
from support import VQA

import glimpse_gym
from glimpse_agents import compare
from glimpse_gym.errors import GlimpseError


def write_questions(root, records):
    (root / "images").mkdir()
    for index, record in enumerate(records):
        Image.new("L", (40, 30), index).save(root / "images" / f"{index}.png")
        record |= {"image": f"{index}.png", "split": "test"}
    (root / "questions.json").write_text(json.dumps(records))
    return root


class ReplyingAgent:
    """Gives `reply` to `choose` alone, so that only the reward scores it."""

    def __init__(self, reply):
        self.reply = reply

    def reset(self, episodes):
        self.episodes = episodes

    def act(self, observation):
        size = self.episodes.size
        return self.episodes.look_at([(8, 8)] * size, observation, answer=[self.reply] * size)


class PredictingAgent(ReplyingAgent):
    def predict(self, observation):
        return [self.reply] * self.episodes.size

    def act(self, observation):
        return self.episodes.look_at([(8, 8)] * self.episodes.size, observation)


@pytest.mark.parametrize(
    ("fields", "suffix", "reply", "rule", "expected"),
    [
        ({"answer": "5"}, "", ".5", "exact", 0),
        ({"answer": ["sofa", "Couch"]}, "", "The answer is a couch.", "exact", 1),
        ({"answer": ["blue"] * 8 + ["navy"] * 2}, "", "Navy", "vqa", 0.6),
        ({"answer": "Coca Cola"}, ":rule=anls", "cocacola", "anls", 8 / 9),
        ({"answer": "$5.00"}, ":rule=anls", "$5", "anls", 0),
        ({"answer": "B", "options": ["red", "green"]}, "", "(B) green", "multiple-choice", 1),
        ({"answer": "B", "options": ["red", "green"]}, "", "A or B", "multiple-choice", 0),
    ],
)
def test_text_has_one_score_as_a_prediction_and_as_an_action(tmp_path, fields, suffix, reply, rule, expected):
    dataset = f"{write_questions(tmp_path, [{'question': 'What?', **fields}])}{suffix}"
    predicted, chosen = (
        glimpse_gym.evaluate(cls(reply), VQA, dataset=dataset, reward="answer", glimpses=1)
        for cls in (PredictingAgent, ReplyingAgent)
    )
    scores = [*predicted["own_accuracy"], predicted["return"], chosen["return"]]
    assert scores == pytest.approx([expected] * 4)
    assert predicted.settings["answer_rule"] == rule


@pytest.fixture
def benchmark_directory(tmp_path):
    record = {"question": "Which?", "options": ["red", "green"], "answer": "B", "box": [2, 2, 6, 6]}
    return write_questions(tmp_path, [record.copy() for _ in range(3)])


def test_agent_is_given_the_options(benchmark_directory):
    env = gym.make(VQA, dataset=benchmark_directory)
    observation, info = env.reset(seed=0)
    assert info["task"] == "Which?\nA. red\nB. green"
    words = [env.unwrapped.world.vocabulary[token] for token in observation["question"]]
    assert words == ["which", "a", "red", "b", "green"]
    assert env.unwrapped.core.describe_episodes().options == (("red", "green"),)


def test_set_without_training_split_serves_policies_that_need_none(benchmark_directory):
    policies = {"random": "random", "coverage": "coverage", "oracle": "oracle", "own": PredictingAgent("B")}
    table = compare(policies, VQA, dataset=benchmark_directory, perceiver=None)
    assert (table["own"]["own_accuracy"][-1], table["oracle"]["evidence_seen"][-1]) == (1, 1)
    assert gym.make(VQA, dataset=benchmark_directory).unwrapped.world.moments.mean.std() == 0


def test_training_without_training_split_raises(benchmark_directory):
    with pytest.raises(GlimpseError, match="has no train split"):
        compare(["random", "ppo"], VQA, dataset=benchmark_directory, perceiver=None)
    with pytest.raises(GlimpseError, match="has no train split"):
        gym.make(VQA, dataset=benchmark_directory, split="train")
