"""What an answerer keeps of each episode's glimpses: a canvas, or the glimpses themselves."""

from collections.abc import Iterator
from itertools import batched
from typing import Any, Protocol

import torch
from PIL import Image
from torch import Tensor

from glimpse_agents.histories import select_representatives, split_groups
from glimpse_gym import Truth
from glimpse_gym.sensors import Canvas, Frame, Sensor
from glimpse_gym.sensors.rendering import render_glimpses

type Inputs = tuple[Any, ...]
"""The arguments that a `VQAModel` receives before the questions, each with one entry per episode."""

BLANK_GROUP = -1  # `split_groups` never returns this index
SOURCE_BATCH_SIZE = 16  # limits the memory of images at the source's resolution


class Memory(Protocol):
    def clear(self, env_mask: Tensor | None) -> None:
        """Forget the glimpses of the episodes in `env_mask`, or of all."""

    def add(self, glimpse: Tensor, centre: Tensor, env_indices: list[int]) -> None:
        """Add a batch of glimpses. Only those at `env_indices` are new."""

    def select(self, env_indices: list[int]) -> Inputs: ...

    def iterate_references(self, truth: Truth, is_visible: bool) -> Iterator[tuple[list[int], Inputs]]:
        """Yield the indices and the inputs of all episodes in order, with the full image or with none."""


class CanvasMemory:
    """Its inputs are the (batch, 3, height, width) image and the (batch, 1, height, width) acuity."""

    def __init__(self, sensor: Sensor, frame: Frame, batch_size: int) -> None:
        self._canvas = Canvas(sensor, frame, batch_size)

    def clear(self, env_mask: Tensor | None) -> None:
        self._canvas.clear(env_mask)

    def add(self, glimpse: Tensor, centre: Tensor, env_indices: list[int]) -> None:
        self._canvas.paste(glimpse, centre)

    def select(self, env_indices: list[int]) -> Inputs:
        # Selecting all canvases makes no copy.
        selection = slice(None) if len(env_indices) == len(self._canvas.acuity) else env_indices
        return self._canvas.picture[selection], self._canvas.acuity[selection]

    def iterate_references(self, truth: Truth, is_visible: bool) -> Iterator[tuple[list[int], Inputs]]:
        acuity = torch.full_like(truth.image[:, :1], is_visible)
        yield list(range(len(acuity))), (truth.image * is_visible, acuity)


class SharedCanvasMemory(CanvasMemory):
    """Its inputs are all canvases, which are not copied, and for each episode the index of an equal one.

    Episodes with the same glimpses so far get the same index, so that a model encodes their canvas once.
    """

    def __init__(self, sensor: Sensor, frame: Frame, batch_size: int) -> None:
        super().__init__(sensor, frame, batch_size)
        self._group_indices = torch.full((batch_size,), BLANK_GROUP, device=frame.device)

    def clear(self, env_mask: Tensor | None) -> None:
        super().clear(env_mask)
        self._group_indices[slice(None) if env_mask is None else env_mask] = BLANK_GROUP

    def add(self, glimpse: Tensor, centre: Tensor, env_indices: list[int]) -> None:
        super().add(glimpse, centre, env_indices)
        self._group_indices = split_groups(self._group_indices, centre, glimpse)

    def select(self, env_indices: list[int]) -> Inputs:
        selected_indices = self._group_indices.new_tensor(env_indices)
        representatives, inverse = select_representatives(selected_indices, self._group_indices)
        return self._canvas.picture, self._canvas.acuity, representatives[inverse]

    def iterate_references(self, truth: Truth, is_visible: bool) -> Iterator[tuple[list[int], Inputs]]:
        for env_indices, inputs in super().iterate_references(truth, is_visible):
            yield env_indices, (*inputs, self._group_indices.new_tensor(env_indices) * is_visible)


class GlimpseMemory:
    """Its input is a list of PIL images per episode: the distinct glimpses, in the order of their arrival."""

    def __init__(self, sensor: Sensor, frame: Frame, batch_size: int) -> None:
        self._sensor, self._frame = sensor, frame
        self._images: list[list[Image.Image]] = [[] for _ in range(batch_size)]

    def clear(self, env_mask: Tensor | None) -> None:
        is_cleared = [True] * len(self._images) if env_mask is None else env_mask.tolist()
        self._images = [[] if flag else images for images, flag in zip(self._images, is_cleared, strict=True)]

    def add(self, glimpse: Tensor, centre: Tensor, env_indices: list[int]) -> None:
        images = render_glimpses(self._sensor, self._frame, glimpse[env_indices], centre[env_indices])
        for env_index, image in zip(env_indices, images, strict=True):
            if image not in self._images[env_index]:
                self._images[env_index].append(image)

    def select(self, env_indices: list[int]) -> Inputs:
        return ([tuple(self._images[env_index]) for env_index in env_indices],)

    def iterate_references(self, truth: Truth, is_visible: bool) -> Iterator[tuple[list[int], Inputs]]:
        assert truth.open_image is not None
        for indices in batched(range(len(self._images)), SOURCE_BATCH_SIZE, strict=False):
            yield list(indices), ([[truth.open_image(index)] if is_visible else [] for index in indices],)
