"""Oriented bounding boxes that are stable under sensor noise."""

import itertools
from typing import NamedTuple

import numpy as np

from pc_completion.geometry.arrays import find_indices, find_ranked_value, take_rows, take_values
from pc_completion.geometry.points import compute_bounds
from pc_completion.geometry.transform import (
    SimilarityTransform,
    map_position_to_caller,
    project_points,
)
from pc_completion.geometry.vectors import (
    IDENTITY_MATRIX,
    ZERO,
    Matrix,
    Vector,
    add_scaled,
    apply_matrix,
    apply_transposed,
    compute_basis,
    compute_cross,
    compute_dot,
    compute_length,
    compute_midpoint,
    create_matrix_array,
    create_vector_array,
    find_smallest_axis,
    is_known,
    load_matrix,
    load_row,
    load_vector,
    multiply_matrices,
    scale_matrix,
    scale_to_unit,
    scale_vector,
    store_row,
    subtract_vectors,
    transpose_matrix,
)
from pc_completion.postprocessing.outliers import SurfaceSupport
from pc_completion_plugins import jit, simd
from pc_completion_plugins.simd import LANES

# The relative size that a box may gain to align with the reference axes. It decides for round shapes.
ALIGNMENT_PENALTY = 0.08
# Horizontal sides that differ by less than this fraction are made equal, so that noise cannot swap them.
SQUARE_TOLERANCE = 0.05
HISTOGRAM_BIN_COUNT = 2048
MAX_REFINEMENT_COUNT = 5
_ANGLE_COUNT = 32
# The 24 rotations that map a box to itself.
_SYMMETRIES = np.array(
    [
        matrix
        for order in itertools.permutations(range(3))
        for signs in itertools.product((1, -1), repeat=3)
        if np.linalg.det(matrix := np.eye(3)[:, order] * signs) > 0
    ],
    order="C",
)
# Objects often face the sensor squarely. An oblique direction decides between their equivalent axes.
_TIE_BREAKER = ((1.0, 0.31, -0.17), (-0.31, 1.0, 0.23), (0.17, -0.23, 1.0))


class Box(NamedTuple):
    """An oriented bounding box in the input frame.

    Attributes:
        centre: (3,) position in metres.
        size: (3,) extent along each of the box's axes, in metres.
        rotation: (3, 3) rotation matrix whose columns are the box's x, y and z axes.
    """

    centre: np.ndarray
    size: np.ndarray
    rotation: np.ndarray


@jit.compile_serial
def _measure_widths(points: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Measure the xy projection of `points` along each of `angles`, one per SIMD lane."""
    coordinates, columns = points.ravel(), np.zeros((3, len(angles)), np.float32)
    cosines, sines, widths = columns[0], columns[1], columns[2]
    for i in range(len(angles)):
        cosines[i], sines[i] = np.cos(angles[i]), np.sin(angles[i])
    for start in range(0, len(widths), LANES):
        cosine, sine = simd.load(cosines, start), simd.load(sines, start)
        low, high = simd.splat(np.inf), simd.splat(-np.inf)
        for offset in range(0, len(coordinates), 3):
            value = cosine * simd.load_splat(coordinates, offset) + sine * simd.load_splat(
                coordinates, offset + 1
            )
            low, high = simd.minimum(low, value), simd.maximum(high, value)
        simd.store(widths, start, high - low)
    return widths


@jit.compile_serial
def _fit_yaw(points: np.ndarray, z: Vector, reference: Matrix) -> tuple[float, Matrix]:
    """Return the penalised volume and the axes of the smallest box whose z axis is `z`."""
    x = reference[find_smallest_axis(apply_transposed(reference, z))]
    x = scale_to_unit(add_scaled(x, -compute_dot(x, z), z))
    y = compute_cross(z, x)
    local, angles = project_points(points, ZERO, (x, y, z)), np.zeros(2 * _ANGLE_COUNT, np.float32)
    yaw = min_area = margin = 0.0
    for span in (np.pi / 2, np.pi / _ANGLE_COUNT):
        for i in range(_ANGLE_COUNT):
            angles[i] = yaw + (i / _ANGLE_COUNT - 0.5) * span
            angles[_ANGLE_COUNT + i] = angles[i] + np.pi / 2
        widths, min_area = _measure_widths(local, angles), np.inf
        # With the margin, the other two sides of a planar cloud still count.
        margin = 1e-3 * find_ranked_value(widths, len(widths) - 1)
        for i in range(_ANGLE_COUNT):
            area = (widths[i] + margin) * (widths[_ANGLE_COUNT + i] + margin)
            area *= 1 + ALIGNMENT_PENALTY * abs(np.sin(2 * angles[i]))
            if area < min_area:
                yaw, min_area = angles[i], area
    x, (low, high) = add_scaled(scale_vector(x, np.cos(yaw)), np.sin(yaw), y), compute_bounds(local)
    return min_area * (high[2] - low[2] + margin), (x, compute_cross(z, x), z)


@jit.compile_serial
def _fit_rotation(points: np.ndarray, axes: Matrix, reference: Matrix) -> tuple[float, Matrix]:
    """Refine `axes` by coordinate descent, and return the penalised volume with them."""
    volume = np.inf
    for _ in range(MAX_REFINEMENT_COUNT):
        previous_volume, previous_axes, volume = volume, axes, np.inf
        for z in previous_axes:
            fit = _fit_yaw(points, z, reference)
            if fit[0] < volume:
                volume, axes = fit
        if volume > 0.998 * previous_volume:
            break
    return volume, axes


@jit.compile_serial
def _compute_trimmed_bounds(points: np.ndarray, weights: np.ndarray) -> tuple[Vector, Vector]:
    """Return the bounds of `points`, with each side moved inwards past a total weight below 1."""
    corners, bounds = np.empty((2, 3)), compute_bounds(points)
    store_row(corners, 0, bounds[0])
    store_row(corners, 1, bounds[1])
    for axis in range(3):
        low, scale = (
            corners[0, axis],
            (HISTOGRAM_BIN_COUNT - 1) / (corners[1, axis] - corners[0, axis] + 1e-30),
        )
        histogram = np.zeros(HISTOGRAM_BIN_COUNT, np.float32)
        for index in range(len(points)):
            histogram[np.uint32((points[index, axis] - low) * scale)] += weights[index]
        first, last, first_total, last_total = 0, HISTOGRAM_BIN_COUNT - 1, 0.0, 0.0
        while first < last and first_total + histogram[first] < 1:
            first_total += histogram[first]
            first += 1
        while last > first and last_total + histogram[last] < 1:
            last_total += histogram[last]
            last -= 1
        corners[0, axis], corners[1, axis] = (
            low + first / scale,
            min(low + (last + 1) / scale, corners[1, axis]),
        )
    return load_row(corners, 0), load_row(corners, 1)


@jit.compile_serial
def _create_reference(direction: Vector, up: Vector) -> Matrix:
    """Create axes that move with the `direction` to the sensor, or else with the input frame."""
    if not compute_length(direction) > 0:
        return compute_basis(up) if is_known(up) else IDENTITY_MATRIX
    y = compute_cross(up, scale_to_unit(direction))
    if not compute_length(y) >= 0.1:
        return compute_basis(up if is_known(up) else direction)
    y = scale_to_unit(y)
    return compute_cross(y, up), y, up


@jit.compile_serial
def _equalise_similar_sides(size: Vector, side_count: int) -> Vector:
    """Raise each of the first `side_count` sides to the next longer one, if that is within the tolerance."""
    sides = create_vector_array(size)
    for rank in range(side_count - 2, -1, -1):
        larger = find_ranked_value(sides[:side_count], rank + 1)
        smaller = find_ranked_value(sides[:side_count], rank)
        for axis in range(side_count):
            if sides[axis] == smaller and smaller > (1 - SQUARE_TOLERANCE) * larger:
                sides[axis] = larger
    return load_vector(sides)


@jit.compile_serial
def _select_symmetry(
    size: Vector, axes: Matrix, reference: Matrix, is_upright: bool, sorted_count: int
) -> tuple[Vector, Matrix]:
    """Of the equivalent axes whose first `sorted_count` sides descend, select those nearest `reference`."""
    best, best_score = (size, axes), -np.inf
    for index in range(len(_SYMMETRIES)):
        symmetry = (
            load_row(_SYMMETRIES[index], 0),
            load_row(_SYMMETRIES[index], 1),
            load_row(_SYMMETRIES[index], 2),
        )
        x, y, z = apply_matrix(symmetry, size)
        if (
            (is_upright and symmetry[2][2] != 1)
            or (sorted_count > 1 and abs(x) < abs(y))
            or (sorted_count > 2 and abs(y) < abs(z))
        ):
            continue
        candidate, score = multiply_matrices(axes, transpose_matrix(symmetry)), 0.0
        for axis in range(3):
            score += compute_dot(candidate[axis], reference[axis])
        if score > best_score:
            best, best_score = ((abs(x), abs(y), abs(z)), candidate), score
    return best


@jit.compile_serial
def fit_oriented_box(
    points: np.ndarray,
    support: SurfaceSupport,
    transform: SimilarityTransform,
    sensor: Vector,
    up: Vector,
    reference: Matrix,
) -> Box:
    """Fit a tight oriented bounding box. Outliers, and tails with a total weight below 1, may lie outside it.

    Args:
        points: (N, 3) float32 coordinates in the normalised frame of `transform`.
        support: Their evidence, with at least one supported point.
        transform: Between the input frame and that of `points`.
        sensor: Its position in the input frame, which may be unknown.
        up: A unit vector that becomes the box's z axis, or an unknown one.
        reference: A rotation. Of similarly tight boxes, the one nearest to it is returned. If it is unknown,
            x is at least as long as y, and without `up`, y at least as long as z.

    Returns:
        The box, in the input frame.
    """
    mean, frame_axes = load_vector(support.mean), load_matrix(transform.axes)
    origin, to_input = map_position_to_caller(transform, mean), scale_matrix(frame_axes, transform.scale)
    sorted_count = 0 if is_known(reference[0]) else 2 if is_known(up) else 3
    if sorted_count:
        reference = _create_reference(subtract_vectors(sensor, origin), up)
    samples = project_points(support.dense_samples, mean, transpose_matrix(to_input))
    if is_known(up):
        axes = _fit_yaw(samples, up, reference)[1]
    else:
        first = _fit_rotation(samples, reference, reference)
        second = _fit_rotation(samples, multiply_matrices(frame_axes, load_matrix(support.axes)), reference)
        axes = second[1] if second[0] < first[0] else first[1]

    indices = find_indices(support.is_supported)
    local = project_points(
        take_rows(points, indices), mean, multiply_matrices(transpose_matrix(to_input), axes)
    )
    low, high = _compute_trimmed_bounds(local, take_values(support.weights, indices))
    centre = add_scaled(origin, 1.0, apply_matrix(axes, compute_midpoint(low, high)))
    size = _equalise_similar_sides(subtract_vectors(high, low), sorted_count)
    if sorted_count:
        reference = multiply_matrices(reference, _TIE_BREAKER)
    size, axes = _select_symmetry(size, axes, reference, is_known(up), sorted_count)
    return Box(create_vector_array(centre), create_vector_array(size), create_matrix_array(axes))
