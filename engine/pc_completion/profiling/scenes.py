"""Synthetic depth frames of boxes, cylinders and spheres on a table, for benchmarks and tests."""

import math
from typing import NamedTuple

import numpy as np

_SHAPES = ("box", "cylinder", "sphere")
_TABLE_HEIGHT = 0.75
_TABLE_HALF_EXTENTS = np.array([0.6, 0.5, 0.02])
_WALL_X = -1.2
# The focal length, as a multiple of the image width: a horizontal field of view of 58 degrees.
_RELATIVE_FOCAL_LENGTH = 0.9


class LabelledFrame(NamedTuple):
    """One view, in metres, in a z-up frame whose origin is on the table top.

    Attributes:
        points: (height * width, 3) float32, row by row. A ray that hits nothing is NaN.
        labels: (height * width,) int32: 0 for the table, floor and wall, and 1, 2, ... for the objects.
        sensor: (3,) the camera's position.
    """

    points: np.ndarray
    labels: np.ndarray
    sensor: np.ndarray


class Primitive(NamedTuple):
    """An upright "box", "cylinder" or "sphere": its centre and half extents in metres, and yaw in radians."""

    shape: str
    centre: tuple[float, float, float]
    half_extents: tuple[float, float, float]
    yaw: float = 0.0


def _intersect_primitive(primitive: Primitive, sensor: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """Return the (n,) ray parameter of the first hit for (3, n) `rays`, or infinity."""
    cosine, sine = np.cos(primitive.yaw), np.sin(primitive.yaw)
    to_unit = (
        np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]]) / np.c_[list(primitive.half_extents)]
    )
    origin, directions = to_unit @ (sensor - primitive.centre), to_unit @ rays
    # The unit shape is a ball in its first axes and a slab in the others.
    ball_axis_count = {"box": 0, "cylinder": 2, "sphere": 3}[primitive.shape]
    near, far = np.zeros(rays.shape[1]), np.full(rays.shape[1], np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        if ball_axis_count:
            ball_origin, ball_directions = origin[:ball_axis_count], directions[:ball_axis_count]
            a, half_b = np.square(ball_directions).sum(axis=0), ball_origin @ ball_directions
            root = np.sqrt(half_b**2 - a * (ball_origin @ ball_origin - 1))
            near, far = (-half_b - root) / a, (-half_b + root) / a
        for axis in range(ball_axis_count, 3):
            first, second = (-1 - origin[axis]) / directions[axis], (1 - origin[axis]) / directions[axis]
            near, far = (
                np.maximum(near, np.minimum(first, second)),
                np.minimum(far, np.maximum(first, second)),
            )
    return np.where((near > 0) & (near < far), near, np.inf)


def cast_rays(
    background: list[Primitive], objects: list[Primitive], sensor: np.ndarray, rays: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the first hit of every ray.

    Args:
        background: The primitives with label 0.
        objects: The primitives with labels 1, 2, ...
        sensor: (3,) the origin of the rays.
        rays: (3, n) directions.

    Returns:
        The (n,) multiples of `rays` at the hits, NaN for a miss, and the (n,) int32 labels.
    """
    depths, labels = np.full(rays.shape[1], np.inf), np.zeros(rays.shape[1], np.int32)
    for label, primitive in enumerate([*background, *objects], start=1 - len(background)):
        hits = _intersect_primitive(primitive, sensor, rays)
        labels[hits < depths] = max(label, 0)
        depths = np.minimum(depths, hits)
    return np.where(np.isinf(depths), np.nan, depths), labels


def render_tabletop(
    primitives: list[Primitive],
    sensor: tuple[float, float, float] = (0.7, 0.0, 0.55),
    resolution: tuple[int, int] = (640, 480),
    noise: float = 0.001,
    seed: int = 0,
) -> LabelledFrame:
    """Render objects on a 1.2 x 1.0 m table, with a floor and a wall, from a camera aimed at the origin.

    Args:
        primitives: The objects, in label order.
        sensor: The camera's position in metres, not on the z axis.
        resolution: The image's (width, height) in pixels.
        noise: The standard deviation of the depth at 1 m, in metres. It grows with the squared depth.
        seed: The seed of the noise.

    Returns:
        The labelled frame.
    """
    position, (width, height) = np.array(sensor, np.float64), resolution
    forward = -position / np.linalg.norm(position)
    right = np.cross(forward, (0, 0, 1)) / np.hypot(*forward[:2])
    rows, columns = np.indices((height, width)).reshape(2, -1)
    pixels = np.stack(
        [columns - width / 2, rows - height / 2, np.full(len(rows), _RELATIVE_FOCAL_LENGTH * width)]
    )
    rays = np.stack([right, np.cross(forward, right), forward], axis=1) @ (pixels / pixels[2])

    background = [
        Primitive("box", (0, 0, -_TABLE_HALF_EXTENTS[2]), tuple(_TABLE_HALF_EXTENTS)),
        Primitive("box", (0, 0, -_TABLE_HEIGHT - 0.1), (5, 5, 0.1)),
        Primitive("box", (_WALL_X - 0.1, 0, 0.5), (0.1, 5, 1.5)),
    ]
    depths, labels = cast_rays(background, primitives, position, rays)
    depths += noise * depths**2 * np.random.default_rng(seed).standard_normal(len(depths))
    return LabelledFrame((position + (rays * depths).T).astype(np.float32, order="C"), labels, position)


def _sample_primitive(shape: str, cell_size: float, generator: np.random.Generator) -> Primitive:
    """Return a primitive at the origin, of random yaw and size, that fits in a cube of `cell_size`."""
    half_x, half_y, half_z = cell_size * generator.uniform((0.15, 0.15, 0.2), (0.27, 0.27, 0.45))
    half_extents = half_x, half_y if shape == "box" else half_x, half_x if shape == "sphere" else half_z
    return Primitive(shape, (0, 0, 0), half_extents, generator.uniform(0, np.pi))


def create_primitive_grid(object_count: int, seed: int = 0) -> list[Primitive]:
    """Create separate objects of random size and yaw, on a square grid in the middle of the table.

    Args:
        object_count: The number of objects. They shrink as it grows.
        seed: The seed of the sizes and yaws.

    Returns:
        Boxes, cylinders and spheres in turn.
    """
    generator, side = np.random.default_rng(seed), int(np.ceil(np.sqrt(object_count)))
    spacing, primitives = 0.55 / max(side, 3), []
    for index in range(object_count):
        primitive = _sample_primitive(_SHAPES[index % len(_SHAPES)], spacing, generator)
        x, y = spacing * (np.array(divmod(index, side)) - (side - 1) / 2)
        primitives.append(primitive._replace(centre=(x, y, primitive.half_extents[2])))
    return primitives


def create_primitive_clutter(object_count: int, seed: int = 0) -> list[Primitive]:
    """Create objects 6 to 18 cm in size that touch one another, with about one in five stacked on another.

    Args:
        object_count: The number of objects. Up to about 20 fit on the table.
        seed: The seed of the shapes and poses.

    Returns:
        The objects, in the order in which they were added.
    """
    generator = np.random.default_rng(seed)
    primitives: list[Primitive] = []
    for _ in range(object_count):
        primitive = _sample_primitive(str(generator.choice(_SHAPES)), 0.2, generator)
        radius, half_height = max(primitive.half_extents[:2]), primitive.half_extents[2]
        base = primitives[-1] if primitives else None
        if base is not None and base.shape != "sphere" and generator.random() < 0.3:
            position, bottom = np.array(base.centre[:2]), base.centre[2] + base.half_extents[2]
        else:
            position, bottom, step = np.zeros(2), 0.0, 0.002 * generator.standard_normal(2)
            while any(
                math.dist(position, other.centre[:2]) < radius + max(other.half_extents[:2])
                for other in primitives
            ):
                position += step
        primitives.append(primitive._replace(centre=(position[0], position[1], bottom + half_height)))
    return primitives
