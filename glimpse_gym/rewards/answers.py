"""Rewards for the answer that follows the last glimpse of an episode."""

import torch

from glimpse_gym.backend import Array, accepts_numpy, call_with_tensors
from glimpse_gym.core import BatchContext, Feature, Reward, State, World


class Label(Reward):
    """1 for the correct class, and 0 otherwise."""

    threaded = False
    REQUIREMENT = "The reward `label` needs classes", Feature.CLASSES

    def answers(self, world: World) -> int:
        world.require(*self.REQUIREMENT)
        return len(world.answers)

    def prepare(self, core: BatchContext) -> None:
        super().prepare(core)
        # The first call copies a table to the device, which a step must not do.
        indices = torch.zeros(1, dtype=torch.int64, device=core.device)
        self.world.score_answers(indices, indices)

    @accepts_numpy
    def __call__(self, state: State[Array], observation: dict[str, Array]) -> Array:
        scores = call_with_tensors(self.world.score_answers, state.scene, state.answer)
        if state.answer_texts:  # a text outside the vocabulary may earn partial credit
            env_indices, texts = list(state.answer_texts), list(state.answer_texts.values())
            scores[env_indices] = call_with_tensors(self.world.score_answers, state.scene[env_indices], texts)
        return scores * state.ended


class Answer(Label):
    """The score of the answer to the question, from 0 to 1, under the data set's rule."""

    REQUIREMENT = "The reward `answer` needs true answers", Feature.ANSWERS
