"""Collective operations under `torchrun`. Without a process group, the world size is 1."""

import os

import torch
import torch.distributed as dist


def init_process_group(device: torch.device) -> torch.device:
    """Join torchrun's process group, if there is one, and return the device of this process."""
    if "LOCAL_RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        return device
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    if not dist.is_initialized():
        # The other ranks wait while rank 0 trains an SB3 baseline, which can take hours.
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, timeout=48 * dist.default_pg_timeout)
    return device


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def get_shard(count: int) -> range:
    """Return this rank's contiguous shard of `range(count)`."""
    return range(count * get_rank() // get_world_size(), count * (get_rank() + 1) // get_world_size())


def all_gather[T](value: T) -> list[T]:
    """Return the `value` of every process, in rank order."""
    values = [value] * get_world_size()
    if dist.is_initialized():
        dist.all_gather_object(values, value)
    return values


def barrier() -> None:
    if dist.is_initialized():
        dist.barrier()


def all_reduce_sum(tensors: list[torch.Tensor]) -> None:
    """Replace each tensor with its sum over all processes, in one collective call."""
    if dist.is_initialized():
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view(tensor.shape))
