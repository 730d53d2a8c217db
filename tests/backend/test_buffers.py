import copy

import pytest
import torch

from glimpse_gym.backend import buffers


@pytest.mark.parametrize("shape", [(1024, 1, 28, 28), (4096, 1024)])
def test_large_buffer_is_reused_only_when_unreferenced(shape):
    pool, first = buffers.get_pool(), buffers.allocate_array(shape)
    pool.clear()
    address, view = first.ctypes.data, torch.from_numpy(first)[5]
    del first
    second = buffers.allocate_array(shape)
    assert second.ctypes.data != address
    del view
    assert len(pool) == 1
    assert buffers.allocate_array(shape).ctypes.data == address
    assert len(pool) and copy.deepcopy(pool) is pool
