"""Random poses of shapes and cameras, in a z-up world."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pc_completion.geometry.points import compute_aabb
from pc_completion.geometry.transform import transform_to_local
from pc_completion.geometry.vectors import normalise_vector
from pc_completion_training.simulation.procedural.solids import create_rotation
from pc_completion_training.simulation.shapes import Shape

# In metres. Smaller objects more often lie on a side, and are observed from above.
HANDHELD_SIZE = 0.7


class Pose(NamedTuple):
    """A (3, 3) matrix for row vectors, and the corners of the posed shape's bounding box."""

    matrix: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def centre(self) -> np.ndarray:
        return (self.low + self.high) / 2


def sample_pose(shape: Shape, rng: Generator, diagonal: float = 1.0) -> Pose:
    """Stretch, mirror, tip over, tilt and rotate `shape`, and scale its bounding box to `diagonal`."""
    width, depth, height = np.exp(rng.uniform(-0.25, 0.25, 3))
    # Round objects usually stay round.
    matrix = np.diag([rng.choice([-width, width]), depth if rng.random() < 0.35 else width, height])
    if rng.random() < (0.25 if shape.size < HANDHELD_SIZE else 0.03):
        matrix = matrix @ create_rotation(int(rng.integers(2)), rng.choice([-1, 1, 1, -1, 2]) * np.pi / 2)
    if rng.random() < 0.05:
        matrix = (
            matrix @ create_rotation(2, rng.uniform(0, 2 * np.pi)) @ create_rotation(0, rng.uniform(0, 0.8))
        )
    matrix = matrix @ create_rotation(2, rng.uniform(0, 2 * np.pi))
    low, high = compute_aabb(transform_to_local(shape.surface[:1024], np.zeros(3), matrix))
    divisor = np.linalg.norm(high - low) / diagonal
    return Pose(matrix / divisor, low / divisor, high / divisor)


def sample_camera_offset(shape: Shape, rng: Generator) -> np.ndarray:
    """Return a camera's position (3,) relative to the centre of `shape`, in diagonals, on the +x side."""
    if rng.random() < 0.05:
        degrees = rng.uniform(60, 90)
    else:
        degrees = rng.triangular(5, 30, 72) if shape.size < HANDHELD_SIZE else rng.triangular(-3, 20, 62)
    distance = np.exp(rng.uniform(np.log(1.2), np.log(6)))
    return distance * np.array([np.cos(np.radians(degrees)), 0, np.sin(np.radians(degrees))])


def perturb_up(up: np.ndarray, rng: Generator) -> np.ndarray:
    """Return the unit vector `up` with an error of a few degrees."""
    return normalise_vector(up + rng.normal(0, np.radians(rng.uniform(0, 2.5)), 3))
