"""Point-to-plane ICP, for one object or jointly for all objects of a view."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pc_completion.tracking.rigid import IDENTITY, RigidTransform, create_rigid_transform
from pc_completion.tracking.surface import Correspondences, Surface
from pc_completion_plugins import jit

MAX_ITERATION_COUNT = 12
MIN_CORRESPONDENCE_COUNT = 20
# The robust kernel's radius shrinks by this factor per iteration, down to twice the tolerance.
RADIUS_DECAY = 0.7
# In tolerances: a smaller step ends the iteration, and a smaller first step is not applied.
CONVERGENCE_STEP = 0.1
MIN_FIRST_STEP = 0.25
# A direction of motion with a smaller mean squared effect on the residuals is unobservable, such as a
# cylinder's rotation about its axis, and keeps its initial value.
MIN_EIGENVALUE = 0.015
# A significantly better fit gains this fraction of the points as inliers, or scales the residuals by this.
MIN_INLIER_GAIN = 0.4
MAX_RESIDUAL_RATIO = 0.55


class RegistrationPair(NamedTuple):
    """The (n, 3) float64 `points` of one object in a new view, and its stored `surface`."""

    points: np.ndarray
    surface: Surface


@jit.compile_serial
def _accumulate_products(
    points: np.ndarray, matches: Correspondences, pivot: np.ndarray, radius: float, sums: np.ndarray
) -> None:
    """Add the outer product of each inlier's (Jacobian, residual, arm, 1) to `sums`, with Tukey's weight."""
    row = np.ones(len(sums))
    for i in range(len(points)):
        if not matches.is_valid[i] or abs(matches.residuals[i]) >= radius:
            continue
        x, y, z = points[i, 0] - pivot[0], points[i, 1] - pivot[1], points[i, 2] - pivot[2]
        nx, ny, nz = matches.normals[i, 0], matches.normals[i, 1], matches.normals[i, 2]
        row[0], row[1], row[2] = y * nz - z * ny, z * nx - x * nz, x * ny - y * nx
        row[3], row[4], row[5] = nx, ny, nz
        row[6], row[7] = matches.residuals[i], np.sqrt(x * x + y * y + z * z)
        weight = (1 - (matches.residuals[i] / radius) ** 2) ** 2
        for a in range(len(row)):
            for b in range(len(row)):
                sums[a, b] += weight * row[a] * row[b]


def _solve_step(
    pairs: Sequence[RegistrationPair], sensor: np.ndarray | None, transform: RigidTransform, radius: float
) -> tuple[RigidTransform, float] | None:
    """Return one Gauss-Newton step from `transform` and its length in metres, or None without inliers."""
    clouds = [transform.apply(pair.points) for pair in pairs]
    pivot = np.einsum("ij->j", np.concatenate(clouds)) / sum(map(len, clouds))
    moved_sensor = None if sensor is None else transform.apply(sensor[None])[0]
    sums = np.zeros((9, 9))
    for points, pair in zip(clouds, pairs, strict=True):
        _accumulate_products(
            points, pair.surface.find_correspondences(points, moved_sensor), pivot, radius, sums
        )
    if sums[8, 8] < MIN_CORRESPONDENCE_COUNT or sums[7, 7] == 0:
        return None
    means = sums / sums[8, 8]
    # Scaling the rotation by the RMS radius gives all six parameters the unit of metres.
    scales = np.repeat([means[7, 7] ** -0.5, 1.0], 3)
    eigenvalues, eigenvectors = np.linalg.eigh(means[:6, :6] * scales * scales[:, None])
    inverse_eigenvalues = (eigenvalues > MIN_EIGENVALUE) / np.maximum(eigenvalues, MIN_EIGENVALUE)
    step = -eigenvectors @ (means[6, :6] * scales @ eigenvectors * inverse_eigenvalues)
    return create_rigid_transform(step[:3] * scales[0], step[3:], pivot), math.hypot(*step.tolist())


def register_points(
    pairs: Sequence[RegistrationPair],
    sensor: np.ndarray | None,
    search_radius: float,
    tolerance: float,
    initial: RigidTransform = IDENTITY,
) -> RigidTransform:
    """Find the one rigid transform that moves each pair's points onto its surface.

    Args:
        pairs: The points and surfaces, in one frame.
        sensor: (3,) position of the sensor that observed the points, or None.
        search_radius: The largest residual of a correspondence in the first iteration, in metres.
        tolerance: The expected residual of an inlier, in metres.
        initial: The first estimate.

    Returns:
        The transform. It is `initial` if that already fits, or if there are too few correspondences.
    """
    transform, radius = initial, search_radius
    for _ in range(MAX_ITERATION_COUNT):
        radius = max(radius, 2 * tolerance)
        if (solution := _solve_step(pairs, sensor, transform, radius)) is None:
            break
        step, step_length = solution
        if transform is initial and step_length < MIN_FIRST_STEP * tolerance:
            break
        transform, has_converged = step @ transform, step_length < CONVERGENCE_STEP * tolerance
        if has_converged and radius == 2 * tolerance:
            break
        radius *= 0 if has_converged else RADIUS_DECAY
    return transform


def is_better_fit(
    pair: RegistrationPair,
    sensor: np.ndarray | None,
    candidate: RigidTransform,
    reference: RigidTransform,
    tolerance: float,
) -> bool:
    """Decide whether one transform aligns a pair significantly better than another.

    ICP always finds a slightly better fit, by following the sensor's view-dependent bias or by sliding a
    partial view towards more overlap. Applying those fits would deform a static object.

    Args:
        pair: The points and the surface.
        sensor: (3,) position of the sensor that observed the points, or None.
        candidate: The transform to test.
        reference: The transform to keep otherwise.
        tolerance: The expected residual of an inlier, in metres.

    Returns:
        True if `candidate` has much smaller residuals, or many more inliers.
    """
    after, before = (
        pair.surface.find_correspondences(transform.apply(pair.points), sensor)
        for transform in (candidate, reference)
    )
    gain = after.compute_inlier_mask(tolerance).mean() - before.compute_inlier_mask(tolerance).mean()
    is_common = after.is_valid & before.is_valid
    if gain >= MIN_INLIER_GAIN or np.count_nonzero(is_common) < MIN_CORRESPONDENCE_COUNT:
        return bool(gain >= MIN_INLIER_GAIN)
    after_error, before_error = (
        np.abs(matches.residuals[is_common]).clip(max=2 * tolerance).mean() for matches in (after, before)
    )
    return bool(after_error < MAX_RESIDUAL_RATIO * before_error)
