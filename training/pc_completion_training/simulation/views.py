"""A random view of one shape, with no scene."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.random import Generator
from pydantic import Field, PositiveInt

from pc_completion.geometry.transform import transform_to_local
from pc_completion_training.simulation import masks, sensor
from pc_completion_training.simulation.coarse import apply_coarse_errors
from pc_completion_training.simulation.poses import (
    HANDHELD_SIZE,
    Pose,
    perturb_up,
    sample_camera_offset,
    sample_pose,
)
from pc_completion_training.simulation.render import compute_camera_axes, deproject_depth, render_depth
from pc_completion_training.simulation.shapes import Shape

# In diagonals. At 640 x 480, errors span about 3 pixels, a can 100 and a chair 400.
HANDHELD_BLUR, LARGE_BLUR = (0.008, 0.035), (0.004, 0.015)
MIN_PIXEL_COUNT = 60
# A loose mask around thin tubes can contain more background than object. Such a view is rejected.
MAX_BLEED_FRACTION = 0.4
MAX_IMAGE_SIZE = 200
MAX_ATTEMPT_COUNT = 20

Probability = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class View:
    """A simulated view, in metres, in the camera's optical frame: the sensor is at the origin.

    Attributes:
        partial: (n, 3) float32 points of the object's segment.
        complete: (m, 3) float32 ground-truth surface.
        up: (3,) unit vector, with an error of a few degrees.
        to_camera: (4, 3) affine map of row vectors, from the shape's coordinates to this frame.
        background: (k, 3) the other measurements, or None if no scene was simulated.
    """

    partial: np.ndarray
    complete: np.ndarray
    up: np.ndarray
    to_camera: np.ndarray
    background: np.ndarray | None = None


@dataclass(frozen=True)
class Conditions:
    """The recipe keys that control a view. docs/simulation.md describes them."""

    pixels_across: tuple[PositiveInt, PositiveInt] = (45, 130)
    cut_off_share: Probability = 0.0
    coarse_share: Probability = 0.0

    def __post_init__(self) -> None:
        if self.pixels_across[0] > self.pixels_across[1]:
            raise ValueError(f"pixels_across is {self.pixels_across}, expected the minimum first")


DEFAULT_CONDITIONS = Conditions()


def sample_blur(shape: Shape, rng: Generator) -> float:
    """Return the size of a coarse camera's errors on `shape`, in diagonals."""
    return rng.uniform(*(HANDHELD_BLUR if shape.size < HANDHELD_SIZE else LARGE_BLUR))


def create_view(
    shape: Shape,
    pose: Pose,
    camera: tuple[np.ndarray, np.ndarray],
    partial: np.ndarray,
    rng: Generator,
    background: np.ndarray | None = None,
) -> View:
    """Scale a view from diagonals to metres, and add its ground truth.

    Args:
        shape: The object.
        pose: Its pose in the world.
        camera: The camera's position (3,) and axes (3, 3) in the world.
        partial: (n, 3) points of the object's segment, in the optical frame.
        rng: The random generator.
        background: (k, 3) the other points, or None.
    """
    position, axes = camera
    complete = transform_to_local(shape.surface, np.linalg.solve(pose.matrix.T, position), pose.matrix @ axes)
    return View(
        (partial * shape.size).astype(np.float32),
        complete * np.float32(shape.size),
        perturb_up(axes[2], rng),
        np.vstack([pose.matrix @ axes, -position @ axes]) * shape.size,
        None if background is None else (background * shape.size).astype(np.float32),
    )


def _render_backdrop(
    row_count: int, focal: float, up: np.ndarray, height: float, wall_depth: float
) -> np.ndarray:
    """Return the depth (row_count, 1) of a floor `height` below the camera, or of the wall behind it."""
    descent = -(up[1] * (np.arange(row_count) - (row_count - 1) / 2) / focal + up[2])
    floor_depth = np.where(descent * height > 0, height / np.where(descent == 0, 1, descent), np.inf)
    return np.minimum(floor_depth, wall_depth)[:, None]


def _try_view(shape: Shape, rng: Generator, conditions: Conditions) -> View | None:
    pose, offset = sample_pose(shape, rng), sample_camera_offset(shape, rng)
    position, distance = pose.centre + offset, float(np.linalg.norm(offset))
    axes, camera_height = compute_camera_axes(offset, np.zeros(3)), position[2] - pose.low[2]

    vertices = transform_to_local(
        shape.vertices, np.linalg.solve(pose.matrix.T, position), pose.matrix @ axes
    )
    focal = distance * np.exp(rng.uniform(*np.log(conditions.pixels_across)))
    half_width, half_height = (focal * np.abs(vertices[:, i] / vertices[:, 2]).max() for i in (0, 1))
    image_shape = min(2 * int(half_height) + 6, MAX_IMAGE_SIZE), min(2 * int(half_width) + 6, MAX_IMAGE_SIZE)
    depth = render_depth(vertices, shape.faces, focal, image_shape)
    silhouette = mask = np.isfinite(depth)
    if np.count_nonzero(mask) < MIN_PIXEL_COUNT:
        return None

    kind = rng.choice(["clean", "lidar", "camera"], p=[0.2, 0.08, 0.72])
    backdrop = _render_backdrop(image_shape[0], focal, axes[2], camera_height, distance + rng.uniform(0.8, 3))
    depth = np.where(mask, depth, backdrop)
    if kind == "camera" and conditions.coarse_share and rng.random() < conditions.coarse_share:
        depth, mask, has_return = apply_coarse_errors(depth, mask, focal, sample_blur(shape, rng), rng)
        mask = mask & has_return
    if rng.random() < 0.25 and mask.any():
        mask = masks.occlude_mask(mask, rng)
    if kind == "camera" and rng.random() < 0.6:
        mask = masks.perturb_boundary(mask, rng)
    if kind != "clean" and mask.any():
        depth, has_return = sensor.measure_depth(depth, mask, focal, rng)
        mask = mask & has_return
    if np.count_nonzero(mask) < 0.45 * np.count_nonzero(silhouette):
        return None
    if conditions.cut_off_share and rng.random() < conditions.cut_off_share:
        mask = mask & masks.sample_half_plane(mask, rng)
    if kind == "lidar":
        mask = mask & sensor.select_lidar_rows(mask, rng)
    if np.count_nonzero(mask & ~silhouette) > MAX_BLEED_FRACTION * np.count_nonzero(mask):
        return None
    partial = deproject_depth(depth, focal, mask)
    if kind != "clean" and rng.random() < 0.15:
        # Segmentation by plane removal also removes the object's base.
        partial = partial[partial @ axes[2] > rng.uniform(0.005, 0.04) - camera_height]
    if len(partial) < MIN_PIXEL_COUNT / 2:
        return None
    if kind != "lidar" and rng.random() < 0.2:
        partial = partial[
            rng.permutation(len(partial))[: int(np.exp(rng.uniform(np.log(100), np.log(3000))))]
        ]
    return create_view(shape, pose, (position, axes), partial, rng)


def simulate_view(shape: Shape, rng: Generator, conditions: Conditions = DEFAULT_CONDITIONS) -> View | None:
    """Return a random view of `shape`, or None if it is too thin to appear in a depth image."""
    return next(filter(None, (_try_view(shape, rng, conditions) for _ in range(MAX_ATTEMPT_COUNT))), None)
