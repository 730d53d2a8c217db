"""Accuracy after the last fixation on DAQUAR: python -m benchmarks.daquar [QUESTIONS [SPLIT]]

`compare` runs the answerer after every fixation. This script runs it once, in a fifth of the time.
"""

import argparse

import torch

from examples.guided_agent import Guided
from glimpse_agents import compare
from glimpse_agents.answerer.perceiver import AnswererPerceiver
from glimpse_agents.answerer.pretrained import PretrainedVQAModel
from glimpse_agents.answerer.settings import DEFAULT_PRETRAINED_MODEL


class FinalStepPerceiver(AnswererPerceiver):
    """Answers only after the last fixation, and scores 0 before it."""

    def observe(self, observation):
        self.is_final_step = bool((self._episodes.step(observation) == self._episodes.steps).all())
        if self.is_final_step:
            super().observe(observation)
        else:
            self._memory.add(observation["glimpse"], self._episodes.centre(observation), [])

    def score(self, truth):
        return super().score(truth) if self.is_final_step else {"accuracy": torch.zeros(self._episodes.size)}


def format_percentage(value, interval, sign=""):
    return f"{100 * value:{sign}.1f} [{100 * interval[0]:{sign}.1f}, {100 * interval[1]:{sign}.1f}]"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("questions", nargs="?", type=int, default=1000)
parser.add_argument("split", nargs="?", default="test")
options = parser.parse_args()
comparison = compare(
    {name: name for name in ("random", "coverage", "uncertainty")} | {"guided": Guided()},
    "GlimpseVQA-v0",
    dataset="daquar",
    scenes=options.questions,
    split=options.split,
    perceiver=FinalStepPerceiver(PretrainedVQAModel(DEFAULT_PRETRAINED_MODEL)),
)
print(comparison.settings)
references = comparison.record["references"]
for name, accuracy in references.items():
    print(name, format_percentage(accuracy, comparison.record["reference_intervals"][name]))
for name, result in comparison.items():
    accuracy = result["accuracy"][-1]
    fraction = (accuracy - references["blind"]) / (references["whole"] - references["blind"])
    print(
        name,
        format_percentage(accuracy, result.intervals["accuracy"][-1]),
        f"{fraction:.0%} from blind to whole",
    )
for baseline, differences in comparison.record["differences"].items():
    for name, metrics in differences.items():
        difference = metrics["accuracy"]
        print(name, "-", baseline, format_percentage(difference["mean"][-1], difference["interval"][-1], "+"))
