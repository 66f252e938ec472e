"""Geometric estimates of the model frame's axes, from a cloud's local surface patches."""

from typing import NamedTuple

import numpy as np

from pc_completion.geometry.directions import sample_sphere_directions
from pc_completion.geometry.points import (
    compute_group_moments,
    compute_principal_axes,
    compute_skewness_signs,
    find_nearest_neighbours,
)
from pc_completion.geometry.transform import transform_to_local
from pc_completion.geometry.vectors import (
    Matrix,
    Vector,
    add_scaled,
    apply_transposed,
    compute_cross,
    compute_dot,
    compute_length,
    load_matrix,
    load_row,
    scale_to_unit,
    scale_vector,
    store_row,
)
from pc_completion_plugins import jit

POINT_COUNT = 512
PATCH_COUNT = 192
POINTS_PER_PATCH = 24
# The sine of the sensor's typical elevation.
TYPICAL_ELEVATION = 0.5
# The wall alignment score above which the object's yaw outweighs the sensor's azimuth.
AZIMUTH_WEIGHT = 0.06

_UPPER_HEMISPHERE = sample_sphere_directions(600)[:300].astype(np.float32)


class Patches(NamedTuple):
    """A cloud's first POINT_COUNT points, and the moments of the neighbourhoods of the first PATCH_COUNT."""

    points: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


@jit.compile_serial
def compute_patches(samples: np.ndarray) -> Patches:
    """Compute the patches of (n, 3) float32 `samples` in farthest-point order."""
    points = samples[:POINT_COUNT]
    neighbours = find_nearest_neighbours(points[:PATCH_COUNT], points, POINTS_PER_PATCH)
    means, covariances = compute_group_moments(points, neighbours)
    return Patches(points, means, covariances)


def estimate_view_direction(points: np.ndarray, up: np.ndarray | None) -> np.ndarray:
    """Estimate the direction to the sensor: a view is thinnest along it, and usually convex towards it.

    Args:
        points: (n, 3) points of one view.
        up: (3,) unit vector in the same frame, or None.

    Returns:
        (3,) unit vector.
    """
    mean, axes, deviations = compute_principal_axes(points)
    depth, minor, major = ((points - mean) @ axes / np.maximum(deviations, 1e-3 * deviations[2])).T
    convexity = -np.mean(depth * (minor * minor + major * major))
    elevation_prior = 0.0 if up is None else 2 * axes[:, 0] @ up
    return axes[:, 0] if convexity + elevation_prior >= 0 else -axes[:, 0]


def estimate_up_direction(patches: Patches, view: np.ndarray) -> np.ndarray:
    """Estimate up as the direction to which the most patch normals are parallel or perpendicular.

    Args:
        patches: The cloud's patches.
        view: (3,) unit vector to the sensor.

    Returns:
        (3,) unit vector, in the sensor's hemisphere.
    """
    variances, axes = np.linalg.eigh(patches.covariances)
    normals = axes[:, :, 0].astype(np.float32)
    planarity = ((variances[:, 1] - variances[:, 0]) / (variances[:, 2] + 1e-12)).astype(np.float32)
    planarity /= planarity.sum() + 1e-12

    squared_cosines = np.square(_UPPER_HEMISPHERE @ normals.T)
    votes = 1 / (1 + 40 * squared_cosines) + 1.1 / (1 + 20 * (1 - squared_cosines))
    prior = -0.4 * np.square(np.abs(_UPPER_HEMISPHERE @ view) - TYPICAL_ELEVATION)
    up = _UPPER_HEMISPHERE[np.argmax(votes @ planarity + prior)].astype(np.float64)
    for _ in range(3):
        alignment = np.square(normals @ up)
        weights = planarity * (1 / np.square(1 + 20 * (1 - alignment)) - 1 / np.square(1 + 40 * alignment))
        # The last term regularises the directions that the normals leave unconstrained.
        up = np.linalg.eigh((normals.T * weights) @ normals + 0.02 * np.outer(up, up))[1][:, 2]
    return up if up @ view >= 0 else -up


@jit.compile_serial
def _find_long_direction(points: np.ndarray, up: Vector) -> Vector:
    """Return the major axis of the footprint of `points`, towards its longer tail."""
    footprint = points.copy()
    for i in range(len(points)):
        store_row(footprint, i, add_scaled(load_row(points, i), -compute_dot(load_row(points, i), up), up))
    mean, axes, _ = compute_principal_axes(footprint)
    signs = compute_skewness_signs(transform_to_local(footprint, mean, axes))
    return scale_vector(load_matrix(axes)[2], signs[2])


@jit.compile_serial
def _estimate_yaw(covariances: np.ndarray, forward: Vector, left: Vector) -> float:
    """Return the angle from `forward` towards `left` at which the patches are most like walls."""
    # As complex numbers, directions that differ by 90 degrees have equal fourth powers.
    real = imaginary = total_variance = 0.0
    for patch in range(len(covariances)):
        covariance = load_matrix(covariances[patch])
        spread = apply_transposed(covariance, forward)
        along, across = compute_dot(spread, forward), compute_dot(apply_transposed(covariance, left), left)
        x, y, variance = along - across, 2 * compute_dot(spread, left), along + across
        real += (x * x - y * y) / (variance + 1e-12)
        imaginary += 2 * x * y / (variance + 1e-12)
        total_variance += variance
    real, imaginary = real / (total_variance + 1e-12), imaginary / (total_variance + 1e-12)
    azimuth_prior = AZIMUTH_WEIGHT * np.exp(-(real**2 + imaginary**2) / (3 * AZIMUTH_WEIGHT) ** 2)
    return np.arctan2(imaginary, real + azimuth_prior) / 4


@jit.compile_serial
def compute_upright_axes(patches: Patches, view: Vector, up: Vector) -> Matrix:
    """Compute axes with z up, and x normal to the walls and within 45 degrees of the sensor's azimuth.

    Args:
        patches: The cloud's patches.
        view: The unit vector to the sensor.
        up: A unit vector.

    Returns:
        The columns x, y, z. They are mirrored where that puts the sensor on the +y side, which halves
        the poses that a network must learn.
    """
    horizontal_view = add_scaled(view, -compute_dot(view, up), up)
    if compute_length(horizontal_view) < 0.05:
        horizontal_view = _find_long_direction(patches.points, up)
    forward = scale_to_unit(horizontal_view)
    left = compute_cross(up, forward)
    yaw = _estimate_yaw(patches.covariances, forward, left)
    x = add_scaled(scale_vector(forward, np.cos(yaw)), np.sin(yaw), left)
    y = compute_cross(up, x)
    return x, scale_vector(y, np.copysign(1.0, compute_dot(view, y) + 1e-4)), up
