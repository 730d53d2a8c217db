"""NumPy/torch dispatch, buffers, thread limits, and the kernels that exist in both numba and torch."""

from glimpse_gym.backend.arrays import (
    Array,
    DeviceBuffer,
    NumpyRecord,
    accepts_numpy,
    assign_at,
    assign_masked,
    call_with_tensors,
    convert_like,
    copy_array,
    fill_masked,
    get_namespace,
    has_integer_dtype,
    is_numpy_compatible,
    to_float32,
    to_int64,
    to_numpy,
    to_torch,
)
from glimpse_gym.backend.devices import CPU, require_memory, to_shared_tensor
from glimpse_gym.backend.threads import call_on_one_thread, is_forked, limit_threads_after_fork

__all__ = [
    "CPU",
    "Array",
    "DeviceBuffer",
    "NumpyRecord",
    "accepts_numpy",
    "assign_at",
    "assign_masked",
    "call_on_one_thread",
    "call_with_tensors",
    "convert_like",
    "copy_array",
    "fill_masked",
    "get_namespace",
    "has_integer_dtype",
    "is_forked",
    "is_numpy_compatible",
    "limit_threads_after_fork",
    "require_memory",
    "to_float32",
    "to_int64",
    "to_numpy",
    "to_shared_tensor",
    "to_torch",
]
