"""A coarse surface with normals: the target of registration and of the overlap tests."""

from typing import NamedTuple

import numpy as np

from pc_completion.geometry.least_variance import compute_adjugate, run_power_iteration
from pc_completion.geometry.points import (
    compute_group_moments,
    compute_squared_norms,
    find_nearest_neighbours,
)
from pc_completion.geometry.vectors import ZERO, Vector, compute_length, convert_to_vector
from pc_completion.geometry.voxels import voxelise
from pc_completion.tracking.samples import Samples, subtract_origin
from pc_completion_plugins import jit

# In diagonals of the points.
VOXEL_SIZE = 0.03
NORMAL_NEIGHBOUR_COUNT = 9
POWER_ITERATION_COUNT = 5
# In sample spacings. A point that is farther from its nearest sample, along the surface, is past the border.
MAX_TANGENTIAL_DISTANCE = 1.0
# The cosine between a normal and the direction to the sensor, below which the surface is a back face.
MIN_FACING_COSINE = -0.3


@jit.compile_serial
def _compute_normals(covariances: np.ndarray, view_directions: np.ndarray) -> np.ndarray:
    """Return each covariance's least-variance axis, on the side of its view direction."""
    normals = np.zeros((len(covariances), 3))
    for i in range(len(covariances)):
        c = covariances[i]
        adjugate = compute_adjugate((c[0, 0], c[0, 1], c[0, 2], c[1, 1], c[1, 2], c[2, 2]))
        # The coordinate axis with the largest diagonal entry is not perpendicular to the result.
        xx, yy, zz = adjugate[0], adjugate[3], adjugate[5]
        start = (1.0, 0.0, 0.0) if xx >= max(yy, zz) else (0.0, 1.0, 0.0) if yy >= zz else (0.0, 0.0, 1.0)
        x, y, z = run_power_iteration(adjugate, start, POWER_ITERATION_COUNT)
        sign = (
            -1 if x * view_directions[i, 0] + y * view_directions[i, 1] + z * view_directions[i, 2] < 0 else 1
        )
        normals[i, 0], normals[i, 1], normals[i, 2] = sign * x, sign * y, sign * z
    return normals


@jit.compile_serial
def _project_points(
    queries: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    is_oriented: np.ndarray,
    sensor_direction: Vector,
    max_tangential_distance: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of `Correspondences`."""
    indices = find_nearest_neighbours(queries, points, 1).ravel()
    matched_normals, residuals = np.empty((len(queries), 3)), np.zeros(len(queries))
    is_valid = np.zeros(len(queries), np.bool_)
    min_facing = MIN_FACING_COSINE * compute_length(sensor_direction)
    for i in range(len(queries)):
        j, squared_distance, facing = indices[i], 0.0, 0.0
        for axis in range(3):
            offset = queries[i, axis] - points[j, axis]
            matched_normals[i, axis] = normals[j, axis]
            residuals[i] += offset * normals[j, axis]
            squared_distance += offset * offset
            facing += normals[j, axis] * sensor_direction[axis]
        is_within_border = squared_distance - residuals[i] ** 2 < max_tangential_distance**2
        is_valid[i] = is_within_border and (facing >= min_facing or not is_oriented[j])
    return matched_normals, residuals, is_valid


class Correspondences(NamedTuple):
    """The projections of n points onto a surface.

    Attributes:
        normals: (n, 3) unit normal at the nearest sample.
        residuals: (n,) signed distance along that normal, in metres.
        is_valid: (n,) False past the surface's border, and on a face that points away from the sensor.
    """

    normals: np.ndarray
    residuals: np.ndarray
    is_valid: np.ndarray

    def compute_inlier_mask(self, tolerance: float) -> np.ndarray:
        """Return the (n,) mask of the points within `tolerance` metres of the surface."""
        return self.is_valid & (np.abs(self.residuals) < tolerance)


class Surface(Samples):
    """The voxel centroids of observed points, with normals.

    Args:
        points: (n, 3) float64 points, n >= 1.
        view_directions: (n, 3) unit vectors to the sensor that observed each point, or zeros if unknown.

    Attributes:
        spacing: The typical distance between samples, in metres.
        normals: (m, 3) unit normals, on the side that was observed. Zero where the neighbours are collinear.
    """

    def __init__(self, points: np.ndarray, view_directions: np.ndarray) -> None:
        source = Samples(points)
        voxel_size = VOXEL_SIZE * source.diagonal
        voxels = voxelise(source.local_points, voxel_size)
        super().__init__(voxels.means + source.centre)
        neighbours = find_nearest_neighbours(self.local_points, self.local_points, NORMAL_NEIGHBOUR_COUNT)
        offsets = self.local_points - self.local_points[neighbours[:, min(2, neighbours.shape[1] - 1)]]
        self.spacing = max(voxel_size, float(np.sqrt(np.median(compute_squared_norms(offsets)))))
        directions = np.empty((len(self.points), 3), np.float32)
        directions[voxels.of_point] = view_directions
        self.normals = _compute_normals(compute_group_moments(self.local_points, neighbours)[1], directions)
        self._is_oriented = compute_squared_norms(directions) > 0
        self._latest_query: tuple[np.ndarray, list[float] | None, Correspondences] | None = None

    def find_correspondences(self, points: np.ndarray, sensor: np.ndarray | None) -> Correspondences:
        """Project points onto the surface.

        Args:
            points: (n, 3) float64 points in the surface's frame.
            sensor: (3,) position of the sensor that observed `points`, or None.

        Returns:
            One correspondence per point.
        """
        # Association, comparison and the first step of registration all project the same samples.
        position = None if sensor is None else sensor.tolist()
        if self._latest_query and self._latest_query[0] is points and self._latest_query[1] == position:
            return self._latest_query[2]
        direction = ZERO if sensor is None else convert_to_vector(sensor - self.centre)
        queries, radius = subtract_origin(points, self.centre), MAX_TANGENTIAL_DISTANCE * self.spacing
        matches = Correspondences(
            *_project_points(queries, self.local_points, self.normals, self._is_oriented, direction, radius)
        )
        self._latest_query = points, position, matches
        return matches
