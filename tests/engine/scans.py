"""Noise-free views of procedural shapes, with their ground truth, in a z-up world."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from pc_completion_training.metrics.scan import compute_true_diagonal
from pc_completion_training.simulation.procedural import solids
from pc_completion_training.simulation.procedural.generators import GENERATORS
from pc_completion_training.simulation.render import compute_camera_axes, deproject_depth, render_depth
from pc_completion_training.simulation.shapes import make_shape

UP = np.array([0.0, 0.0, 1.0])
KINDS = ("box", "can", "bottle", "bowl", "mug", "table", "chair", "sofa")


class Scan(NamedTuple):
    partial: np.ndarray
    truth: np.ndarray
    sensor: np.ndarray
    diagonal: float


def generate_swivel_stool(rng):
    """From above, the seat occludes the column."""
    spoke = solids.create_cuboid(0.14, 0, 0, 0.28, 0.03, 0.03)
    spokes = (solids.rotate_mesh(spoke, 2, np.radians(angle)) for angle in range(0, 360, 72))
    column = solids.create_cuboid(0, 0, 0, 0.04, 0.04, 0.6)
    return solids.merge_meshes(column, solids.create_superellipsoid(0, 0, 0.6, 0.5, 0.5, 0.08, 4), *spokes)


@cache
def create_shape(kind, seed=4321):
    generators = {generator.__name__: generator for generator in (*GENERATORS, generate_swivel_stool)}
    return make_shape(kind, *generators[f"generate_{kind}"](np.random.default_rng(seed)))


def simulate_scan(kind, direction=(1.0, 0.6, 0.7), pixels=110, size=0.3, seed=4321):
    shape = create_shape(kind, seed)
    sensor = 3 * np.array(direction) / np.linalg.norm(direction)
    axes = compute_camera_axes(sensor, np.zeros(3))
    depth = render_depth((shape.vertices - sensor) @ axes, shape.faces, 2.8 * pixels, (pixels, pixels))
    partial = deproject_depth(depth, 2.8 * pixels, np.isfinite(depth)) @ axes.T + sensor
    truth = shape.surface * size
    return Scan(partial * size, truth, sensor * size, compute_true_diagonal(truth))


def get_inferred_points(result):
    return result.points[~result.observed]


def compute_mean_distance(points, other_points):
    """Return the symmetric mean nearest-neighbour distance."""
    return (KDTree(points).query(other_points)[0].mean() + KDTree(other_points).query(points)[0].mean()) / 2
