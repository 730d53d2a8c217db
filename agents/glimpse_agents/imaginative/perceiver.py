"""The imaginative model as the evaluator of any policy's glimpses."""

from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from glimpse_agents.histories import HistoryGroups, select_representatives
from glimpse_agents.imaginative.errors import ErrorSums, sum_error_maps, sum_gaussian_errors
from glimpse_agents.imaginative.glimpses import GlimpseSequence
from glimpse_agents.imaginative.inpainting import inpaint_canvas
from glimpse_agents.imaginative.likelihoods import (
    Categorical,
    Gaussian,
    SeenPixels,
    compute_entropy,
    downsample_mean,
    resize_nearest,
)
from glimpse_agents.imaginative.model import ImaginativeModel
from glimpse_agents.imaginative.noise import get_fixed_noise
from glimpse_gym import Episodes, Observation, Shares, Truth
from glimpse_gym.backend import is_numpy_compatible

DISPLAYED_SAMPLE_COUNT = 8
PLOTTED_LATENT_COUNT = 128


class ImaginativePerceiver:
    """Scores `error`, `mean_error`, `calibration` and `uncertainty`.

    Scenes with classes add `class_entropy`, `latent_accuracy` and `accuracy`, and class maps add `miou`.
    """

    deterministic = True
    meanings: ClassVar = {
        "error": "of the imagined scenes",
        "mean_error": "of their mean",
        "calibration": "their variance over their mean's squared error on unseen pixels; 1 is honest",
        "accuracy": "from what was seen",
        "latent_accuracy": "from the latents",
        "miou": "from what was seen",
        "uncertainty": "at its peak",
        "class_entropy": "of the imagined classes",
    }

    def __init__(self, model: ImaginativeModel) -> None:
        self.model = model
        self._imagination, self._backbone = model.imagination, model.imagination.backbone

    @torch.no_grad()
    def reset(self, episodes: Episodes) -> None:
        self._noise = self.model.to(episodes.device).imagination.get_noise(self._backbone.settings.samples)
        self._episodes, self._canvas = episodes, episodes.canvas()
        self._memory: Any = None
        self._readout_memory: Any = None
        self._detail_variance: Any = None
        # A glimpse's key is its time and centre. NaN differs from every key, so nothing counts as scored.
        self._glimpse_keys = self._scored_keys = torch.full(
            (episodes.size, 1), torch.nan, device=episodes.device
        )
        self._cached_scores: dict[str, Tensor] = {}
        self._groups = HistoryGroups(episodes)
        self._truth: Truth | None = None

    @torch.no_grad()
    def observe(self, observation: Observation) -> None:
        sequence = GlimpseSequence.from_observation(observation, self._episodes)
        previous_keys = self._glimpse_keys
        self._glimpse_keys = torch.cat([observation["time"], sequence.centres[0]], 1)
        self._groups.update(observation)
        self._canvas.paste(sequence.glimpses[0], sequence.centres[0])
        self._memory = self._imagination.update_state(sequence, self._memory)[-1]
        changed_indices = (self._glimpse_keys != previous_keys).any(1).nonzero()[:, 0]
        if self._imagination.detail is not None and len(changed_indices):
            representatives, inverse = select_representatives(changed_indices, self._groups.indices)
            variance = self._imagination.detail(self._memory[representatives])[inverse]
            if self._detail_variance is not None:
                variance = self._detail_variance.index_copy(0, changed_indices, variance)
            self._detail_variance = variance
        if self.model.readout is not None:
            self._readout_memory = self.model.readout.update_memory(sequence, self._readout_memory)

    @torch.no_grad()
    def score(self, truth: Truth) -> dict[str, Tensor | Shares]:
        # Sampling scenes is expensive, so stopped episodes keep their scores, and duplicates share one.
        changed_indices = (self._glimpse_keys != self._scored_keys).any(1).nonzero()[:, 0]
        self._scored_keys = self._glimpse_keys
        keys = self._groups.indices * len(self._groups.indices) + self._identify_truths(truth)
        representatives, inverse = select_representatives(changed_indices, keys)
        for env_indices, latents, logits in self._sample_scenes(representatives):
            for name, score in self._score_samples(env_indices, latents, logits, truth).items():
                values = torch.stack(score, 1) if isinstance(score, Shares) else score
                cached = self._cached_scores.setdefault(
                    name, values.new_zeros(len(self._glimpse_keys), *values.shape[1:])
                )
                cached[env_indices] = values
        for cached in self._cached_scores.values():
            cached[changed_indices] = cached[representatives[inverse]]
        scores = {
            name: values.clone() if values.dim() == 1 else Shares(*values.clone().unbind(1))
            for name, values in self._cached_scores.items()
        }
        if self.model.readout is None:
            return scores
        return scores | _score_readout(self.model.readout.forward_in_chunks(self._readout_memory)[0], truth)

    @torch.no_grad()
    def pictures(self) -> dict[str, Tensor]:
        """Return imagined scenes and the uncertainty map at the scene's size, and samples of p(z_K | h_t)."""
        likelihood = self._backbone.likelihood
        size = self._episodes.frame.shape[1:]
        env_indices = torch.arange(len(self._memory), device=self._memory.device)
        scene_chunks, uncertainty_chunks = [], []
        for _, _, logits in self._sample_scenes(env_indices):
            scenes = likelihood.to_scenes(logits)
            uncertainty_chunks.append(likelihood.uncertainty(scenes))
            scene_chunks.append(scenes[:DISPLAYED_SAMPLE_COUNT].transpose(0, 1))
        scenes = torch.cat(scene_chunks)
        upsample = (
            resize_nearest if self._detail_variance is None else partial(F.interpolate, mode="bilinear")
        )
        imagined = upsample(scenes.flatten(0, 1), size).unflatten(0, scenes.shape[:2])
        uncertainty = resize_nearest(torch.cat(uncertainty_chunks).unsqueeze(1), size)
        if (seen := self._get_seen_pixels(env_indices, 1 - self._canvas.seen)) is not None:
            imagined = imagined.lerp(seen.image.unsqueeze(1), seen.mask.unsqueeze(1))
            # The detail variance is displayed as noise, which is fixed so as not to depend on the batch.
            noise = get_fixed_noise(imagined.shape[1], size[0] * size[1], imagined.device).view(-1, 1, *size)
            imagined = (imagined + noise * seen.detail_variance.sqrt().unsqueeze(1)).clamp(0, 1)
            uncertainty = uncertainty * (1 - seen.mask) + imagined.shape[2] * seen.detail_variance
        outputs = {
            "imagined": imagined.argmax(2) if isinstance(likelihood, Categorical) else imagined,
            "uncertainty": uncertainty.squeeze(1),
        }
        if self._backbone.has_overview:  # the flows are not trained
            return outputs
        # Latents need no decoding, so the plot can show more samples than the scores use.
        latents = self._imagination.sample_latents(
            self._imagination.get_noise(PLOTTED_LATENT_COUNT), self._backbone.compute_context(self._memory)
        )
        return outputs | {"latents": latents.flatten(2).transpose(0, 1)}

    def _identify_truths(self, truth: Truth) -> Tensor:
        """Return (batch,) ids that consecutive episodes share if `_score_samples` reads the same truth."""
        if truth is not self._truth:
            label = None if self.model.latent_readout is None else truth.label
            fields = [field for field in (truth.image, label, truth.class_map) if field is not None]
            is_new = [(field[1:] != field[:-1]).unsqueeze(-1).flatten(1).any(1) for field in fields]
            self._truth, self._truth_ids = truth, F.pad(torch.stack(is_new).any(0).cumsum(0), (1, 0))
        return self._truth_ids

    def _sample_scenes(self, env_indices: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield chunks of `env_indices` with their latents and logits, centred on any inpainter's output."""
        inpainted = None
        if (model_name := self._backbone.settings.inpainter) and len(env_indices):
            inpainted = downsample_mean(
                inpaint_canvas(
                    model_name, self._canvas.picture[env_indices], self._canvas.acuity[env_indices]
                ),
                self._backbone.size,
            )
        for chunk, latents, logits in self._imagination.imagine(self._memory[env_indices], self._noise):
            if inpainted is not None:
                logits = logits + inpainted[chunk] - self._backbone.likelihood.to_scenes(logits).mean(0)
            yield env_indices[chunk], latents, logits

    def _get_seen_pixels(self, env_indices: Tensor, unseen_mask: Tensor) -> SeenPixels | None:
        if not self._backbone.settings.keep_seen or isinstance(self._backbone.likelihood, Categorical):
            return None
        # Operations at the scene's size dominate the time, and float masks are faster than bool on a CPU.
        mask = self._canvas.acuity.index_select(0, env_indices).ge_(self._backbone.working_acuity)
        variance = (
            0.0
            if self._detail_variance is None
            else resize_nearest(self._detail_variance[env_indices], unseen_mask.shape[2:])
        )
        return SeenPixels(self._canvas.picture.index_select(0, env_indices), mask, variance * unseen_mask)

    def _sum_errors(self, env_indices: Tensor, logits: Tensor, scenes: Tensor, truth: Truth) -> ErrorSums:
        backbone = self._backbone
        if isinstance(backbone.likelihood, Gaussian) and is_numpy_compatible(truth.image):
            variance = self._detail_variance
            detail = torch.zeros_like(scenes[0, :, :1]) if variance is None else variance[env_indices]
            min_acuity = backbone.working_acuity if backbone.settings.keep_seen else torch.inf
            return sum_gaussian_errors(scenes, detail, truth.image, self._canvas, env_indices, min_acuity)
        truth = Truth._make(None if field is None else field.index_select(0, env_indices) for field in truth)
        unseen_mask = self._canvas.acuity.index_select(0, env_indices).lt_(1)
        seen = self._get_seen_pixels(env_indices, unseen_mask)
        return sum_error_maps(backbone.likelihood.compute_errors(logits, scenes, truth, seen), unseen_mask)

    def _score_samples(
        self, env_indices: Tensor, latents: Tensor, logits: Tensor, truth: Truth
    ) -> dict[str, Tensor | Shares]:
        likelihood = self._backbone.likelihood
        scenes = likelihood.to_scenes(logits)
        errors = self._sum_errors(env_indices, logits, scenes, truth)
        uncertainty = errors.uncertainty
        if self._imagination.detail is not None:
            coarse, fine = self._imagination.detail.split_variance(
                uncertainty, self._memory[env_indices], self._detail_variance[env_indices]
            )
            uncertainty = coarse + fine
        scores: dict[str, Tensor | Shares] = {
            "error": errors.error,  # figure 4
            "mean_error": errors.mean_error,
            "calibration": Shares(errors.unseen_variance[:, None], errors.unseen_squared_error[:, None]),
            "uncertainty": uncertainty.amax((1, 2)),  # figure 5
        }
        if isinstance(likelihood, Categorical):
            assert truth.class_map is not None
            classes = scenes.mean(0).max(1, keepdim=True).indices
            prediction = resize_nearest(classes.float(), truth.class_map.shape[1:]).squeeze(1).long()
            correct, actual, _ = count_class_pixels(prediction, truth.class_map[env_indices], scenes.shape[2])
            scores |= {"class_entropy": uncertainty.mean((1, 2)), "latent_accuracy": Shares(correct, actual)}
        elif truth.label is not None and self.model.latent_readout is not None:
            probabilities = self.model.latent_readout(latents.flatten(2)).softmax(2).mean(0)
            scores["class_entropy"] = compute_entropy(probabilities)  # figure 6
            scores["latent_accuracy"] = (
                probabilities.argmax(1) == truth.label[env_indices]
            ).float()  # figure 7
        return scores


def _score_readout(logits: Tensor, truth: Truth) -> dict[str, Tensor | Shares]:
    if logits.dim() == 2:
        return {} if truth.label is None else {"accuracy": (logits.argmax(1) == truth.label).float()}
    assert truth.class_map is not None
    predictions = [
        F.interpolate(chunk, truth.class_map.shape[1:], mode="bilinear").max(1).indices
        for chunk in logits.split(4)
    ]
    correct, actual, predicted = count_class_pixels(torch.cat(predictions), truth.class_map, logits.shape[1])
    return {"accuracy": Shares(correct, actual), "miou": Shares(correct, actual + predicted - correct)}


def count_class_pixels(prediction: Tensor, truth: Tensor, class_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Count the correctly predicted, the actual and the predicted pixels of each class, ignoring void pixels.

    `prediction` and `truth` are (batch, height, width) class maps. Each result is (batch, class_count).
    """
    pairs = (truth.clamp(max=class_count) * class_count + prediction).flatten(1)
    counts = pairs.new_zeros(len(pairs), (class_count + 1) * class_count).scatter_add_(
        1, pairs, torch.ones_like(pairs)
    )
    confusion = counts.view(len(pairs), class_count + 1, class_count)[:, :class_count].float()
    return confusion.diagonal(dim1=1, dim2=2), confusion.sum(2), confusion.sum(1)
