"""Further views of an object, as a tracker would have fused them."""

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from pc_completion.geometry.points import compute_aabb
from pc_completion.geometry.transform import transform_to_local
from pc_completion.geometry.vectors import compute_cross_product, normalise_vector
from pc_completion_training.simulation import masks, sensor
from pc_completion_training.simulation.render import deproject_depth, render_depth
from pc_completion_training.simulation.shapes import Shape
from pc_completion_training.simulation.views import View

IMAGE_SIZE = 72
MAX_VIEW_COUNT = 4
# In diagonals.
MAX_REGISTRATION_ERROR = 0.012


def simulate_earlier_views(shape: Shape, view: View, rng: Generator) -> np.ndarray:
    """Render an object from along an arc about up, with sensor, mask and registration errors.

    Args:
        shape: The object.
        view: Its current view.
        rng: The random generator.

    Returns:
        (n, 3) merged points, in the frame of `view`. There may be none.
    """
    vertices = (shape.vertices @ view.to_camera[:3] + view.to_camera[3]) / shape.size
    centre = compute_aabb(view.complete).mean(axis=0) / shape.size
    distance, arc = (
        float(np.linalg.norm(centre)),
        rng.choice([-1, 1]) * np.exp(rng.uniform(np.log(0.4), np.log(4))),
    )
    focal, clouds = 0.9 * IMAGE_SIZE * distance, [np.empty((0, 3))]
    view_count = rng.integers(1, MAX_VIEW_COUNT + 1)
    for angle in np.linspace(arc, 0, view_count, endpoint=False):
        forward = normalise_vector(
            Rotation.from_rotvec(angle * view.up).apply(centre) + rng.normal(0, 0.15 * distance) * view.up
        )
        right = normalise_vector(compute_cross_product(forward, view.up + 1e-3))
        axes = np.stack([right, compute_cross_product(forward, right), forward], axis=1)
        position = centre - distance * forward
        depth = render_depth(
            transform_to_local(vertices, position, axes), shape.faces, focal, (IMAGE_SIZE, IMAGE_SIZE)
        )
        mask = np.isfinite(depth)
        if not mask.any():
            continue
        depth, has_return = sensor.measure_depth(np.where(mask, depth, distance + 1), mask, focal, rng)
        mask &= masks.occlude_mask(mask, rng) if rng.random() < 0.4 else masks.perturb_boundary(mask, rng)
        # A tracker's store holds no flying pixels.
        mask &= has_return & (sensor.compute_slopes(depth, focal / distance) < sensor.EDGE_SLOPE)
        error = rng.normal(0, rng.uniform(0, MAX_REGISTRATION_ERROR), 3)
        clouds.append(deproject_depth(depth, focal, mask) @ axes.T + position + error)
    return np.concatenate(clouds) * shape.size
