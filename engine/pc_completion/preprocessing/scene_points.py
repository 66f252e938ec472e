"""Merges a view's background and objects into one cloud, and crops it around an object."""

from collections.abc import Sequence

import numpy as np

from pc_completion.errors import CompletionError
from pc_completion.geometry.arrays import (
    compute_subsample_indices,
    find_indices,
    find_ranked_value,
    subsample_points,
    take_rows,
    take_values,
)
from pc_completion.geometry.selection import convert_to_kernel_input
from pc_completion.geometry.transform import apply_affine
from pc_completion.geometry.vectors import (
    IDENTITY_MATRIX,
    ZERO,
    Vector,
    compute_length,
    convert_vector,
    is_known,
    load_row,
    load_vector,
    scale_vector,
    subtract_vectors,
)
from pc_completion.preprocessing.validation import compute_valid_mask
from pc_completion.structures import ScenePoints
from pc_completion_plugins import jit

MAX_SCENE_POINT_COUNT = 10_000_000
# In diagonals of the object: the radius of the ball around it, and of the sensor's cone at its range.
CROP_RADIUS = 1.75
CONE_RADIUS = 1.15
CONTEXT_POINT_COUNT = 10_000

ORIGIN_SAMPLE_COUNT = 15


@jit.compile_serial
def _hash_rows(rows: np.ndarray) -> np.ndarray:
    """Return a 32-bit hash of each float32 row, whose high bits are the well-mixed ones."""
    bits, hashes = rows.ravel().view(np.int32), np.empty(len(rows), np.int32)
    for i in range(len(rows)):
        mixed = np.uint32(
            bits[3 * i] * 0x9E3779B1 + bits[3 * i + 1] * 0x85EBCA6B + bits[3 * i + 2] * 0xC2B2AE35
        )
        hashes[i] = (mixed ^ (mixed >> np.uint32(15))) * np.uint32(0x2C1B3C6D)
    return hashes


@jit.compile_serial
def _remove_repeated_rows(rows: np.ndarray, start: int, is_valid: np.ndarray) -> int:
    """Keep those of `rows[start:]` that are valid and differ from all of `rows[:start]`. Return the count."""
    slot_bits = 10
    while 1 << slot_bits < 2 * start:
        slot_bits += 1
    # A bit filter with 8 bits per slot spares most points the table's cache misses.
    table, bit_filter = np.zeros(1 << slot_bits, np.int32), np.zeros(1 << slot_bits, np.uint8)
    hashes, shift, end = _hash_rows(rows), np.uint32(32 - slot_bits - 3), np.uint32(start)
    for i in range(len(rows)):
        bit = np.uint32(hashes[i]) >> shift
        home, flag = np.uint32(bit >> np.uint32(3)), np.uint8(1 << (bit & 7))
        slot, is_new = home, True
        if i < start or bit_filter[home] & flag:
            while table[slot] and is_new:
                other = np.uint32(table[slot] - 1)
                is_new = hashes[other] != hashes[i] or load_row(rows, other) != load_row(rows, i)
                slot = np.uint32((slot + 1) & (len(table) - 1))
        if i >= start:
            rows[end, 0], rows[end, 1], rows[end, 2] = rows[i, 0], rows[i, 1], rows[i, 2]
            end = np.uint32(end + (is_new & is_valid[i - start]))
        elif is_new:
            table[slot] = i + 1
            bit_filter[home] |= flag
    return int(end)


@jit.compile_serial
def _merge_points(known: np.ndarray, background: np.ndarray, is_valid: np.ndarray) -> ScenePoints:
    # The median is near the objects, wherever their outliers are. As a float32, it gives a point the same
    # offset in either precision.
    samples, median = subsample_points(known, ORIGIN_SAMPLE_COUNT), np.zeros(3, np.float32)
    for axis in range(3 if len(samples) else 0):
        median[axis] = find_ranked_value(samples[:, axis].copy(), len(samples) // 2)
    origin, offsets = load_vector(median), np.empty((len(known) + len(background), 3), np.float32)
    apply_affine(known, origin, IDENTITY_MATRIX, ZERO, offsets)
    apply_affine(background, origin, IDENTITY_MATRIX, ZERO, offsets[len(known) :])
    return ScenePoints(origin, offsets[: _remove_repeated_rows(offsets, len(known), is_valid)])


def merge_scene_points(background: np.ndarray, objects: Sequence[np.ndarray]) -> ScenePoints:
    """Collect every valid measurement of a view, once.

    Args:
        background: (n, 3) points. They may be invalid, and may repeat the objects' points.
        objects: The valid (k, 3) float64 points of each object.

    Returns:
        The objects' points, then the remaining background. The objects are sorted by size,
        so that their order in the call does not affect later subsampling.
    """
    if len(background) > MAX_SCENE_POINT_COUNT:
        raise CompletionError(
            f"scene has {len(background):,} points, and the limit is {MAX_SCENE_POINT_COUNT:,}: downsample it"
        )
    background = convert_to_kernel_input(background)
    known = np.concatenate([np.empty((0, 3)), *sorted(objects, key=len)])
    return _merge_points(known, background, compute_valid_mask(background))


@jit.compile_serial
def crop_scene_points(
    points: np.ndarray, stride: int, centre: Vector, diagonal: float, near_radius: float, sensor: Vector
) -> tuple[np.ndarray, np.ndarray]:
    """Select the scene points around an object.

    Args:
        points: (n, 3) float32 scene points.
        stride: One point of every `stride` is considered.
        centre: The object's centre.
        diagonal: The object's diagonal, in metres.
        near_radius: The radius of the second selection, in metres.
        sensor: The sensor's position, which may be unknown.

    Returns:
        Up to CONTEXT_POINT_COUNT of the points within CROP_RADIUS or in the sensor's cone through the object,
        and all those within `near_radius` of `centre`.
    """
    if stride > 1:
        indices = np.empty(len(points) // stride, np.int32)
        for block in range(len(indices)):
            # The offset within each block varies, so that the stride does not alias with an image's rows.
            indices[block] = block * stride + ((block * 40503 & 0xFFFF) * stride >> 16)
        points = take_rows(points, indices)
    offset = subtract_vectors(centre, sensor) if is_known(sensor) else ZERO
    sensor_range = compute_length(offset)
    # Arithmetic in float32 lets the compiler vectorise. The cone's radius is linear along its axis.
    a, b, c = convert_vector(scale_vector(offset, 1 / max(sensor_range, 1e-30)), np.float32)
    centre_x, centre_y, centre_z = convert_vector(centre, np.float32)
    radius, slope = (
        np.float32(CONE_RADIUS * diagonal * (sensor_range > 0)),
        np.float32(1 / max(sensor_range, 1e-30)),
    )
    context_limit, near_limit = np.float32((CROP_RADIUS * diagonal) ** 2), np.float32(near_radius**2)
    values, is_context, is_near = (
        points.ravel(),
        np.empty(len(points), np.bool_),
        np.empty(len(points), np.bool_),
    )
    for i in range(len(points)):
        x, y, z = values[3 * i] - centre_x, values[3 * i + 1] - centre_y, values[3 * i + 2] - centre_z
        squared_distance, along = x * x + y * y + z * z, x * a + y * b + z * c
        limit = radius + radius * slope * along
        in_cone = (limit > 0) & (squared_distance - along * along < limit * limit)
        is_context[i], is_near[i] = (
            (squared_distance < context_limit) | in_cone,
            squared_distance < near_limit,
        )
    context_indices = find_indices(is_context)
    context_indices = take_values(
        context_indices, compute_subsample_indices(len(context_indices), CONTEXT_POINT_COUNT)
    )
    return take_rows(points, context_indices), take_rows(points, find_indices(is_near))
