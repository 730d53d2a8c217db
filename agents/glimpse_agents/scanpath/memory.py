"""The memory of past maps, and the attention that reads from it (equation 1)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from glimpse_agents.scanpath.layers import PerOutcome


@dataclass(frozen=True)
class Memory:
    """M_t: the task's guidance map, followed by one map per completed step.

    Attributes:
        maps: (batch, entries, cells) in [0, 1].
        pooled_features: (batch, entries, channels): the mean of the features, weighted by each map.
    """

    maps: Tensor
    pooled_features: Tensor

    def __add__(self, other: Memory) -> Memory:
        """Concatenate the entries of two memories."""
        return Memory(
            torch.cat([self.maps, other.maps], 1), torch.cat([self.pooled_features, other.pooled_features], 1)
        )


def entry(spatial_map: Tensor, features: Tensor) -> Memory:
    """Return a memory with a single entry.

    Args:
        spatial_map: (batch, cells). The batch is grouped by image, with equally many elements for each.
        features: (images, cells, channels).
    """
    weights = spatial_map / spatial_map.sum(-1, keepdim=True).clamp(min=1)  # an all-zero map pools to 0
    pooled_features = weights.unflatten(0, (len(features), -1)) @ features
    return Memory(spatial_map[:, None], pooled_features.flatten(0, 1)[:, None])


class Recall(nn.Module):
    """Multi-head attention over the memory. An entry's key is its pooled features plus an embedding.

    Attributes:
        ages: (max_steps, channels) embeddings of the steps' entries, indexed by age. The newest has age 0.
        guidance: (channels,) embedding of the guidance map's entry.
        query: Maps the context vector to one query per head.
    """

    def __init__(
        self, channels: int, context_size: int, head_count: int, outcome_count: int, max_steps: int
    ) -> None:
        super().__init__()
        self.ages = nn.Parameter(0.5 * torch.randn(max_steps, channels))
        self.guidance = nn.Parameter(0.5 * torch.randn(channels))
        self.query = PerOutcome(context_size, head_count * channels, outcome_count)

    def forward(self, memory: Memory, context: Tensor, outcome: Tensor) -> Memory:
        """Attend to `memory` with the (batch, context) vectors. The result has one entry per head."""
        _, entry_count, channels = memory.pooled_features.shape
        ages = torch.arange(entry_count - 2, -1, -1, device=context.device).clamp(max=len(self.ages) - 1)
        embeddings = torch.cat([self.guidance[None], self.ages.index_select(0, ages)])
        queries = self.query(context, outcome).unflatten(-1, (-1, channels))
        attention = (queries @ (memory.pooled_features + embeddings).mT / channels**0.5).softmax(-1)
        return Memory(attention @ memory.maps, attention @ memory.pooled_features)
