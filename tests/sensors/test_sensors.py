"""Sensors and the canvas, against NumPy references."""

from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from glimpse_gym.sensors import Canvas, Frame, Retina, Zoom
from glimpse_gym.sensors.interpolation import fill_unseen
from glimpse_gym.sensors.pyramid import Pyramid


def compute_reference_retina(image, x, y, size, scales):
    margin = size << scales
    padded = np.pad(image / 255, ((0, 0), (margin, margin), (margin, margin)))
    layers = []
    for factor in 2 ** np.arange(scales):
        top, left = margin + y - size * factor // 2, margin + x - size * factor // 2
        square = padded[:, top : top + size * factor, left : left + size * factor]
        layers.append(square.reshape(-1, size, factor, size, factor).mean((2, 4)))
    return np.concatenate(layers)


def compute_reference_canvas(glimpses, centres, shape, size, scales):
    channels, height, width = shape
    image, acuity = np.zeros(shape), np.zeros((height, width))
    for glimpse, (x, y) in zip(glimpses, centres, strict=True):
        for scale in range(scales):
            span = size << scale
            for i, j in np.ndindex(span, span):
                row, column = y - span // 2 + i, x - span // 2 + j
                if 0 <= row < height and 0 <= column < width and acuity[row, column] < 0.5**scale:
                    acuity[row, column] = 0.5**scale
                    image[:, row, column] = glimpse[scale * channels :][:channels, i >> scale, j >> scale]
    return image, acuity


@st.composite
def generate_cases(draw):
    size, scales, inside = draw(st.integers(1, 7)), draw(st.integers(1, 3)), draw(st.booleans())
    shape = (draw(st.sampled_from([1, 3])), draw(st.integers(size, 30)), draw(st.integers(size, 30)))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    low = size // 2 * inside
    high = np.array(shape[:0:-1]) - 1 - (size - 1 - low) * inside
    corners = [(low, low), (high[0], low), (low, high[1]), high]
    centres = np.vstack([rng.integers(low, high + 1, (3, 2)), corners])
    retina = Retina(size, scales)
    retina.prepare(Frame(*shape), inside)
    return retina, rng.integers(0, 256, (2, *shape), dtype=np.uint8), centres


@settings(max_examples=60, derandomize=True, deadline=None)
@given(generate_cases())
def test_retina_is_the_area_average_at_every_corner_of_any_shape(case):
    retina, images, centres = case
    for scene in (0, 1):
        glimpses = retina(torch.tensor(images), torch.full((len(centres),), scene), torch.tensor(centres))
        expected = [
            compute_reference_retina(images[scene], x, y, retina.size, retina.scales) for x, y in centres
        ]
        np.testing.assert_allclose(glimpses, expected, atol=1e-6)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(generate_cases())
def test_numba_and_torch_glimpses_are_identical(case):
    retina, images, centres = case
    inputs = torch.tensor(images), torch.arange(len(centres)) % 2, torch.tensor(centres)
    pyramid = Pyramid(Frame(*images.shape[1:]), retina.size, retina.scales)
    sums, numba_glimpses = pyramid.compute_sums(inputs[0].short()), retina(*inputs)
    with mock.patch("torch.compiler.is_compiling", lambda: True):
        assert torch.equal(retina(*inputs), numba_glimpses)
        assert torch.equal(pyramid(sums, *inputs[1:]), numba_glimpses)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(generate_cases())
def test_undimmed_restores_a_uniform_colour_at_the_border(case):
    retina, images, centres = case
    uniform_images, centres = torch.full(images.shape, 51, dtype=torch.uint8), torch.tensor(centres)
    zoom, levels = Zoom(retina.size, retina.scales), torch.arange(len(centres))[:, None] % retina.scales
    zoom.prepare(Frame(*images.shape[1:]), inside=False)
    for sensor, sensor_centres in ((retina, centres), (zoom, torch.cat([centres, levels], 1))):
        glimpses = sensor(uniform_images, torch.zeros(len(centres), dtype=int), sensor_centres)
        corrected = sensor.undimmed(glimpses, sensor_centres)
        np.testing.assert_allclose(corrected, 0.2 * (glimpses > 0), atol=1e-6)
        with mock.patch("torch.compiler.is_compiling", lambda: True):
            assert torch.equal(sensor.undimmed(glimpses, sensor_centres), corrected)


@pytest.mark.parametrize("sensor", ["retina", "zoom"])
def test_memory_of_a_white_scene_is_white_up_to_the_border(sensor):
    dataset = {"train": np.full((1, 3, 30, 37), 255, np.uint8)}
    envs = gym.make_vec(
        "GlimpseImage-v0", 50, dataset=dataset, sensor=sensor, glimpse_size=5, scales=4, memory=True
    )
    assert np.unique(envs.reset(seed=0)[0]["canvas"].round(5)).tolist() == [0, 1]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(generate_cases(), st.integers(1, 5))
def test_canvas_keeps_the_highest_acuity_at_each_pixel(case, stride):
    retina, images, centres = case
    shape = images.shape[1:]
    glimpses = retina(torch.tensor(images), torch.zeros(len(centres), dtype=int), torch.tensor(centres))
    canvas = Canvas(retina, Frame(*shape), 1, stride)
    for glimpse, centre in zip(glimpses, torch.tensor(centres), strict=True):
        canvas.paste(glimpse[None], centre[None])
    white = [
        compute_reference_retina(np.full(shape, 255), x, y, retina.size, retina.scales) for x, y in centres
    ]
    block_means = glimpses.numpy() / np.maximum(white, 1e-9)
    image, acuity = compute_reference_canvas(block_means, centres, shape, retina.size, retina.scales)
    rows, columns = (slice(min(stride, extent) // 2, None, stride) for extent in shape[1:])
    np.testing.assert_allclose(canvas.picture[0], image[:, rows, columns], atol=1e-6)
    np.testing.assert_array_equal(canvas.acuity[0, 0], acuity[rows, columns])
    np.testing.assert_array_equal(canvas.compute_coverage(torch.tensor(centres)), acuity[rows, columns])
    np.testing.assert_array_equal(canvas.seen[0, 0], acuity[rows, columns] == 1)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(generate_cases(), st.integers(1, 8))
def test_pyramid_equals_retina_at_every_lattice_centre(case, step):
    retina, images, (origin, *_) = case
    frame, images = Frame(*images.shape[1:]), torch.tensor(images)
    retina.prepare(frame, inside=False)
    axes = (
        torch.arange(start % step, extent, step)
        for start, extent in zip(origin, (frame.width, frame.height), strict=True)
    )
    centres = torch.cartesian_prod(*axes)
    scenes, levels = torch.arange(len(centres)) % 2, torch.arange(len(centres)) % retina.scales
    pyramid = Pyramid(frame, retina.size, retina.scales, tuple(origin.tolist()), step)
    sums, expected = pyramid.compute_sums(images.int()), retina(images, scenes, centres)
    assert torch.equal(pyramid(sums, scenes, centres), expected)

    zoom, centres = Zoom(retina.size, retina.scales), torch.column_stack([centres, levels])
    zoom.prepare(frame, inside=False)
    expected = expected.unflatten(1, (retina.scales, -1))[range(len(levels)), levels]
    assert torch.equal(zoom(images, scenes, centres), expected)
    assert torch.equal(pyramid(sums, scenes, centres), expected)


def test_fill_unseen_keeps_seen_pixels_and_interpolates_smoothly():
    image, acuity = torch.zeros(2, 2, 1, 13, 40)
    image[0, ..., -4:] = acuity[0, ..., -4:] = acuity[0, ..., :4] = 1
    filled, empty = fill_unseen(image, acuity)[:, 0]
    assert torch.equal(filled[acuity[0, 0] > 0], image[0, 0][acuity[0, 0] > 0])
    assert (filled.diff() >= 0).all() and filled.diff().max() < 0.15
    assert (empty == 0.5).all()


def test_retina_is_identical_in_batches_and_under_autocast():
    images = torch.randint(256, (3, 3, 240, 320), dtype=torch.uint8, generator=torch.manual_seed(0))
    scenes, centres = torch.randint(3, (70,)), torch.randint(240, (70, 2))
    retina = Retina(16, 4)
    retina.prepare(Frame(3, 240, 320), inside=False)
    single_glimpses = torch.cat([retina(images, scenes[[index]], centres[[index]]) for index in range(70)])
    with torch.autocast("cpu"):
        assert torch.equal(retina(images, scenes, centres), single_glimpses)


@pytest.mark.parametrize("size", [(28, 28), (31, 200), (4001, 3000)])
def test_locations_invert_exactly_and_scale_each_axis_separately(size):
    frame = Frame(1, size[1], size[0])
    centres = torch.stack([torch.arange(5000) % size[0], torch.arange(5000) % size[1]], 1)
    assert torch.equal(frame.centre(frame.location(centres)), centres)
    assert frame.location(torch.tensor([[0, 0], size])).tolist() == [[-1, -1], [1, 1]]
