"""Random surroundings of a target object, and their depth image. Lengths are in the target's diagonals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from pc_completion.geometry.transform import transform_to_local
from pc_completion_training.simulation.poses import Pose, sample_pose
from pc_completion_training.simulation.procedural.solids import (
    create_cuboid,
    create_rotation,
    merge_meshes,
    translate_mesh,
)
from pc_completion_training.simulation.render import render_depth
from pc_completion_training.simulation.shapes import Shape

NEIGHBOUR_COUNT_PROBABILITIES = [0.25, 0.25, 0.22, 0.16, 0.12]
OCCLUDER_PROBABILITY = 0.4
# The target is held in the air; it stands on a box; another object stands on it.
LIFTED_PROBABILITY, STACKED_PROBABILITY, COVERED_PROBABILITY = 0.05, 0.08, 0.06


@dataclass(frozen=True)
class Layout:
    """Everything but the target, in a z-up world.

    Attributes:
        vertices: (n, 3) of all the neighbours.
        faces: (m, 3) of all the neighbours.
        support_height: The z of the support rectangle.
        support_corners: (2, 2) its lowest and highest x and y.
        floor_drop: The distance from the support down to the floor.
        wall_distance: The distance from the target to a wall behind it, along the optical axis.
    """

    vertices: np.ndarray
    faces: np.ndarray
    support_height: float
    support_corners: np.ndarray
    floor_drop: float
    wall_distance: float

    def render_depth(
        self, position: np.ndarray, axes: np.ndarray, focal: float, image_size: int
    ) -> np.ndarray:
        """Return the finite, square depth image of a camera at `position` (3,) with optical `axes` (3, 3)."""
        steps = (np.arange(image_size) - (image_size - 1) / 2) / focal
        ray_x, ray_y, ray_z = (steps * row[0] + (steps[:, None] * row[1] + row[2]) for row in axes)
        descent = np.maximum(-ray_z, 1e-6)
        depth = max(position[2] - self.support_height, 1e-3) / descent
        x, y = position[0] + depth * ray_x, position[1] + depth * ray_y
        (min_x, min_y), (max_x, max_y) = self.support_corners
        on_support = (x > min_x) & (x < max_x) & (y > min_y) & (y < max_y)
        depth = np.where(on_support, depth, depth + self.floor_drop / descent)
        depth = np.minimum(depth, np.linalg.norm(position) + self.wall_distance)
        vertices = transform_to_local(self.vertices, position, axes)
        return np.minimum(depth, render_depth(vertices, self.faces, focal, (image_size, image_size)))


def _sample_neighbour(shapes: Sequence[Shape], rng: Generator) -> tuple[Shape, Pose]:
    shape = shapes[int(rng.integers(len(shapes)))]
    return shape, sample_pose(shape, rng, np.exp(rng.uniform(np.log(0.45), np.log(1.8))))


def sample_layout(target: Pose, shapes: Sequence[Shape], rng: Generator) -> Layout:
    """Arrange neighbours, a support plane, a floor and a wall around an object that is viewed from +x.

    Args:
        target: The object's pose.
        shapes: The meshes to draw neighbours from.
        rng: The random generator.

    Returns:
        The layout. No neighbour's bounding box overlaps the target's by more than a corner.
    """
    size, support_height = target.high - target.low, target.low[2]
    meshes = [(np.zeros((0, 3)), np.zeros((0, 3), np.int32))]
    placement = rng.random()
    if placement < LIFTED_PROBABILITY + STACKED_PROBABILITY:
        support_height -= rng.uniform(0.08, 0.9)
    if placement < STACKED_PROBABILITY:
        width, depth = size[:2] * rng.uniform(0.7, 1.8, 2)
        vertices, faces = create_cuboid(0, 0, support_height, width, depth, target.low[2] - support_height)
        meshes.append(
            translate_mesh(
                (vertices @ create_rotation(2, rng.uniform(0, np.pi)), faces),
                target.centre[0],
                target.centre[1],
                0,
            )
        )
    if rng.random() < COVERED_PROBABILITY:
        shape, pose = _sample_neighbour(shapes, rng)
        offset = (target.centre - pose.centre)[:2] + rng.normal(0, 0.1, 2)
        meshes.append(
            translate_mesh(
                (shape.vertices @ pose.matrix, shape.faces),
                offset[0],
                offset[1],
                target.high[2] - pose.low[2],
            )
        )
    for _ in range(rng.choice(len(NEIGHBOUR_COUNT_PROBABILITIES), p=NEIGHBOUR_COUNT_PROBABILITIES)):
        shape, pose = _sample_neighbour(shapes, rng)
        angle = rng.normal(0, 0.6) if rng.random() < OCCLUDER_PROBABILITY else rng.uniform(-np.pi, np.pi)
        direction = np.array([np.cos(angle), np.sin(angle)])
        # Both objects are rotated within their boxes, so the boxes can overlap slightly.
        clearance = np.min(
            (size + pose.high - pose.low)[:2] / 2 / np.abs(direction).clip(1e-6)
        ) * rng.uniform(0.85, 1)
        offset = direction * (clearance + rng.exponential(0.1)) + (target.centre - pose.centre)[:2]
        meshes.append(
            translate_mesh(
                (shape.vertices @ pose.matrix, shape.faces),
                offset[0],
                offset[1],
                support_height - pose.low[2],
            )
        )
    margins = rng.exponential(1.0, (2, 2)) + 0.02 if rng.random() < 0.35 else np.full((2, 2), 1e3)
    vertices, faces = merge_meshes(*meshes)
    return Layout(
        vertices,
        faces.astype(np.int32),
        support_height,
        np.array([target.low[:2] - margins[0], target.high[:2] + margins[1]]),
        floor_drop=rng.uniform(0.5, 5),
        wall_distance=np.exp(rng.uniform(np.log(0.6), np.log(8))),
    )
