"""A random view of one shape in a scene. Lengths are in the shape's diagonals.

One image holds the object and its scene, and is framed by the visible part alone. Any difference between
separate images, or a frame around the complete shape, would reveal the hidden extent to the network.
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from pc_completion.geometry.points import compute_aabb
from pc_completion.geometry.transform import transform_to_local
from pc_completion_training.simulation import masks, sensor
from pc_completion_training.simulation.coarse import apply_coarse_errors
from pc_completion_training.simulation.layouts import Layout, sample_layout
from pc_completion_training.simulation.poses import HANDHELD_SIZE, sample_camera_offset, sample_pose
from pc_completion_training.simulation.render import compute_camera_axes, deproject_depth, render_depth
from pc_completion_training.simulation.shapes import Shape
from pc_completion_training.simulation.views import (
    MAX_BLEED_FRACTION,
    MIN_PIXEL_COUNT,
    Conditions,
    View,
    create_view,
    sample_blur,
)

PREVIEW_SIZE = 48
MAX_IMAGE_SIZE = 168
# Half the image's side, in diagonals of the visible part. The network's context needs 0.75.
HALF_EXTENT = 0.85
MIN_VISIBLE_FRACTION = 0.25
MIN_POINT_COUNT = 24
MAX_ATTEMPT_COUNT = 5


def _render_scene(
    target: tuple[np.ndarray, np.ndarray],
    layout: Layout,
    position: np.ndarray,
    axes: np.ndarray,
    focal: float,
    size: int,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the depth image, the mask of the visible target, and the target's unoccluded pixel count."""
    vertices, faces = target
    target_depth = render_depth(transform_to_local(vertices, position, axes), faces, focal, (size, size))
    layout_depth = layout.render_depth(position, axes, focal, size)
    mask = target_depth <= layout_depth + 0.01
    return np.where(mask, target_depth, layout_depth), mask, int(np.isfinite(target_depth).sum())


def _corrupt_mask(mask: np.ndarray, pixels_per_unit: float, rng: Generator) -> np.ndarray:
    if rng.random() < 0.5:
        mask = masks.perturb_boundary(mask, rng)
    if rng.random() < 0.35:
        # The colour image, and so the mask, is misregistered with the depth.
        mask = np.roll(mask, np.rint(rng.normal(0, 0.012 * pixels_per_unit, 2)).astype(int), axis=(0, 1))
    if rng.random() < 0.1:
        for _ in range(rng.integers(1, 3)):
            mask = masks.dilate_mask(mask)
    # The segmenter misses a part.
    return masks.occlude_mask(mask, rng) if rng.random() < 0.05 and mask.any() else mask


def _sample_image_region(mask: np.ndarray, conditions: Conditions, rng: Generator) -> np.ndarray:
    """Return the pixels within the image's border, which may cross the object or pass beside it."""
    if rng.random() < conditions.cut_off_share * 0.7:
        return masks.sample_half_plane(mask, rng)
    region = np.ones_like(mask)
    if rng.random() < 0.25:
        turn_count = rng.integers(4)
        last_row = np.flatnonzero(np.rot90(mask, turn_count).any(axis=1))[-1]
        np.rot90(region, turn_count)[last_row + 1 + rng.integers(len(mask) // 4) :] = False
    return region


def _corrupt_points(
    partial: np.ndarray,
    background: np.ndarray,
    plane: tuple[np.ndarray, float],
    is_lidar: bool,
    rng: Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Apply the errors of point-cloud processing. `plane` is the support's normal and offset."""
    normal, offset = plane
    if rng.random() < 0.15:
        # Segmentation by plane removal assigns the object's base to the background.
        is_above = partial @ normal > offset + rng.uniform(0.005, 0.04)
        partial, background = partial[is_above], np.concatenate([background, partial[~is_above]])
    if rng.random() < 0.08:
        # A labelled cloud may contain the other objects but not the plane.
        background = background[background @ normal > offset + 0.03]
    if len(partial) and rng.random() < (0.4 if is_lidar else 0.1):
        min_count, max_count = (MIN_POINT_COUNT, 300) if is_lidar else (100, 3000)
        fraction = np.exp(rng.uniform(np.log(min_count), np.log(max_count))) / len(partial)
        partial, background = (points[rng.random(len(points)) < fraction] for points in (partial, background))
    if len(partial) and rng.random() < 0.15:
        # Spurious returns near the object, which outlier removal retains.
        sources = partial[rng.integers(len(partial), size=1 + int(len(partial) * rng.uniform(0, 0.17) ** 2))]
        partial = np.concatenate([partial, sources + rng.normal(0, rng.uniform(0.05, 0.25), sources.shape)])
    return partial, background


def _try_scene(shape: Shape, shapes: Sequence[Shape], rng: Generator, conditions: Conditions) -> View | None:
    pose, offset = sample_pose(shape, rng), sample_camera_offset(shape, rng)
    kind = rng.choice(["clean", "lidar", "camera"], p=[0.13, 0.09, 0.78])
    if kind == "lidar" and rng.random() < 0.6:
        offset = np.array([np.exp(rng.uniform(np.log(1.2), np.log(10))), 0, rng.uniform(0, 0.4)])
    elif shape.size < HANDHELD_SIZE:
        offset = offset * rng.uniform(1, 1.7)
    position, distance = pose.centre + offset, float(np.linalg.norm(offset))
    target, layout = (shape.vertices @ pose.matrix, shape.faces), sample_layout(pose, shapes, rng)

    axes, focal = compute_camera_axes(position, pose.centre), distance * PREVIEW_SIZE * 0.85
    depth, visible, silhouette_count = _render_scene(target, layout, position, axes, focal, PREVIEW_SIZE)
    if np.count_nonzero(visible) < max(MIN_VISIBLE_FRACTION * silhouette_count, 12):
        return None
    low, high = compute_aabb(deproject_depth(depth, focal, visible) @ axes.T + position)
    side = 2 * HALF_EXTENT * np.linalg.norm(high - low) * rng.uniform(0.95, 1.15)
    pixels_per_unit = min(np.exp(rng.uniform(*np.log(conditions.pixels_across))), MAX_IMAGE_SIZE / side)
    axes, focal = compute_camera_axes(position, (low + high) / 2), distance * pixels_per_unit
    depth, visible, _ = _render_scene(
        target, layout, position, axes, focal, max(int(side * pixels_per_unit), 16)
    )
    if np.count_nonzero(visible) < MIN_PIXEL_COUNT:
        return None

    mask, has_return = visible, depth < distance + np.exp(rng.uniform(0, np.log(30)))
    if kind == "camera":
        if rng.random() < conditions.coarse_share:
            depth, mask, is_facing = apply_coarse_errors(depth, mask, focal, sample_blur(shape, rng), rng)
            has_return &= is_facing
        if rng.random() < 0.4:
            has_return &= ~sensor.compute_edge_shadows(
                depth, focal, rng.uniform(0, 0.03) * pixels_per_unit, rng
            )
        if rng.random() < 0.12:
            # A dark or specular part of the object has no return.
            has_return &= ~visible | masks.occlude_mask(visible[::-1], rng)[::-1]
        mask = _corrupt_mask(mask, pixels_per_unit, rng)
    if kind != "clean":
        depth, is_measured = sensor.measure_depth(depth, visible, focal, rng)
        has_return &= is_measured
    if np.count_nonzero(mask & has_return) < 0.45 * np.count_nonzero(visible):
        return None
    has_return &= _sample_image_region(mask & has_return, conditions, rng)
    if kind == "lidar":
        has_return &= sensor.select_lidar_rows(visible, rng)
    if np.count_nonzero(mask & has_return & ~visible) > MAX_BLEED_FRACTION * np.count_nonzero(
        mask & has_return
    ):
        return None
    partial, background = (deproject_depth(depth, focal, pixels & has_return) for pixels in (mask, ~mask))
    if kind != "clean":
        plane = axes[2], layout.support_height - position[2]
        partial, background = _corrupt_points(partial, background, plane, kind == "lidar", rng)
    if len(partial) < MIN_POINT_COUNT:
        return None
    return create_view(shape, pose, (position, axes), partial, rng, background)


def simulate_scene(
    shape: Shape, shapes: Sequence[Shape], rng: Generator, conditions: Conditions
) -> View | None:
    """Simulate a view of an object among neighbours, on a support plane.

    Args:
        shape: The object.
        shapes: The meshes to draw neighbours from.
        rng: The random generator.
        conditions: The camera's settings.

    Returns:
        The view with its background, or None if too little of the object was visible in every attempt.
    """
    attempts = (_try_scene(shape, shapes, rng, conditions) for _ in range(MAX_ATTEMPT_COUNT))
    return next(filter(None, attempts), None)
