"""Analyses the scene around one object: its support plane, its mask bleed and its context points."""

from typing import NamedTuple

import numpy as np

from pc_completion.geometry.arrays import invert_mask, mark_below, select_rows, subsample_points
from pc_completion.geometry.planes import Plane, transform_plane
from pc_completion.geometry.points import (
    compute_diagonal,
    compute_principal_axes,
    compute_squared_distances,
)
from pc_completion.geometry.proximity import mark_contained_points
from pc_completion.geometry.transform import (
    SimilarityTransform,
    map_position_to_model,
    map_to_model,
    project_points,
    transform_to_local,
)
from pc_completion.geometry.vectors import (
    IDENTITY_MATRIX,
    ZERO,
    Vector,
    apply_transposed,
    create_vector_array,
    load_matrix,
    load_vector,
    scale_matrix,
    subtract_vectors,
)
from pc_completion.preprocessing.mask_bleed import (
    ObjectGrid,
    add_neighbour_bleed,
    compute_plane_band_mask,
    create_object_grid,
    find_plane_bleed,
)
from pc_completion.preprocessing.scene_points import CROP_RADIUS, crop_scene_points
from pc_completion.preprocessing.support import find_support_plane
from pc_completion.structures import ScenePoints
from pc_completion_plugins import jit

PLANE_POINT_COUNT = 2_000
OBJECT_SAMPLE_COUNT = 600
# The scene is read with a stride that leaves the equivalent of this many of the object's points, and this
# many in all.
MIN_STRIDED_OBJECT_COUNT, MIN_STRIDED_SCENE_COUNT = 2_500, 40_000


class Surroundings(NamedTuple):
    """The scene around an object.

    Attributes:
        support_plane: The plane that the object is observed above, in the input frame, or None.
        indicates_up: Whether that plane's normal is evidence of up.
        bleed_mask: (n,) True for the object's points that belong to the scene.
        context_points: (m, 3) float32 samples of the scene, without the object's points.
        context_frame: Between the input frame and that of `context_points`.
    """

    support_plane: Plane | None
    indicates_up: bool
    bleed_mask: np.ndarray
    context_points: np.ndarray
    context_frame: SimilarityTransform


@jit.compile_serial
def _sample_scene(
    scene: ScenePoints, frame: SimilarityTransform, grid: ObjectGrid, sensor: Vector
) -> tuple[np.ndarray, np.ndarray]:
    """Return, in the object's `frame`, samples of its context and all the points that vote on its bleed."""
    points, centre = scene.offsets, subtract_vectors(load_vector(frame.origin), scene.origin)
    stride = max(
        1, min(len(grid.point_voxels) // MIN_STRIDED_OBJECT_COUNT, len(points) // MIN_STRIDED_SCENE_COUNT)
    )
    context, near_points = crop_scene_points(
        points, stride, centre, frame.scale, grid.radius * frame.scale, subtract_vectors(sensor, scene.origin)
    )
    frame = SimilarityTransform(create_vector_array(centre), frame.axes, frame.scale)
    samples = map_to_model(frame, context)
    return (
        select_rows(samples, invert_mask(mark_contained_points(grid.voxels, samples))),
        map_to_model(frame, near_points),
    )


@jit.compile_serial
def _interleave_masks(is_first: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a mask with the elements of `first` where `is_first` is True, and of `second` elsewhere."""
    mask, first_count = np.empty(len(is_first), np.bool_), 0
    for i in range(len(mask)):
        mask[i] = first[first_count] if is_first[i] else second[i - first_count]
        first_count += is_first[i]
    return mask


@jit.compile_serial
def analyse_surroundings(
    points: np.ndarray, inlier_mask: np.ndarray, scene: ScenePoints, sensor: Vector, up: Vector
) -> Surroundings:
    """Analyse the scene around an object. All arguments are in the input frame, in metres.

    Args:
        points: (n, 3) float64 points of the object.
        inlier_mask: (n,) False for its outliers. The inliers must span a surface.
        scene: The measurements of the view, the object's included.
        sensor: Its position, which may be unknown.
        up: A unit vector, which may be unknown.

    Returns:
        The object's surroundings.
    """
    inliers = select_rows(points, inlier_mask)
    centre, axes, _ = compute_principal_axes(subsample_points(inliers, OBJECT_SAMPLE_COUNT))
    unscaled = transform_to_local(inliers, centre, axes)
    frame = SimilarityTransform(centre, axes, compute_diagonal(unscaled))
    local = project_points(unscaled, ZERO, scale_matrix(IDENTITY_MATRIX, 1 / frame.scale))
    grid = create_object_grid(local)
    context, near_points = _sample_scene(scene, frame, grid, sensor)
    is_local = mark_below(compute_squared_distances(context, ZERO), CROP_RADIUS**2)
    plane, indicates_up = find_support_plane(
        subsample_points(local, OBJECT_SAMPLE_COUNT),
        subsample_points(select_rows(context, is_local), PLANE_POINT_COUNT),
        map_position_to_model(frame, sensor),
        apply_transposed(load_matrix(axes), up),
    )
    inlier_bleed, outlier_bleed = (
        np.zeros(len(inliers), np.bool_),
        np.zeros(len(points) - len(inliers), np.bool_),
    )
    if plane is not None:
        inlier_bleed, near_points = find_plane_bleed(grid, local, near_points, plane)
        outliers = map_to_model(frame, select_rows(points, invert_mask(inlier_mask)))
        outlier_bleed, plane = compute_plane_band_mask(plane, outliers), transform_plane(plane, frame)
    add_neighbour_bleed(grid, near_points, inlier_bleed)
    return Surroundings(
        plane, indicates_up, _interleave_masks(inlier_mask, inlier_bleed, outlier_bleed), context, frame
    )
