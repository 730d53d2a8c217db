"""Counter-based random numbers. They have no generator state, so no batch size or device changes them."""

import torch
from torch import Tensor

from glimpse_gym.backend import Array

# The constants of SplitMix64 (Steele, Lea and Flood, 2014), as signed 64-bit integers.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


def generate_bits(key: Array, counter: Array | int) -> Array:
    """Return output number `counter` of the SplitMix64 stream with seed `key`, as signed int64."""
    offset = counter * _INCREMENT
    # Arrays wrap around on overflow, but Python's integers do not.
    bits = key + ((offset + 2**63) % 2**64 - 2**63 if isinstance(offset, int) else offset)
    for shift, multiplier in _ROUNDS:
        bits = _xor_shift(bits, shift) * multiplier
    return _xor_shift(bits, 31)


def generate_uniform(keys: Tensor, count: int) -> Tensor:
    """Return (batch, count) float32 in the open interval (0, 1), for (batch,) `keys`."""
    bits = generate_bits(keys.unsqueeze(1), torch.arange(1, count + 1, device=keys.device))
    return ((bits & (2**23 - 1)) + 0.5) / 2**23


def to_gumbel(uniforms: Tensor) -> Tensor:
    """Convert uniform samples to Gumbel noise. The argmax of logits plus this noise samples their softmax."""
    return -(-uniforms.log()).log()


def _xor_shift(bits: Array, shift: int) -> Array:
    # The mask emulates an unsigned shift, which torch lacks.
    return ((bits >> shift) & ((1 << (64 - shift)) - 1)) ^ bits
