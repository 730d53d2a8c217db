"""The network that maps views and words to logits of the evidence's position."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from glimpse_agents.belief.settings import BeliefSettings
from glimpse_agents.belief.views import Views, find_stage
from glimpse_agents.layers import build_mlp, to_channels_last
from glimpse_gym.data import GRID, tokenise_text

MAP_SHAPE = GRID[1], GRID[0]
"""The rows and columns of the belief's cells, which are relative to the scene."""
POSITION_SHAPE = 9, 12
"""The resolution of the learnt position embedding. A finer one would memorise the training tasks."""
MIN_WEIGHT = 0.02
"""Added to a cell's sum of view weights before dividing by it, so that a sliver of a view counts little."""


class _ContextBlock(nn.Module):
    """A residual block whose 3x3 convolution has the given `dilation`."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.GroupNorm(1, width),
            nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation),
            nn.SiLU(),
            nn.Conv2d(width, width, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class ViewEncoder(nn.Module):
    """Turns the frozen features of views into maps of the scene."""

    def __init__(self, settings: BeliefSettings, dilations: Sequence[int]) -> None:
        super().__init__()
        width, (_, channel_count) = settings.width, find_stage(settings.backbone)
        self.mean, self.std = nn.Buffer(torch.zeros(channel_count)), nn.Buffer(torch.ones(()))
        self.projection = nn.Linear(channel_count, width)
        self.blocks = nn.Sequential(*(_ContextBlock(width, dilation) for dilation in dilations))
        self.summary = build_mlp(width, width, width)

    def fit_statistics(self, views: Views) -> None:
        """Set the standardisation of the features from a sample of `views`."""
        values = views.features.flatten(0, -2).float()
        self.mean.copy_(values.mean(0))
        self.std.copy_(values.std().clamp(min=1e-3))

    def forward(self, views: Views) -> tuple[Tensor, Tensor]:
        """Return the features of (batch, count) `views`, and the fraction of each cell that each covers.

        Returns:
            (batch, count, *MAP_SHAPE, width) features times those fractions, and the fractions as 1 channel.
        """
        weight = self.projection.weight / self.std  # standardising the weights saves a pass over the features
        x = F.linear(views.features.flatten(0, 1).float(), weight, self.projection.bias - weight @ self.mean)
        x = self.blocks[0](x.permute(0, 3, 1, 2))
        x = self.blocks[1:](x + self.summary(x.mean((2, 3)))[..., None, None]).permute(0, 2, 3, 1)
        boxes = views.boxes.flatten(0, 1)
        rows = compute_overlaps(boxes[:, 1::2], x.shape[1], MAP_SHAPE[0])
        columns = compute_overlaps(boxes[:, 0::2], x.shape[2], MAP_SHAPE[1])
        x = columns @ (rows @ x.flatten(2)).unflatten(2, x.shape[2:]).transpose(1, 2).flatten(2)
        features = x.unflatten(2, (MAP_SHAPE[0], -1)).transpose(1, 2)
        coverage = rows.sum(2)[:, :, None, None] * columns.sum(2)[:, None, :, None]
        return features.unflatten(0, views.acuities.shape), coverage.unflatten(0, views.acuities.shape)


def compute_overlaps(intervals: Tensor, element_count: int, cell_count: int) -> Tensor:
    """Return (batch, cell_count, element_count): the fraction of each cell that each element covers.

    The cells divide [0, 1] equally, and the elements divide each of the (batch, 2) `intervals`.
    """
    fractions = torch.linspace(0, 1, element_count + 1, device=intervals.device)
    edges = cell_count * intervals[:, :1].lerp(intervals[:, 1:], fractions)
    cell_starts = torch.arange(cell_count, device=intervals.device).unsqueeze(1)
    return (edges.unsqueeze(1) - cell_starts).clamp(0, 1).diff(dim=2)


class TextEncoder(nn.Module):
    """Maps a task or the name of a class to a query. Both share the embeddings of their words."""

    def __init__(self, words: Sequence[str], width: int) -> None:
        super().__init__()
        self._word_ids = {word: index for index, word in enumerate(words, 1)}
        self.embeddings = nn.Embedding(len(words) + 1, width, padding_idx=0)
        nn.init.zeros_(self.embeddings.weight)
        self.task_bias, self.class_bias = (
            nn.Parameter(0.1 * torch.randn(width)),
            nn.Parameter(torch.zeros(width)),
        )

    def tokenise_texts(self, texts: Sequence[str]) -> Tensor:
        """Return (texts, words) token ids, with 0 for padding and for an unknown word."""
        ids = [
            torch.tensor([0, *(self._word_ids.get(word, 0) for word in tokenise_text(text))])
            for text in texts
        ]
        return pad_sequence(ids, batch_first=True).to(self.task_bias.device)

    def forward(self, tokens: Tensor, is_task: bool) -> Tensor:
        """Return the (..., width) queries of (..., words) `tokens`."""
        word_counts = (tokens > 0).sum(-1, keepdim=True).clamp(min=1)
        return self.embeddings(tokens).sum(-2) / word_counts.sqrt() + (
            self.task_bias if is_task else self.class_bias
        )


class PriorNetwork(nn.Module):
    """Computes the belief after the reset, from the widest view of its glimpse."""

    def __init__(self, settings: BeliefSettings) -> None:
        super().__init__()
        width = settings.width
        self.encoder, self.text = ViewEncoder(settings, (1, 2, 4)), TextEncoder(settings.words, width)
        self.positions = nn.Parameter(0.3 * torch.randn(1, width, *POSITION_SHAPE))
        self.output = build_mlp(width, width, width)

    def forward(self, views: Views) -> Tensor:
        """Return the (batch, *MAP_SHAPE, width) keys of the cells, given (batch, 1) `views`."""
        positions = F.interpolate(self.positions, MAP_SHAPE, mode="bilinear").permute(0, 2, 3, 1)
        return self.output(self.encoder(views)[0][:, 0] + positions)


class UpdateNetwork(nn.Module):
    """Changes the keys of all cells by what the later views show."""

    def __init__(self, settings: BeliefSettings) -> None:
        super().__init__()
        width = settings.width
        self.encoder = ViewEncoder(settings, (1,))
        self.input = nn.Linear(2 * width + 1, width)
        self.summary = build_mlp(width, width, width)
        self.context = nn.Sequential(*(_ContextBlock(width, dilation) for dilation in (1, 3)))
        self.output = nn.Linear(width, width)
        # The update starts as the identity, so training starts from the prior.
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def summarise_views(self, views: Views) -> Tensor:
        """Return the (batch, *MAP_SHAPE, width + 1) memory of (batch, count) `views`. Memories add up.

        It has the sum of the views' features, each weighted by its acuity, and then the sum of the weights.
        """
        return (torch.cat(self.encoder(views), 4) * views.acuities[..., None, None, None]).sum(1)

    def forward(self, keys: Tensor, memory: Tensor) -> Tensor:
        """Return the updated `keys`. They are unchanged where the `memory` of an episode is empty."""
        sums, weights = memory.tensor_split([-1], 3)
        total_weights = weights.sum((1, 2), keepdim=True)
        x = self.input(torch.cat([keys, sums / (weights + MIN_WEIGHT), weights.clamp(max=1)], 3))
        summary = self.summary(sums.sum((1, 2), keepdim=True) / (total_weights + MIN_WEIGHT))
        context = self.context(F.avg_pool2d(to_channels_last((x + summary).permute(0, 3, 1, 2)), 2))
        x = x + F.interpolate(context, MAP_SHAPE, mode="bilinear").permute(0, 2, 3, 1)
        return keys + self.output(F.silu(x)) * (total_weights > 0)


class BeliefModel(nn.Module):
    """The logit of a cell is the dot product of its key with the task's query."""

    def __init__(self, settings: BeliefSettings) -> None:
        super().__init__()
        self.settings = settings
        self.prior, self.update = PriorNetwork(settings), UpdateNetwork(settings)

    def compute_log_beliefs(self, keys: Tensor, tokens: Tensor, is_task: bool = True) -> Tensor:
        """Return (batch, texts, cells) log-probabilities, given (batch or 1, texts, words) `tokens`."""
        return (self.prior.text(tokens, is_task) @ keys.flatten(1, 2).mT).log_softmax(2)
