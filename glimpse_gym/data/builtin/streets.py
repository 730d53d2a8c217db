"""`streets`: procedural streets seen from a car, with their class maps.

The two sides of a street and its vehicles are sampled independently, so a glimpse is informative about its
own region and not about the rest. Lengths are in metres, with x to the right, y up and z forwards.
"""

import numpy as np
from numpy.random import Generator

from glimpse_gym.data.builtin.painter import FAR, NEAR, Painter
from glimpse_gym.data.builtin.seeded import make_generated_dataset

SPLIT_SIZES = {"train": 1500, "validation": 200, "test": 400}
HEIGHT, WIDTH = 64, 96
CLASSES = ("sky", "building", "tree", "grass", "road", "pavement", "vehicle", "pedestrian", "sign")
SKY, BUILDING, TREE, GRASS, ROAD, PAVEMENT, VEHICLE, PEDESTRIAN, SIGN = range(len(CLASSES))

SKY_COLOURS = np.array([(120, 170, 230), (165, 200, 235), (205, 210, 218), (232, 200, 175)])
WALL_COLOURS = np.array([(165, 95, 70), (205, 185, 150), (150, 135, 125), (190, 150, 105), (125, 85, 80)])
VEHICLE_COLOURS = np.array(
    [(200, 35, 35), (35, 70, 180), (238, 238, 238), (230, 190, 30), (20, 130, 140), (25, 25, 35)]
)
CLOTHING_COLOURS = np.array([(235, 90, 160), (250, 130, 30), (130, 60, 190), (40, 190, 220)])
GLASS, TYRE, SKIN = (50, 65, 85), (18, 18, 18), (215, 165, 130)


def generate_streets(count: int, rng: Generator) -> dict[str, np.ndarray]:
    images = np.empty((count, 3, HEIGHT, WIDTH), np.uint8)
    class_maps = np.empty((count, HEIGHT, WIDTH), np.uint8)
    for index in range(count):
        image, class_maps[index] = _sample_street(rng).render()
        gain = rng.uniform(0.75, 1.08) * rng.normal(1, 0.025, (3, 1, 1))
        images[index] = np.clip(image * gain + rng.integers(-3, 4, (HEIGHT, WIDTH)), 0, 255)
    return {"images": images, "class_maps": class_maps}


def _sample_street(rng: Generator) -> Painter:
    painter = Painter(
        (WIDTH, HEIGHT),
        vanishing_point=rng.uniform((0.2, 0.38), (0.8, 0.62)),
        camera_height=rng.uniform(1.6, 2.6),
        sky=(SKY, _sample_colour(rng, SKY_COLOURS)),
    )
    painter.add_horizontal(
        (-FAR, FAR), 0, (NEAR, FAR), GRASS, _sample_colour(rng, np.array([(120, 165, 70), (150, 165, 85)]))
    )
    edges = rng.uniform(1.8, 6.5, 2)
    for side, edge in zip((-1, 1), edges, strict=True):
        _add_roadside(painter, rng, side, edge)

    road_colour = rng.uniform(65, 100) + np.array([0, 0, 6])
    painter.add_horizontal((-edges[0], edges[1]), 0, (NEAR, FAR), ROAD, road_colour)
    centre_x = (edges[1] - edges[0]) / 2
    for z in np.arange(rng.uniform(2, 6), 30, 5):
        painter.add_horizontal((centre_x - 0.08, centre_x + 0.08), 0, (z, z + 2), ROAD, (215, 215, 205))
    for lane in np.linspace(1.1 - edges[0], edges[1] - 1.1, int(edges.sum() / 2.6)):
        if rng.random() < 0.45:
            _add_vehicle(painter, rng, lane, 4.5 + rng.exponential(7))
    if rng.random() < 0.2:
        _add_pedestrian(painter, rng, rng.uniform(-edges[0], edges[1]), rng.uniform(3, 8))
    return painter


def _add_roadside(painter: Painter, rng: Generator, side: int, edge: float) -> None:
    """Add a pavement or a verge, lined with segments of buildings, trees or open land."""
    is_paved = rng.random() < 0.7
    outer_edge = edge + (rng.uniform(1.5, 4) if is_paved else 1)
    if is_paved:
        painter.add_horizontal(
            (side * edge, side * outer_edge), 0, (NEAR, FAR), PAVEMENT, rng.normal((175, 168, 160), 5)
        )
        for _ in range(rng.choice([0, 0, 1, 2, 4])):
            _add_pedestrian(
                painter, rng, side * rng.uniform(edge + 0.3, outer_edge - 0.3), rng.uniform(3.5, 14)
            )
    if rng.random() < 0.4:
        _add_sign(painter, rng, side * (edge + 0.2), rng.uniform(4, 13))

    z, height = NEAR, rng.uniform(3, 14)
    # 0 is buildings, 1 is trees and 2 is open land.
    land_use = rng.choice(3, p=[0.55, 0.3, 0.15] if is_paved else [0.15, 0.45, 0.4])
    while z < 70:
        length = rng.uniform(4, 9) + z / 4
        if land_use == 0:
            _add_building(painter, rng, side * outer_edge, height * rng.uniform(0.7, 1.3), (z, z + length))
        elif land_use == 1:
            _add_tree(painter, rng, side * (outer_edge + rng.uniform(0, 2)), z + length / 2)
            _add_tree(painter, rng, side * (outer_edge + rng.uniform(3, 9)), z + length)
        z += length
        if rng.random() < 0.2:
            land_use = int(rng.integers(3))


def _add_building(painter: Painter, rng: Generator, x: float, height: float, z: tuple[float, float]) -> None:
    colour = _sample_colour(rng, WALL_COLOURS)
    with painter.at_depth(z[1]):
        painter.add_front((x, x + np.sign(x) * 12), (0, height), z[0], BUILDING, 0.8 * colour)
        painter.add_side(x, (0, height), z, BUILDING, colour)
        for window_z in np.arange(z[0] + 0.7, min(z[1] - 1.5, 25), 2.4):
            for window_y in np.arange(1, height - 1.8, 2.8):
                painter.add_side(
                    x, (window_y, window_y + 1.3), (window_z, window_z + 1), BUILDING, 0.45 * colour
                )


def _add_tree(painter: Painter, rng: Generator, x: float, z: float) -> None:
    radius, trunk_height = rng.uniform((1.3, 1), (3, 2.8))
    with painter.at_depth(z):
        painter.add_front((x - 0.2, x + 0.2), (0, trunk_height + radius), z, TREE, (80, 60, 40))
        for dx, dy, shade in rng.uniform((-0.6, 0.7, 0.75), (0.6, 1.7, 1.25), (4, 3)):
            painter.add_disc(
                x + dx * radius,
                trunk_height + dy * radius,
                z,
                0.8 * radius,
                TREE,
                shade * np.array([45, 100, 45]),
            )


def _add_vehicle(painter: Painter, rng: Generator, x: float, z: float) -> None:
    is_lorry = rng.random() < 0.25
    half_width, height, length = (
        (1.15, rng.uniform(2.5, 3.6), 7) if is_lorry else (0.9, rng.uniform(1.4, 1.8), 4)
    )
    colour = _sample_colour(rng, VEHICLE_COLOURS)
    with painter.at_depth(z):
        painter.add_horizontal((x - half_width, x + half_width), 0, (z, z + length), ROAD, (40, 40, 44))
        if height < painter.camera_height:
            painter.add_horizontal(
                (x - half_width, x + half_width), height, (z, z + length), VEHICLE, 0.9 * colour
            )
        if abs(x) > half_width:
            painter.add_side(
                x - np.sign(x) * half_width, (0.25, height), (z, z + length), VEHICLE, 0.7 * colour
            )
        painter.add_front((x - half_width, x + half_width), (0.25, height), z, VEHICLE, colour)
        painter.add_front(
            (x - 0.8 * half_width, x + 0.8 * half_width), (0.62 * height, 0.92 * height), z, VEHICLE, GLASS
        )
        for side in (-half_width, half_width):
            painter.add_front((x + 0.6 * side, x + side), (0, 0.35), z, VEHICLE, TYRE)
            painter.add_front((x + 0.6 * side, x + 0.9 * side), (0.6, 0.75), z, VEHICLE, (255, 90, 60))


def _add_pedestrian(painter: Painter, rng: Generator, x: float, z: float) -> None:
    height = rng.uniform(1.5, 1.9)
    with painter.at_depth(z):
        painter.add_front((x - 0.2, x + 0.2), (0, 0.5 * height), z, PEDESTRIAN, (45, 40, 75))
        painter.add_front(
            (x - 0.3, x + 0.3),
            (0.45 * height, 0.85 * height),
            z,
            PEDESTRIAN,
            _sample_colour(rng, CLOTHING_COLOURS),
        )
        painter.add_disc(x, 0.92 * height, z, 0.16, PEDESTRIAN, rng.uniform(0.5, 1.1) * np.array(SKIN))


def _add_sign(painter: Painter, rng: Generator, x: float, z: float) -> None:
    height, radius = rng.uniform((2.2, 0.45), (3.6, 0.75))
    with painter.at_depth(z):
        painter.add_front((x - 0.06, x + 0.06), (0, height), z, SIGN, (215, 215, 220))
        painter.add_disc(x, height, z, radius, SIGN, (220, 30, 40))
        painter.add_disc(x, height, z, 0.65 * radius, SIGN, (250, 240, 150))


def _sample_colour(rng: Generator, palette: np.ndarray) -> np.ndarray:
    return palette[rng.integers(len(palette))] + rng.normal(0, 7, 3)


STREETS = make_generated_dataset(
    "streets",
    generate_streets,
    SPLIT_SIZES,
    CLASSES,
    defaults={"glimpse_size": 24, "glimpses": 6},
    summary="64x96 streets with nine classes, generated",
)
