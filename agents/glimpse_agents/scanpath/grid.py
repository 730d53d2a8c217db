"""The 30x40 action grid that the network predicts on. Cells are indexed in row-major order."""

import torch
from torch import Tensor

from glimpse_gym.data import GRID

COLUMN_COUNT, ROW_COUNT = GRID
CELL_COUNT = ROW_COUNT * COLUMN_COUNT
STOP_ACTION = CELL_COUNT
CENTRE_CELL = ROW_COUNT // 2 * COLUMN_COUNT + COLUMN_COUNT // 2
FIXATION_STD = 1.5
"""The standard deviation, in cells, of the Gaussian that represents a fixation in the memory."""


def evaluate_gaussian(offset: Tensor, std: float) -> Tensor:
    """Return a Gaussian with peak value 1 at `offset` from its mean."""
    return torch.exp(-0.5 * (offset / std) ** 2)


def zero_tails(profile: Tensor) -> Tensor:
    """Zero the values near 0, whose products would be denormal numbers, which are slow on a CPU."""
    return profile * (profile.abs() > 1e-4)


def get_cell_position(cell: Tensor) -> Tensor:
    """Return the (batch, 2) x and y of (batch,) cells, from the frame's centre, in half frame widths."""
    offsets = [cell % COLUMN_COUNT - COLUMN_COUNT / 2, cell // COLUMN_COUNT - ROW_COUNT / 2]
    return torch.stack(offsets, 1) / (COLUMN_COUNT / 2)


def build_fixation_map(cell: Tensor) -> Tensor:
    """Return (batch, cells) maps with a Gaussian of peak value 1 on each of the (batch,) cells."""
    y_offsets = torch.arange(ROW_COUNT, device=cell.device) - (cell // COLUMN_COUNT)[:, None]
    x_offsets = torch.arange(COLUMN_COUNT, device=cell.device) - (cell % COLUMN_COUNT)[:, None]
    y_profile, x_profile = (
        zero_tails(evaluate_gaussian(offsets, FIXATION_STD)) for offsets in (y_offsets, x_offsets)
    )
    return (y_profile[:, :, None] * x_profile[:, None]).flatten(1)


def mirror_cells(cell: Tensor) -> Tensor:
    """Return the indices that the cells have after a horizontal flip of the image."""
    return cell + COLUMN_COUNT - 1 - 2 * (cell % COLUMN_COUNT)
