"""Merges an object's observed points with the predicted points that its scene allows."""

from typing import NamedTuple

import numpy as np

from pc_completion.geometry.arrays import (
    compute_tanh,
    concatenate_rows,
    copy_values,
    create_filled,
    find_indices,
    invert_mask,
    mark_below,
    put_values,
    select_rows,
    subsample_points,
    take_rows,
    take_values,
)
from pc_completion.geometry.free_space import compute_free_space_mask
from pc_completion.geometry.half_spaces import compute_signed_distances
from pc_completion.geometry.points import compute_diagonal, compute_nearest_distances
from pc_completion.geometry.proximity import create_voxel_set, mark_contained_points
from pc_completion.geometry.range_image import compute_clearances
from pc_completion.geometry.transform import SimilarityTransform, map_position_to_model, map_to_model
from pc_completion.geometry.vectors import Vector, is_known
from pc_completion.postprocessing.constraints import SceneConstraints, lift_points
from pc_completion_plugins import jit

MAX_OBSERVED_POINT_COUNT = 32_768
# The lengths below are in diagonals of the observed points. This one allows for depth noise.
FREE_SPACE_MARGIN = 0.01
# An outlier within this distance of the predicted shape is restored, such as a far leg below a seat.
MAX_RESTORE_DISTANCE = 0.15
# An inferred point is redundant in a voxel of this size that contains an observed point.
OBSERVED_VOXEL_SIZE = 0.008
# An inferred point up to this far under the support plane belongs to the base, and moves onto the plane.
MAX_LIFT_DISTANCE = 0.05
# The height at which it ends, so that rounding cannot leave it under the plane.
LIFT_HEIGHT = 1e-4


class ObservedPoints(NamedTuple):
    """The arrays of an `Observation`."""

    points: np.ndarray
    inlier_mask: np.ndarray
    bleed_mask: np.ndarray
    fused_points: np.ndarray


class MergedCloud(NamedTuple):
    """The observed points, followed by the inferred ones.

    Attributes:
        observed_points: (n, 3) float64 observed points in the input frame: this view's, then the fused ones.
        points: (N, 3) float32 points in the model frame.
        observed: (N,) bool, False for inferred points.
        confidence: (N,) float32 probabilities.
        ray_count: The number of points from this view.
        free_space_margin: FREE_SPACE_MARGIN in the model frame.
    """

    observed_points: np.ndarray
    points: np.ndarray
    observed: np.ndarray
    confidence: np.ndarray
    ray_count: int
    free_space_margin: float


@jit.compile_serial
def _split_prediction(
    prediction: np.ndarray, network_input: np.ndarray, diagonal: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (m, 3) points of a `prediction` (m, 3 or 4), and their confidence."""
    if prediction.shape[1] == 3:
        # Without a confidence channel, confidence decays with the distance to the input.
        confidence = compute_nearest_distances(prediction, network_input)
        for i in range(len(confidence)):
            confidence[i] = 0.3 + 0.7 * np.exp(np.float32(-confidence[i] / (0.1 * diagonal)))
        return prediction, confidence
    points, logits = np.empty((len(prediction), 3), np.float32), np.empty(len(prediction), np.float32)
    source, target = prediction.ravel(), points.ravel()
    for i in range(len(prediction)):
        target[3 * i], target[3 * i + 1], target[3 * i + 2] = (
            source[4 * i],
            source[4 * i + 1],
            source[4 * i + 2],
        )
        logits[i] = source[4 * i + 3]
    confidence = compute_tanh(logits, 0.5)
    for i in range(len(confidence)):
        confidence[i] = (np.float32(1) + confidence[i]) / np.float32(2)
    return points, confidence


@jit.compile_serial
def _restore_outliers(
    view: ObservedPoints, transform: SimilarityTransform, inferred: np.ndarray, max_distance: float
) -> np.ndarray:
    """Return the view's inliers, and its outliers within `max_distance` of `inferred` that are not bleed."""
    mask, is_candidate = view.inlier_mask.copy(), np.empty(len(view.points), np.bool_)
    for i in range(len(mask)):
        is_candidate[i] = not (mask[i] | view.bleed_mask[i])
    indices = find_indices(is_candidate)
    distances = compute_nearest_distances(map_to_model(transform, take_rows(view.points, indices)), inferred)
    put_values(mask, indices, mark_below(distances, max_distance))
    return select_rows(view.points, mask)


@jit.compile_serial
def _apply_constraints(
    constraints: SceneConstraints, inferred: np.ndarray, diagonal: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return `inferred` lifted onto the support, and a mask that is False deep under it or in free space."""
    distances = compute_signed_distances(inferred, constraints.support)
    inferred = lift_points(constraints.support, inferred, LIFT_HEIGHT * diagonal, 0.0)
    clearances = compute_clearances(constraints.range_image, constraints.transform, inferred)
    mask = np.empty(len(inferred), np.bool_)
    for i in range(len(mask)):
        mask[i] = (distances[i] > -MAX_LIFT_DISTANCE * diagonal) & (
            clearances[i] < FREE_SPACE_MARGIN * diagonal
        )
    return inferred, mask


@jit.compile_serial
def _exclude_points(mask: np.ndarray, is_excluded: np.ndarray) -> None:
    for i in range(len(mask)):
        mask[i] &= not is_excluded[i]


@jit.compile_serial
def prepend_observations(count: int, inferred_confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `observed` and the confidence of `count` observed points, followed by the inferred ones."""
    size = count + len(inferred_confidence)
    observed, confidence = np.zeros(size, np.bool_), create_filled(size, np.float32(1))
    copy_values(create_filled(count, True), observed)
    copy_values(inferred_confidence, confidence[count:])
    return observed, confidence


@jit.compile_serial
def merge_prediction(
    view: ObservedPoints,
    sensor: Vector,
    network_input: np.ndarray,
    prediction: np.ndarray,
    constraints: SceneConstraints,
) -> MergedCloud:
    """Merge a prediction, without its points that are redundant, under the support plane or in free space.

    Args:
        view: The object's points, in the input frame.
        sensor: Its position in that frame, which may be unknown.
        network_input: (k, 3) float32 points in the model frame.
        prediction: (m, 3) finite float32 points in the model frame, or (m, 4) with their confidence logits.
        constraints: The object's scene.

    Returns:
        The cloud. It has at most MAX_OBSERVED_POINT_COUNT points of this view, and as many fused ones.
    """
    transform, diagonal = constraints.transform, compute_diagonal(network_input)
    inferred, inferred_confidence = _split_prediction(prediction, network_input, diagonal)
    observed_points = _restore_outliers(view, transform, inferred, MAX_RESTORE_DISTANCE * diagonal)
    observed_points = subsample_points(observed_points, MAX_OBSERVED_POINT_COUNT)
    ray_count, margin = len(observed_points), FREE_SPACE_MARGIN * diagonal
    if len(view.fused_points):
        observed_points = concatenate_rows(
            observed_points, subsample_points(view.fused_points, MAX_OBSERVED_POINT_COUNT)
        )
    local = map_to_model(transform, observed_points)

    inferred, mask = _apply_constraints(constraints, inferred, diagonal)
    _exclude_points(
        mask, mark_contained_points(create_voxel_set(local, OBSERVED_VOXEL_SIZE, False), inferred)
    )
    indices = find_indices(mask)
    if is_known(sensor) and ray_count:
        # The object's rays are also tested individually, which is finer than the range image at depth edges.
        position = map_position_to_model(transform, sensor)
        is_free = compute_free_space_mask(take_rows(inferred, indices), local[:ray_count], position, margin)
        indices = take_values(indices, find_indices(invert_mask(is_free)))

    points = concatenate_rows(local, take_rows(inferred, indices))
    observed, confidence = prepend_observations(len(local), take_values(inferred_confidence, indices))
    return MergedCloud(observed_points, points, observed, confidence, ray_count, margin)
