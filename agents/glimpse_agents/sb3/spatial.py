"""A Stable-Baselines3 policy that scores the action grid with a convolutional map."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn
from torch.nn import functional as F

from glimpse_agents.layers import build_conv_block, to_channels_last
from glimpse_agents.sb3.features import GlimpseFeatures
from glimpse_agents.sb3.sampling import enable_fast_sampling
from glimpse_gym import GlimpseError

PIXEL_KEYS = ("canvas", "seen", "guidance", "image")
"""The observation keys, besides `features`, that are aligned with the scene."""
SUMMARY_KEYS = ("glimpse", "location", "task", "time", "zoom")
"""Those that the value and the other components of an action read directly."""
POOLING_RADII = (0, 1, 3, 7)
"""The score of a cell sums means over squares of these radii, in cells. The last is a retina's extent."""
SCORE_GAIN = 5.0
"""Scales the scores, because one cell among a thousand needs a logit about 10 above the others."""
FEATURE_PRIORS = (2.0, 0.0, 0.0, 2.0)
"""For each radius, the initial weight of every channel of `features` in the scores. Training then starts from
fixations on detected objects and in unseen regions, whatever the task."""

type GridAxes = tuple[Sequence[float], Sequence[float]]


class _PixelEncoder(nn.Module):
    """A convolution of the observation's maps other than `features`, resized to `size`."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], size: tuple[int, int], channels: int) -> None:
        super().__init__()
        self.keys, self.size = list(shapes), size
        in_channels = sum(math.prod(shape[:-2]) for shape in shapes.values()) + ("canvas" in shapes)
        self.convolution = build_conv_block(in_channels, channels)

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        maps = []
        for key in self.keys:
            values = observation[key].unsqueeze(1) if key == "guidance" else observation[key]
            if key in ("canvas", "image"):
                # Centring makes the background and the unseen pixels 0, so that objects stand out at once.
                is_shown = values.amax(1, keepdim=True).sign()
                mean = values.sum((2, 3), keepdim=True) / is_shown.sum((2, 3), keepdim=True).clamp(min=1)
                values = 3 * (values - mean) * is_shown
                maps += [1 - is_shown] * (key == "canvas")
            maps.append(values)
        maps = [x if x.shape[2:] == self.size else F.adaptive_avg_pool2d(x, self.size) for x in maps]
        return self.convolution(to_channels_last(torch.cat(maps, 1)))


class SpatialFeatures(BaseFeaturesExtractor):
    """Computes a score for each point of the action grid, followed by a summary of `width` values.

    Every cell of the maps passes through one hidden layer, whose weights are a sum over the task's words.
    Means of that layer over several neighbourhoods give the scores.
    """

    def __init__(
        self,
        observation_space: spaces.Dict,
        grid: GridAxes,
        units: int,
        width: int,
        follows_features: bool = True,
    ) -> None:
        y, x = (torch.tensor(axis) for axis in grid)
        super().__init__(observation_space, len(y) * len(x) + width)
        shapes = {key: box.shape or () for key, box in observation_space.items()}
        self.size = _get_map_size(observation_space)
        pixel_shapes = {key: shapes[key] for key in PIXEL_KEYS if key in shapes}
        self.pixels = _PixelEncoder(pixel_shapes, self.size, 2 * units) if pixel_shapes else None
        self.feature_count = shapes["features"][0] if "features" in shapes else 0
        channels = self.feature_count + (2 * units if pixel_shapes else 0)
        context_size = _encode_context({key: torch.zeros(1, *shapes[key]) for key in shapes}).numel()

        # The outputs are a linear score per radius and then the hidden units. The last input is a bias.
        output_count = len(POOLING_RADII) + units
        self.weights = nn.Linear(context_size, output_count * (channels + 1))
        nn.init.zeros_(self.weights.weight)
        initial_weights = torch.randn(output_count, channels + 1) * channels**-0.5
        initial_weights[:-units] = 0
        if follows_features:
            initial_weights[:-units, : self.feature_count] = (
                torch.tensor(FEATURE_PRIORS)[:, None] / SCORE_GAIN
            )
        self.weights.bias = nn.Parameter(initial_weights.flatten())
        self.words = None
        if "question" in shapes:
            word_count = int(observation_space["question"].high.max()) + 1  # type: ignore[attr-defined]
            self.words = nn.EmbeddingBag(word_count, self.weights.out_features, mode="sum", padding_idx=0)
            nn.init.zeros_(self.words.weight)
        self.scores = nn.Parameter(0.1 * torch.randn(len(POOLING_RADII), units))
        self.position_bias = nn.Parameter(torch.zeros(len(y), len(x)))
        self.y_weights, self.x_weights = (
            nn.Buffer(_build_pooling_weights(axis, size), persistent=False)
            for axis, size in zip((y, x), self.size, strict=True)
        )
        self.state = GlimpseFeatures(observation_space, width, [key for key in SUMMARY_KEYS if key in shapes])
        self.summary = nn.Linear(2 * output_count + context_size, width)

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        maps = [observation["features"]] if self.feature_count else []
        maps += [] if self.pixels is None else [self.pixels(observation)]
        cells = (torch.cat(maps, 1) if len(maps) > 1 else maps[0]).flatten(2)
        context = _encode_context(observation)
        weights = self.weights(context)
        if self.words is not None:
            weights = weights + self.words(observation["question"].long())
        weights = weights.view(len(cells), -1, cells.shape[1] + 1)
        outputs = torch.baddbmm(weights[..., -1:], weights[..., :-1], cells)
        linear_scores, hidden = outputs.tensor_split([len(POOLING_RADII)], 1)
        score_maps = torch.baddbmm(linear_scores, self.scores.expand(len(cells), -1, -1), hidden.relu())
        score_maps = score_maps.unflatten(2, self.size)
        scores = torch.einsum("nryx,riy,rjx->nij", score_maps, self.y_weights, self.x_weights)
        # The value's gradient is much larger than the policy's, and must not shape the map.
        statistics = torch.cat([outputs.detach().amax(2), outputs.detach().mean(2), context], 1)
        summary = (self.state(observation) + self.summary(statistics)).relu()
        return torch.cat([(SCORE_GAIN * scores + self.position_bias).flatten(1), summary], 1)


def _encode_context(observation: Mapping[str, Tensor]) -> Tensor:
    """Return (batch, values) that condition the map besides the words: time, outcome and target."""
    context = [observation[key] for key in ("time", "outcome") if key in observation]
    if "target" in observation:
        context.append(F.normalize(F.adaptive_avg_pool2d(observation["target"], 4).flatten(1) - 0.5))
    return torch.cat(context, 1)


class _SpatialHead(nn.Module):
    """Passes the scores of the grid's points through, and computes all other logits from the summary."""

    def __init__(self, point_count: int, width: int, logit_count: int, stops: bool) -> None:
        super().__init__()
        self.point_count, self.stops = point_count, stops
        self.weight = nn.Parameter(torch.zeros(logit_count - point_count, width))
        self.bias = nn.Parameter(torch.zeros(logit_count - point_count))

    def forward(self, features: Tensor) -> Tensor:
        scores, summary = features.tensor_split([self.point_count], 1)
        logits = F.linear(summary, self.weight, self.bias)
        if not self.stops:
            return torch.cat([scores, logits], 1)
        # Normalising the scores makes the probability of stopping independent of them. It starts at 5%.
        return torch.cat([scores.log_softmax(1), SCORE_GAIN * logits[:, :1] - 3, logits[:, 1:]], 1)


class _ValueHead(nn.Linear):
    """A linear layer on the summary, which ends the features."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features[:, -self.in_features :])


class SpatialPolicy(ActorCriticPolicy):
    """A policy for `PPO` and `A2C` that scores each position with a convolutional map of what has been seen.

    The map is conditioned on the question or target. The policy needs discrete actions and `memory=True`.

    Args:
        observation_space: As for any policy of Stable-Baselines3.
        action_space: Likewise.
        lr_schedule: Likewise.
        grid: The y of each row and the x of each column of the action grid, in the units of `location`. By
            default the grid is assumed to divide the scene into equal cells, as it does in gaze environments.
        units: The number of hidden units per cell of the map.
        width: The size of the layer that computes the value, and every action component but the position.
        follows_features: Whether the initial scores rise with every channel of an observation's `features`.
        **arguments: The optimiser's arguments of `ActorCriticPolicy`.

    Examples:
        >>> from stable_baselines3 import PPO
        >>> from glimpse_agents import GlimpseVecEnv
        >>> env = GlimpseVecEnv("GlimpseSearch-v0", 64, memory=True, reward="evidence_seen")
        >>> model = PPO(SpatialPolicy, env, n_steps=8, n_epochs=2, learning_rate=0.005, gamma=0.5)
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        grid: GridAxes | None = None,
        units: int = 8,
        width: int = 64,
        follows_features: bool = True,
        **arguments: Any,
    ) -> None:
        if isinstance(action_space, spaces.Discrete):
            self._position_count = int(action_space.n)
        elif isinstance(action_space, spaces.MultiDiscrete):
            self._position_count = int(action_space.nvec[0])
        else:
            raise GlimpseError(f"SpatialPolicy requires actions='discrete', got the space {action_space}.")
        grid = grid or _infer_grid(self._position_count, _get_map_size(observation_space))
        self._point_count = len(grid[0]) * len(grid[1])
        if self._position_count - self._point_count not in (0, 1):
            raise GlimpseError(
                f"SpatialPolicy requires one action for each of the grid's {self._point_count} points, got "
                f"the space {action_space}."
            )
        self._spatial_arguments: dict[str, Any] = {
            "grid": grid,
            "units": units,
            "width": width,
            "follows_features": follows_features,
        }
        arguments |= {
            "features_extractor_class": SpatialFeatures,
            "features_extractor_kwargs": self._spatial_arguments,
            "net_arch": [],
        }
        super().__init__(observation_space, action_space, lr_schedule, **arguments)
        enable_fast_sampling(self)

    def _build(self, lr_schedule: Schedule) -> None:
        self._build_mlp_extractor()
        width, stops = self._spatial_arguments["width"], self._position_count > self._point_count
        self.action_net = _SpatialHead(self._point_count, width, spaces.flatdim(self.action_space), stops)
        self.value_net = _ValueHead(width, 1)
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | self._spatial_arguments


def _get_map_size(observation_space: spaces.Space) -> tuple[int, int]:
    keys = list(observation_space) if isinstance(observation_space, spaces.Dict) else []
    for key in ("features", "canvas"):
        if key in keys:
            return observation_space[key].shape[-2:]  # type: ignore[index]
    raise GlimpseError(
        f"SpatialPolicy requires the observation key 'canvas', got {keys}. Make the environment with "
        "memory=True."
    )


def _infer_grid(position_count: int, map_size: tuple[int, int]) -> GridAxes:
    """Return the cell centres of the grid closest in shape to the map. One of the positions may be a stop."""
    shapes = [
        (rows, count // rows)
        for count in (position_count, position_count - 1)
        for rows in range(1, count + 1)
        if count % rows == 0
    ]
    shape = min(shapes, key=lambda shape: abs(math.log(shape[0] * map_size[1] / (shape[1] * map_size[0]))))
    y, x = ([(2 * index + 1) / count - 1 for index in range(count)] for count in shape)
    return y, x


def _build_pooling_weights(locations: Tensor, size: int) -> Tensor:
    """Return (radii, locations, size): each cell's weight in the window at each location of one axis."""
    radii = torch.tensor(POOLING_RADII).view(-1, 1, 1)
    distances = ((locations[:, None] + 1) * size / 2 - (torch.arange(size) + 0.5)).abs()
    return (radii + 1 - distances).clamp(0, 1) / (2 * radii + 1)
