"""Where an object cannot be: under its support plane, or in space that the sensor saw to be empty."""

from typing import NamedTuple

import numpy as np

from pc_completion.geometry.arrays import copy_values, find_indices, mark_below, take_rows
from pc_completion.geometry.half_spaces import compute_signed_distances, transform_half_spaces
from pc_completion.geometry.planes import Plane, convert_to_half_spaces, transform_plane
from pc_completion.geometry.range_image import EMPTY_RANGE_IMAGE, RangeImage
from pc_completion.geometry.transform import (
    SimilarityTransform,
    compose_transforms,
    compute_relative_transform,
    create_transform,
)
from pc_completion.geometry.vectors import IDENTITY_MATRIX, ZERO, add_scaled, load_row, store_row
from pc_completion_plugins import jit

# An edge of the support plane that is farther from the model frame's origin is beyond any completed shape.
MAX_EDGE_DISTANCE = 3.0
# No position is under it.
NO_SUPPORT = np.array([[0, 0, 0, np.inf]], np.float32)


class SceneConstraints(NamedTuple):
    """One object's constraints. The functions below take and return coordinates in the model frame.

    Attributes:
        transform: Between the input frame and the model frame.
        range_image: The returns of the view.
        support: (K, 4) float32 rows (n, d) with unit n. The space under the support plane and within its
            extent is where n . p + d < 0 for all rows. The first row is the plane.
    """

    transform: SimilarityTransform
    range_image: RangeImage = EMPTY_RANGE_IMAGE
    support: np.ndarray = NO_SUPPORT


@jit.compile_serial
def compute_support_half_spaces(plane: Plane, transform: SimilarityTransform) -> np.ndarray:
    """Return `SceneConstraints.support` for a `plane` in the input frame, whose normal faces the object."""
    input_frame = create_transform(ZERO, IDENTITY_MATRIX, 1.0)
    rows = convert_to_half_spaces(transform_plane(plane, compute_relative_transform(transform, input_frame)))
    row_count = 1
    for row in range(1, len(rows)):
        copy_values(rows[row], rows[row_count])
        row_count += rows[row, 3] > -MAX_EDGE_DISTANCE
    return rows[:row_count]


@jit.compile_serial
def lift_points(support: np.ndarray, points: np.ndarray, min_height: float, slope: float) -> np.ndarray:
    """Move points along the support plane's normal, if they are too low and within its extent.

    Args:
        support: As in `SceneConstraints`.
        points: (N, 3) float32 coordinates.
        min_height: Height above the plane below which a point is moved.
        slope: Fraction of its depth below `min_height` that a point retains, to keep points distinct.

    Returns:
        (N, 3) float32 coordinates.
    """
    heights = compute_signed_distances(points, support[:1])
    result, indices = points.copy(), find_indices(mark_below(heights, min_height))
    distances = compute_signed_distances(take_rows(points, indices), support[1:])
    for i in range(len(indices)):
        step = (1 - slope) * (min_height - heights[indices[i]]) * (distances[i] < 0)
        store_row(result, indices[i], add_scaled(load_row(points, indices[i]), step, load_row(support, 0)))
    return result


@jit.compile_serial
def change_frame(constraints: SceneConstraints, transform: SimilarityTransform) -> SceneConstraints:
    """Return `constraints` in the frame that `transform` describes within the model frame."""
    support = transform_half_spaces(constraints.support, transform)
    return SceneConstraints(
        compose_transforms(constraints.transform, transform), constraints.range_image, support
    )
