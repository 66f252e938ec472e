"""Small subsamples of a cloud, on which the tracker makes all of its decisions."""

import math
from functools import cached_property

import numpy as np

from pc_completion.geometry.points import (
    compute_aabb,
    compute_nearest_distances,
    compute_principal_axes,
    compute_squared_norms,
)
from pc_completion.geometry.transform import transform_to_local
from pc_completion.preprocessing.outliers import compute_inlier_mask
from pc_completion.preprocessing.pipeline import MIN_POINT_COUNT
from pc_completion.preprocessing.validation import select_points

# In metres: the lower limit of a diagonal, so that a single point still has non-zero tolerances.
MIN_DIAGONAL = 0.01
# In RMS radii: a cloud with no point farther from its centroid has no outliers worth searching for.
MAX_COMPACT_RADIUS = 2.2
_AXES = np.eye(3)


def subtract_origin(points: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Return `points - origin` as float32, subtracting in float64 so that map coordinates stay accurate."""
    return transform_to_local(points, origin, _AXES)


def remove_outliers(points: np.ndarray, sensor: np.ndarray | None, up: np.ndarray | None) -> np.ndarray:
    """Return the inliers of (n, 3) float64 `points`, by the preprocessing's rule unless they are compact."""
    if len(points) < MIN_POINT_COUNT:
        return points
    squared_radii = compute_squared_norms(
        subtract_origin(points, np.ones(len(points)) @ points / len(points))
    )
    if squared_radii.max() <= MAX_COMPACT_RADIUS**2 * squared_radii.mean():
        return points
    return select_points(points, compute_inlier_mask(points, sensor, up))


class Samples:
    """A non-empty set of points, with its extent.

    Attributes:
        points: (n, 3) float64 coordinates in metres.
        aabb: (2, 3) lowest and highest corners of the axis-aligned bounding box.
        centre: (3,) centre of that box.
        diagonal: Its diagonal, at least MIN_DIAGONAL.
    """

    def __init__(self, points: np.ndarray) -> None:
        self.points = np.require(points, np.float64, ["C", "W"])
        self.aabb = compute_aabb(self.points)
        self.centre = (self.aabb[0] + self.aabb[1]) / 2
        self.diagonal = max(math.dist(*self.aabb.tolist()), MIN_DIAGONAL)

    @cached_property
    def local_points(self) -> np.ndarray:
        """(n, 3) float32 coordinates relative to `centre`."""
        return subtract_origin(self.points, self.centre)

    @cached_property
    def extents(self) -> np.ndarray:
        """(2,) width and length of a uniform rectangle with the two largest principal variances."""
        return np.maximum(math.sqrt(12) * compute_principal_axes(self.points)[2][1:], MIN_DIAGONAL)

    def compute_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the (k,) distances from the (k, 3) `points` to the nearest sample, in metres."""
        return compute_nearest_distances(subtract_origin(points, self.centre), self.local_points)
