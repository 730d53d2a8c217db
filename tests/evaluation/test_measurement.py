"""Curves of episodes that stop early, and the observers' curves."""

import torch
from evaluation_support import SMALL_QUESTIONS, VQA_ID, RandomAgent
from support import MeanImage

from glimpse_gym import evaluate
from glimpse_gym.envs.world import make_world
from glimpse_gym.evaluation import recorder
from glimpse_gym.evaluation.composite import CompositePerceiver
from glimpse_gym.evaluation.records import compute_tallies


def test_stopped_episode_keeps_its_last_value():
    class StoppingAgent(RandomAgent):
        def act(self, observation):
            scores, step = torch.zeros(self.episodes.size, 1200), self.episodes.step(observation)
            return self.episodes.choose(scores, observation, stop=step == torch.arange(len(step)) % 2 * 2 + 1)

    class StepCounter:
        def reset(self, episodes):
            self.step = -1

        def observe(self, observation):
            self.step += 1

        def score(self, truth):
            return {"step": torch.full((len(truth.image),), self.step)}

    result = evaluate(
        StoppingAgent, VQA_ID, dataset=SMALL_QUESTIONS, glimpses=5, repeats=2, perceiver=StepCounter
    )
    assert result["step"] == [0, 1, 1.5, 2, 2, 2]


def test_second_perceiver_scores_as_many_observers_as_a_policy_has_repeats(monkeypatch):
    class BrightnessPerceiver(MeanImage):
        def score(self, truth):
            return {"brightness": truth.image.mean((1, 2, 3))}

    monkeypatch.setattr(recorder, "GAZE_REPEATS", 3)
    world = make_world(VQA_ID, dataset=SMALL_QUESTIONS, split="test", glimpses=2)
    perceiver = CompositePerceiver([MeanImage(), BrightnessPerceiver()])
    tallies = compute_tallies(recorder.Evaluation(world, 0).record_observers(perceiver).tables["any"])
    assert tallies["error"].counts.sum(0).tolist() == [[10 * len(world)]] * 3
    assert tallies["brightness"].counts.sum(0).tolist() == [[3 * len(world)]] * 3
