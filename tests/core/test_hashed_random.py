import pytest
import torch

from glimpse_gym.core.hashed_random import generate_bits, generate_uniform


def test_bits_match_published_splitmix64_outputs():
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    key = torch.tensor([1234567])
    assert [bits % 2**64 for bits in generate_bits(key, torch.arange(1, 4)).tolist()] == expected
    assert int(generate_bits(key, 3)) % 2**64 == expected[2]


def test_uniform_samples_lie_in_the_open_unit_interval():
    values = generate_uniform(torch.arange(200), 200)
    assert 0 < values.min() < values.max() < 1
    assert values.mean() == pytest.approx(0.5, abs=0.01)
