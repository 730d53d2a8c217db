"""Array operations that accept both NumPy arrays and tensors.

A step consists of dozens of small operations, and NumPy's overhead per operation is several times lower than
torch's. The step therefore uses only what both libraries support, and runs in NumPy on the CPU.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from glimpse_gym.backend import buffers

Array = TypeVar("Array", np.ndarray, Tensor)
"""Either array type, used consistently within a signature. Mypy checks the function once for each."""


class NumpyRecord(ABC):
    """An object with NumPy arrays as attributes, which `to_torch` converts as a unit."""

    @abstractmethod
    def to_torch(self) -> object:
        """Return a view whose attributes are tensors that share the arrays' memory."""


def is_numpy_compatible(tensor: Tensor) -> bool:
    """Return whether NumPy and the numba kernels can read `tensor` in place."""
    return tensor.is_cpu and not (tensor.requires_grad or torch.compiler.is_compiling())


def get_namespace(array: Array) -> ModuleType:
    return np if isinstance(array, np.ndarray) else torch


def to_torch(value: Any) -> Any:
    """Convert an array, a dict of arrays or a `NumpyRecord` without copying. Other values pass through."""
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    if isinstance(value, dict):
        return {name: to_torch(entry) for name, entry in value.items()}
    return value.to_torch() if isinstance(value, NumpyRecord) else value


def to_numpy(value: Any) -> Any:
    """Convert a tensor or a dict of tensors. Other values pass through."""
    if isinstance(value, np.ndarray):  # the check for `Tensor` is slower
        return value
    if isinstance(value, dict):
        return {name: to_numpy(entry) for name, entry in value.items()}
    return value.numpy(force=True) if isinstance(value, Tensor) else value


def convert_like(value: np.ndarray | Tensor, reference: Array) -> Array:
    """Convert `value` to the array type and the device of `reference`."""
    if isinstance(reference, np.ndarray):
        return value if isinstance(value, np.ndarray) else value.numpy(force=True)
    return value if isinstance(value, Tensor) else torch.from_numpy(value).to(reference.device)


def accepts_numpy[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a function that accepts both array types, so that `call_with_tensors` does not convert."""
    vars(function)["accepts_numpy"] = True
    return function


def call_with_tensors(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that a user may have written or overridden, and that then expects tensors.

    The result has the array type of the first argument.
    """
    if hasattr(function, "accepts_numpy") or not isinstance(arguments[0], (np.ndarray, NumpyRecord)):
        return function(*arguments)
    return to_numpy(function(*map(to_torch, arguments)))


def copy_array(array: Array) -> Array:
    return array.copy() if isinstance(array, np.ndarray) else array.clone()


def to_float32(array: Array) -> Array:
    return array.astype(np.float32) if isinstance(array, np.ndarray) else array.float()


def to_int64(array: Array) -> Array:
    return array.astype(np.int64) if isinstance(array, np.ndarray) else array.long()


def has_integer_dtype(array: Array) -> bool:
    if isinstance(array, np.ndarray):
        return array.dtype.kind in "iu"
    return not (array.is_floating_point() or array.dtype == torch.bool)


def assign_masked(target: Array, value: Array | int, env_mask: Array | None) -> None:
    """Write `value` to the environments of `target` that `env_mask` selects, or to all if it is None.

    The write is in place, so that a captured CUDA graph keeps its buffers.
    """
    if env_mask is not None:
        condition = env_mask if target.ndim == 1 else env_mask[:, None]
        value = get_namespace(target).where(condition, value, target)
    target[...] = value


def fill_masked(target: Array, value: int, env_mask: Array | None) -> None:
    """Like `assign_masked` with a scalar, but on the CPU it writes only the selected environments."""
    if isinstance(target, np.ndarray) or env_mask is None:
        target[... if env_mask is None else env_mask] = value
    elif is_numpy_compatible(target):
        target.numpy()[env_mask.numpy()] = value
    else:
        target.masked_fill_(env_mask.view(-1, *[1] * (target.ndim - 1)), value)


def assign_at(target: Array, first_indices: Array, second_indices: Array, values: Array) -> None:
    """Set `target[first_indices, second_indices]` to (batch, n) `values`. `target` must be contiguous."""
    if isinstance(target, np.ndarray):
        # NumPy scatters scalars three times as fast as vectors, so each vector is viewed as one scalar.
        vector_dtype = f"V{target.strides[1]}"
        values = np.ascontiguousarray(values, target.dtype).view(vector_dtype)[:, 0]
        target = target.view(vector_dtype)[..., 0]
    target[first_indices, second_indices] = values


class DeviceBuffer:
    """A tensor with its NumPy view, so that it can be combined with either array type."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        if is_numpy_compatible(tensor):
            self._array = tensor.numpy()
        self._row_bytes = tensor.shape[1:].numel() * tensor.element_size()

    def __deepcopy__(self, memo: dict[int, Any]) -> DeviceBuffer:
        return DeviceBuffer(copy.deepcopy(self.tensor, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        # Sending the original to another process would move it to shared memory and invalidate the view.
        return DeviceBuffer, (self.tensor.clone(),)

    def view_like(self, reference: Array) -> Array:
        """Return the buffer in the array type of `reference`, without copying."""
        return self._array if isinstance(reference, np.ndarray) else self.tensor

    def __getitem__(self, indices: Array) -> Array:
        """Gather along the first axis. `indices` is (batch,) and must be in range."""
        if not isinstance(indices, np.ndarray):
            return self.tensor.index_select(0, indices)
        if len(indices) * self._row_bytes < buffers.MIN_POOLED_BYTES:
            return self._array.take(indices, 0)
        out = buffers.allocate_array((len(indices), *self._array.shape[1:]), self._array.dtype)
        return self._array.take(indices, 0, out, "clip")
