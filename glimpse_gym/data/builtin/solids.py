"""`solids`: procedural objects made of boxes and tubes.

Optional components are sampled independently, and many are on one side only, so one view does not determine
the others. Objects are upright and face the camera of column 0. In each generator, `w` and `d` are the
half-width (x) and half-depth (y), `h` is the height (z), and `side` is -1 or 1.
"""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from glimpse_gym.data.builtin.seeded import make_generated_dataset
from glimpse_gym.data.readers import run_in_threads

SPLIT_SIZES = {"train": 640, "validation": 120, "test": 240}

Primitive = np.ndarray  # (2, corners, 3): two convex rings whose corresponding corners are joined by edges

Span = tuple[float, float]
Point = tuple[float, float, float]

SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
TUBE_SIDES = 12


def make_box(x: Span, y: Span, z: Span, top_scale: Span = (1, 1)) -> Primitive:
    """Return a box whose upper face is scaled by `top_scale` along x and y."""
    low, high = np.array([x, y]).T
    rings = (low + high) / 2 + SQUARE * (high - low) / 2 * np.array([(1, 1), top_scale])[:, None]
    return np.dstack([rings, np.repeat(z, 4).reshape(2, 4)])


def make_legs(width: float, depth: float, z: Span, thickness: float) -> list[Primitive]:
    """Return four posts inside the corners at plus and minus `width` and `depth`."""
    return [
        make_box((x * width, x * (width - thickness)), (y * depth, y * (depth - thickness)), z)
        for x, y in SQUARE
    ]


def make_tube(start: Point, end: Point, radius: float, end_radius: float | None = None) -> Primitive:
    """Return a closed cylinder, or a truncated cone if `end_radius` is given."""
    axis = np.subtract(end, start)
    normal = np.cross(axis, np.eye(3)[np.abs(axis).argmin()])
    basis = np.array([normal, np.cross(axis, normal)])
    angles = np.linspace(0, 2 * np.pi, TUBE_SIDES, endpoint=False)
    ring = np.stack([np.cos(angles), np.sin(angles)], 1) @ (basis / np.linalg.norm(basis, axis=1)[:, None])
    return np.stack([start + radius * ring, end + (end_radius or radius) * ring])


def build_mesh(primitives: list[Primitive]) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and triangles of all `primitives` as one mesh."""
    faces, offset = [], 0
    for primitive in primitives:
        n = primitive.shape[1]  # corners per ring
        walls = [[(i, (i + 1) % n, n + i), ((i + 1) % n, n + (i + 1) % n, n + i)] for i in range(n)]
        caps = [[(0, i, i + 1), (n, n + i, n + i + 1)] for i in range(1, n - 1)]
        faces.append(offset + np.reshape(walls + caps, (-1, 3)))
        offset += 2 * n
    return np.concatenate([primitive.reshape(-1, 3) for primitive in primitives]), np.concatenate(faces)


def _sample_sides(rng: Generator, probability: float) -> list[int]:
    """Return a subset of left (-1) and right (1), which includes each with `probability`."""
    return [side for side in (-1, 1) if rng.random() < probability]


def generate_bed(rng: Generator) -> list[Primitive]:
    w, d, h, head, foot = rng.uniform((0.45, 0.8, 0.15, 0.2, -0.3), (0.9, 1.1, 0.4, 0.8, 0.4))
    components = [
        make_box((-w, w), (-d, d), (0, h)),
        make_box((-w, w), (d, d + 0.08), (-0.15, h + head)),
        *(  # pillows
            make_box((0.1 * side * w, 0.9 * side * w), (d - 0.4, d - 0.1), (h, h + 0.12))
            for side in _sample_sides(rng, 0.7)
        ),
        *(  # bedside tables
            make_box((side * w, side * (w + 0.35)), (d - 0.35, d), (-0.15, h + 0.1))
            for side in _sample_sides(rng, 0.3)
        ),
    ]
    if rng.random() < 0.25:
        return [*components, *make_legs(w, d, (-0.15, 1.1), 0.08), make_box((-w, w), (-d, d), (0.95, 1.1))]
    return [*components, make_box((-w, w), (-d - 0.08, -d), (-0.15, max(h + foot, 0.1)))]


def generate_chair(rng: Generator) -> list[Primitive]:
    w, d, h, back, seat = rng.uniform((0.35, 0.35, 0.5, 0.5, 0.08), (0.6, 0.55, 1.0, 1.2, 0.3))
    components = [
        make_box((-w, w), (-d, d), (0, seat)),
        *_generate_support(rng, w, d, h),
        *(make_box((side * w, side * (w - 0.1)), (d - 0.1, d), (0, back)) for side in (-1, 1)),
        make_box((-w, w), (d - 0.1, d), (rng.choice([0, 0.65]) * back, back)),
    ]
    if rng.random() < 0.5:
        arm_bottom = rng.choice([0, 0.3]) + seat
        components += [
            make_box((side * w, side * (w + 0.12)), (-d, d), (arm_bottom, seat + 0.42)) for side in (-1, 1)
        ]
    return components


def generate_house(rng: Generator) -> list[Primitive]:
    w, d, h, roof = rng.uniform((0.5, 0.4, 0.5, 0.2), (1.0, 0.8, 1.3, 0.8))
    ridge = rng.choice([0, 0.5, 1]) * w
    components = [
        make_box((-w, w), (-d, d), (0, h)),
        make_box((-w, w), (-d, d), (h, h + roof), top_scale=(ridge / w, 0)),
        *(  # side wings
            make_box((side * w, side * (w + rng.uniform(0.3, 0.7))), (-0.7 * d, 0.7 * d), (0, 0.55 * h))
            for side in _sample_sides(rng, 0.4)
        ),
    ]
    for side in _sample_sides(rng, 0.4):
        x = rng.uniform(-w, w - 0.4)
        components.append(
            make_box((x, x + 0.4), (side * d, side * (d + 0.45)), (0, rng.uniform(0.4, 1.5) * h))
        )
    x = rng.uniform(-w, w - 0.2)
    return [*components, make_box((x, x + 0.2), (0, 0.2), (h, h + roof + rng.uniform(0, 0.3)))]


def generate_lamp(rng: Generator) -> list[Primitive]:
    h, foot, shade_bottom, shade_top, shade_height = rng.uniform(
        (0.7, 0.25, 0.3, 0.1, 0.3), (1.6, 0.5, 0.65, 0.4, 0.7)
    )
    components = [
        make_tube((0, 0, 0), (0, 0, 0.1), foot),
        make_tube((0, 0, 0), (0, 0, h), rng.uniform(0.05, 0.25), 0.05),
    ]
    arm_count = rng.integers(1, 4)
    reach, first_angle = rng.uniform(0.6 if arm_count > 1 else 0, 0.8), rng.uniform(0, 2 * np.pi)
    for angle in first_angle + 2 * np.pi * np.arange(arm_count) / arm_count:
        x, y = reach * np.cos(angle), reach * np.sin(angle)
        components += [
            make_tube((0, 0, h), (x, y, h + 0.2), 0.05),
            make_tube(
                (x, y, h + 0.3 - shade_height),
                (x, y, h + 0.3),
                shade_bottom / arm_count**0.5,
                shade_top / arm_count**0.5,
            ),
        ]
    return components


def generate_pot(rng: Generator) -> list[Primitive]:
    h, base, belly, neck = rng.uniform((0.6, 0.25, 0.4, 0.2), (1.5, 0.55, 0.65, 0.6))
    components = [
        make_tube((0, 0, 0), (0, 0, h / 2), base, belly),
        make_tube((0, 0, h / 2), (0, 0, h), belly, neck),
    ]
    for side in _sample_sides(rng, 0.6):
        handle_x = side * (belly + rng.uniform(0.2, 0.45))
        path = [(0, 0, 0.2 * h), (handle_x, 0, 0.3 * h), (handle_x, 0, 0.8 * h), (0, 0, 0.9 * h)]
        components += [make_tube(path[i], path[i + 1], 0.07) for i in range(3)]
    if rng.random() < 0.5:
        components.append(
            make_tube((0, 0, 0.25 * h), (0, -belly - rng.uniform(0.3, 0.6), 0.9 * h), 0.2, 0.06)
        )
    if rng.random() < 0.5:
        components.append(make_tube((0, 0, h), (0, 0, h + 0.3), neck, 0.04))
    return components


def generate_sofa(rng: Generator) -> list[Primitive]:
    w, d, h, back, arm = rng.uniform((0.6, 0.3, 0.2, 0.25, 0.1), (1.2, 0.5, 0.4, 0.6, 0.3))
    return [
        make_box((-w, w), (-d, d), (0, h)),
        make_box((-w, w), (d - 0.2, d), (h, h + back), top_scale=(1, 0.5)),
        *(make_box((side * w, side * (w + 0.2)), (-d, d), (0, h + arm)) for side in _sample_sides(rng, 0.75)),
        *(  # seat extensions
            make_box((side * w, side * (w - 0.5)), (-d - rng.uniform(0.4, 0.9), -d), (0, h))
            for side in _sample_sides(rng, 0.35)
        ),
    ]


def generate_table(rng: Generator) -> list[Primitive]:
    w, d, h = rng.uniform((0.5, 0.35, 0.45), (1.1, 0.7, 1.0))
    if rng.random() < 0.25:
        return [make_tube((0, 0, 0), (0, 0, 0.1), w), *_generate_support(rng, 0.65 * w, 0.65 * w, h)]
    components = [
        make_box((-w, w), (-d, d), (0, 0.1)),
        *_generate_support(rng, w, d, h),
        *(  # drawers
            make_box((side * w, 0.45 * side * w), (-d, d), (-rng.uniform(0.4, 1) * h, 0))
            for side in _sample_sides(rng, 0.35)
        ),
    ]
    if rng.random() < 0.3:
        components.append(make_box((-w, w), (d - 0.25, d), (0, rng.uniform(0.3, 0.8))))
    return components


def generate_truck(rng: Generator) -> list[Primitive]:
    w, d, cab, load, wheel = rng.uniform((0.3, 0.7, 0.35, 0.3, 0.15), (0.5, 1.2, 0.7, 0.9, 0.28))
    wheels = [
        make_tube((side * (w - 0.1), y, 0), (side * (w + 0.08), y, 0), wheel)
        for y in np.linspace(0.25 - d, d - 0.25, rng.integers(2, 4))
        for side in (-1, 1)
    ]
    cargo = [
        make_box((-w, w), (0.6 - d, d), (0.2, 0.2 + load)),
        make_tube((0, 0.6 - d, 0.2 + w), (0, d, 0.2 + w), w),
        make_tube(
            (0, d - 0.3, 0.2), (rng.uniform(-0.8, 0.8), rng.uniform(-0.5, 1.5), 0.7 + load), 0.16, 0.07
        ),
        make_box((-w, w), (0.6 - d, d), (0.2, 0.3)),
    ]
    return [
        make_box((-w, w), (-d, d), (0, 0.2)),
        make_box((-w, w), (-d, 0.5 - d), (0.2, 0.2 + cab), top_scale=(0.9, 0.6)),
        *wheels,
        cargo[rng.integers(len(cargo))],
    ]


def _generate_support(rng: Generator, w: float, d: float, h: float) -> list[Primitive]:
    """Return legs, a column or two panels under a seat or a table top at height 0."""
    supports = [
        make_legs(w, d, (-h, 0), rng.uniform(0.08, 0.16)),
        [make_tube((0, 0, -h), (0, 0, 0), 0.1), make_tube((0, 0, -h), (0, 0, 0.15 - h), min(w, d), 0.1)],
        [make_box((side * w, side * (w - 0.08)), (-d, d), (-h, 0)) for side in (-1, 1)],
    ]
    return supports[rng.choice(3, p=[0.5, 0.25, 0.25])]


GENERATORS = {
    "bed": generate_bed,
    "chair": generate_chair,
    "house": generate_house,
    "lamp": generate_lamp,
    "pot": generate_pot,
    "sofa": generate_sofa,
    "table": generate_table,
    "truck": generate_truck,
}


def generate_solids(count: int, rng: Generator) -> dict[str, np.ndarray]:
    from glimpse_gym.data.meshes.raster import render_view_grid  # deferred: a cache hit needs no numba

    generators = list(GENERATORS.values())
    labels = rng.permutation(np.arange(count) % len(generators))
    meshes = [build_mesh(generators[label](rng)) for label in labels]
    grids = run_in_threads(lambda index: render_view_grid(*meshes[index]), count, "Rendering solids")
    return {"images": np.array(grids), "labels": labels}


SOLIDS = make_generated_dataset(
    "solids",
    generate_solids,
    SPLIT_SIZES,
    tuple(GENERATORS),
    code_files=[Path(__file__).parents[1] / "meshes" / "raster.py"],  # importing it would import numba
    defaults={"glimpses": 8},
    summary="Eight classes of object made of boxes and tubes, generated",
)
