"""Adapts an image classifier to the perceiver interface."""

from collections.abc import Callable
from typing import ClassVar

import torch

from glimpse_gym.core import Episodes, Observation, Truth
from glimpse_gym.errors import GlimpseError
from glimpse_gym.sensors import fill_unseen


class CanvasClassifier:
    """A perceiver that classifies a canvas of all glimpses so far, with the unseen pixels interpolated.

    Its metrics are `accuracy` and `error`, which is the cross-entropy, so it can also be the reward.

    Args:
        classify: Maps (batch, channels, height, width) images in [0, 1] to (batch, classes) logits, in the
            order of `episodes.answers`.

    Examples:
        >>> import glimpse_gym
        >>> always_seven = CanvasClassifier(lambda images: torch.eye(10)[[7] * len(images)])
        >>> result = glimpse_gym.evaluate(lambda _: 0, "GlimpseImage-v0", perceiver=always_seven, glimpses=2)
        >>> round(result["accuracy"][-1], 1)
        0.1
    """

    meanings: ClassVar = {"accuracy": "of the classifier, from the canvas", "error": "its cross-entropy"}

    def __init__(self, classify: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self.classify = classify

    def reset(self, episodes: Episodes) -> None:
        self._episodes, self._canvas = episodes, episodes.canvas()

    def observe(self, observation: Observation) -> None:
        self._canvas.paste(observation["glimpse"], self._episodes.centre(observation))

    @torch.no_grad()
    def score(self, truth: Truth) -> dict[str, torch.Tensor]:
        if truth.label is None or truth.score_answers is None:
            raise GlimpseError("CanvasClassifier needs class labels, but this data set has none.")
        logits = self.classify(fill_unseen(self._canvas.picture, self._canvas.acuity))
        if logits.shape != (shape := (self._episodes.size, len(self._episodes.answers))):
            raise GlimpseError(f"classify must return logits of shape {shape}, got {tuple(logits.shape)}.")
        return {
            "accuracy": truth.score_answers(logits.argmax(1)),
            "error": torch.nn.functional.cross_entropy(logits.float(), truth.label, reduction="none"),
        }
