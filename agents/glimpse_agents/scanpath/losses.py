"""Equations 5 to 7: self-critical sequence training (SCST) and the Consistency-Divergence loss."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from glimpse_gym.data import GazeSet
from glimpse_gym.metrics import Size, pack_groups, score_blocks
from glimpse_gym.rewards.scanpath import harmonic_mean


def self_critical(log_probs: Tensor, rewards: Tensor, similarity: Tensor | None = None) -> Tensor:
    """Compute equation 5: REINFORCE with a leave-one-out baseline, which keeps the gradient unbiased.

    Rennie et al., 2017: https://arxiv.org/abs/1612.00563

    Args:
        log_probs: (..., k) log-probabilities of k sampled scanpaths.
        rewards: (..., k).
        similarity: (..., k, k) pairwise similarities of the samples. With them, each sample is penalised by
            its mean similarity to the others, and the objective is the reward minus half the self-similarity.
            That is a proper scoring rule: the human distribution maximises it, and its mode does not.

    Returns:
        A loss of shape (...,), whose gradient estimates that of the negative expected objective.
    """
    sample_count = rewards.shape[-1]
    advantages = (rewards - rewards.mean(-1, keepdim=True)) * sample_count / (sample_count - 1)
    if similarity is not None:
        penalties = similarity.sum(-1) - similarity.diagonal(dim1=-2, dim2=-1)
        baselines = (penalties.sum(-1, keepdim=True) - 2 * penalties) / (sample_count - 2)
        advantages = advantages - (penalties - baselines) / (sample_count - 1)
    return -(advantages.detach() * log_probs).mean(-1)


def consistency_divergence(log_probs: Tensor, similarity: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Compute equation 6 with the score-function estimator.

    The `gap` is a function of all 2k samples, so each sample's baseline is the gap without that sample, which
    keeps the gradient unbiased.

    Args:
        log_probs: (items, 2k): k samples for the outcome `correct`, then k for `incorrect`.
        similarity: (items, 2k, 2k) pairwise similarities of the samples.
        targets: (items, 2) `contrasts` of the human scanpaths.

    Returns:
        The (items,) loss, whose gradient estimates that of the expected gap, and the (items,) gap.
    """
    sample_count = log_probs.shape[1]
    group_masks = _build_group_masks(sample_count, sample_count // 2, log_probs.device)
    leave_one_out = 1 - torch.eye(sample_count, device=log_probs.device)
    with torch.autocast(log_probs.device.type, enabled=False):
        gaps = gap(contrasts(similarity, group_masks), targets)
        baselines = gap(
            contrasts(similarity[:, None], group_masks * leave_one_out[:, None]), targets[:, None]
        )
    return ((gaps[:, None] - baselines) * log_probs).sum(1), gaps


def contrasts(similarity: Tensor, group_masks: Tensor) -> Tensor:
    """Compute delta r+ and delta r-: each group's mean within-group minus the between-group similarity.

    Args:
        similarity: (..., n, n) pairwise similarities of n scanpaths.
        group_masks: (..., 2, n) float masks of the correct and of the incorrect scanpaths.

    Returns:
        (..., 2). A contrast is NaN if its group has fewer than two scanpaths, or the other group is empty.
    """
    off_diagonal = 1 - torch.eye(similarity.shape[-1], device=similarity.device)
    sums = group_masks @ (similarity * off_diagonal) @ group_masks.mT
    means = sums / (group_masks @ off_diagonal @ group_masks.mT)
    return means.diagonal(dim1=-2, dim2=-1) - means[..., 0, 1:]


def gap(predicted: Tensor, targets: Tensor) -> Tensor:
    """Return equation 6's L1 distance between two (..., 2) tensors of contrasts, ignoring NaN entries."""
    return (predicted - targets).abs().nansum(-1)


def compute_similarities(groups: Sequence[Sequence[np.ndarray]], sizes: Sequence[Size]) -> list[Tensor]:
    """Return, for each group of n scanpaths, the (n, n) matrix of pairwise `scanmatch` rewards."""
    scanpaths, spans = pack_groups(groups, sizes)
    scores = score_blocks(
        scanpaths, scanpaths, np.hstack([spans, spans]), ("scanmatch", "scanmatch_duration")
    )
    blocks = (
        torch.from_numpy(harmonic_mean(*scores.values())).float().split([len(group) ** 2 for group in groups])
    )
    return [block.view(len(group), len(group)) for block, group in zip(blocks, groups, strict=True)]


def contrasts_of(
    correct: Sequence[Sequence[np.ndarray]], incorrect: Sequence[Sequence[np.ndarray]], sizes: Sequence[Size]
) -> Tensor:
    """Return the (items, 2) `contrasts` of each item's `correct` and `incorrect` scanpaths."""
    groups = [[*first, *second] for first, second in zip(correct, incorrect, strict=True)]
    return torch.stack(
        [
            contrasts(similarity, _build_group_masks(len(similarity), len(scanpaths), similarity.device))
            for similarity, scanpaths in zip(compute_similarities(groups, sizes), correct, strict=True)
        ]
    )


def human_contrasts(data: GazeSet) -> Tensor:
    """Return the (items, 2) `contrasts` of the recorded scanpaths: delta r*+ and delta r*-."""
    correct, incorrect = ([item.scanpaths(name) for item in data.items] for name in ("correct", "incorrect"))
    return contrasts_of(correct, incorrect, [item.size for item in data.items])


def _build_group_masks(scanpath_count: int, correct_count: int, device: torch.device) -> Tensor:
    is_correct = torch.arange(scanpath_count, device=device) < correct_count
    return torch.stack([is_correct, ~is_correct]).float()
