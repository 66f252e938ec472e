"""Occupancy from a completed cloud alone: a node is inside if points surround it.

The test is a vote over 26 directions. Unlike a flood fill, it is insensitive to a hole in the surface.
"""

import numpy as np

from pc_completion.geometry.arrays import (
    count_true,
    create_filled,
    invert_mask,
    mark_below,
    select_rows,
    take_values,
)
from pc_completion.geometry.grids import (
    Shape,
    blur_field,
    compute_distance_field,
    compute_node_indices,
    create_field,
    create_node_coordinates,
    fill_border,
    splat_values,
)
from pc_completion.geometry.half_spaces import compute_signed_distances
from pc_completion.geometry.range_image import compute_clearances
from pc_completion.geometry.transform import create_transform, map_to_model
from pc_completion.geometry.vectors import IDENTITY_MATRIX, ONES, ZERO, scale_vector
from pc_completion.geometry.voxels import voxelise
from pc_completion.postprocessing.constraints import SceneConstraints, change_frame
from pc_completion_plugins import jit, simd

# In cells. A point blocks the rays that pass within this distance.
POINT_RADIUS = 1.4
# A network scatters few points where it is uncertain. A flat, fully sampled surface has a density of 0.3.
MIN_DENSITY = 0.15
SPARSE_POINT_RADIUS = 5.0
EROSION_STEP_COUNT = 3
EROSION_LEVEL = 0.1
# A node is inside with up to the first number of unblocked directions, and outside from the second.
ESCAPE_COUNT_RANGE = (4, 7)
MAX_CAVITY_ESCAPE_COUNT = 7
CAVITY_STEP_COUNT = 2
# Of the grid's nodes. Less free space than this in concave regions is depth noise.
MIN_CAVITY_FRACTION = 0.003
# The blurred exterior mask at POINT_RADIUS from a flat boundary, which is where the points are.
SURFACE_LEVEL = 0.1
LOGIT_SCALE = 1.5
COARSE_PADDING = 1
MIN_COARSE_LOGIT = -3.0

_AXIS_COUNT = 13


@jit.compile_serial
def _count_escapes(is_open: np.ndarray, is_exit: np.ndarray, shape: Shape) -> np.ndarray:
    """Count per node the directions in which open nodes lead to an exit. No border node may be open."""
    counts, size, strides = np.zeros(len(is_open), np.uint8), len(is_open), np.empty(_AXIS_COUNT, np.int64)
    for axis in range(_AXIS_COUNT):
        x, y, z = (axis + 14) // 9 - 1, (axis + 14) // 3 % 3 - 1, (axis + 14) % 3 - 1
        strides[axis] = (x * shape[1] + y) * shape[2] + z
    # One bit per line through a node. A forward and a backward sweep cover its two directions.
    escapes = np.empty(size, np.int32)
    for sign in (1, -1):
        for step in range(size):
            node = np.uint64(step if sign > 0 else size - 1 - step)
            bits = 2**_AXIS_COUNT - 1 if is_exit[node] else 0
            if is_open[node] and not is_exit[node]:
                for axis in range(_AXIS_COUNT):
                    bits |= escapes[node - np.uint64(sign * strides[axis])] & (1 << axis)
            escapes[node] = bits
            counts[node] += simd.count_bits(bits)
    return counts


@jit.compile_serial
def _mark_distant_nodes(points: np.ndarray, shape: Shape, radius: float) -> np.ndarray:
    return invert_mask(mark_below(compute_distance_field(points, shape, radius + 0.1).ravel(), radius))


@jit.compile_serial
def _estimate_exterior(
    is_open: np.ndarray, is_visible: np.ndarray, is_border: np.ndarray, shape: Shape
) -> np.ndarray:
    """Return a field that is 1 outside and 0 inside. `is_visible` marks free space far from any point."""
    counts = _count_escapes(is_open, is_border, shape)
    # Where the sensor saw into a cavity, the nodes within CAVITY_STEP_COUNT straight lines are part of it.
    is_concave, is_in_cavity = is_open.copy(), is_visible.copy()
    for i in range(len(counts)):
        is_concave[i] &= counts[i] <= MAX_CAVITY_ESCAPE_COUNT
        is_in_cavity[i] &= is_concave[i]
    has_cavity = count_true(is_in_cavity) >= MIN_CAVITY_FRACTION * len(counts)
    for _ in range(CAVITY_STEP_COUNT if has_cavity else 0):
        cavity_counts = _count_escapes(is_concave, is_in_cavity, shape)
        for i in range(len(counts)):
            is_in_cavity[i] = is_concave[i] & (cavity_counts[i] > 0)
    (inside_count, outside_count), exterior = ESCAPE_COUNT_RANGE, np.empty(len(counts), np.float32)
    for i in range(len(counts)):
        vote = (counts[i] - inside_count) / (outside_count - inside_count)
        exterior[i] = 1.0 if has_cavity and is_in_cavity[i] else min(max(vote, 0.0), 1.0)
    return exterior.reshape(shape)


@jit.compile_serial
def _convert_to_logits(exterior: np.ndarray, is_covered: np.ndarray) -> np.ndarray:
    # The exterior regains the extra radius of the sparse points, which completes a morphological closing.
    values = exterior.ravel()
    for _ in range(EROSION_STEP_COUNT):
        blurred = blur_field(exterior, 1).ravel()
        for i in range(len(values)):
            values[i] = np.float32(1) if is_covered[i] & (blurred[i] > EROSION_LEVEL) else values[i]
    logits = blur_field(exterior, 2)
    values = logits.ravel()
    for i in range(len(values)):
        fraction = min(max(values[i], 1e-3), 1 - 1e-3)
        values[i] = LOGIT_SCALE * np.log(
            np.float32((1 - fraction) / fraction * (SURFACE_LEVEL / (1 - SURFACE_LEVEL)))
        )
    return logits


@jit.compile_serial
def compute_enclosure_logits(samples: np.ndarray, shape: Shape, constraints: SceneConstraints) -> np.ndarray:
    """Estimate occupancy from a cloud of the complete surface.

    Args:
        samples: (N, 3) float32 surface points in grid coordinates.
        shape: Shape of the grid.
        constraints: The scene in grid coordinates. Free space keeps a mug's cavity open, and the support
            plane closes a shape that has no base.

    Returns:
        (X, Y, Z) float32 occupancy logits.
    """
    points, nodes = create_node_coordinates(shape, ZERO, 1.0), compute_node_indices(samples, shape)
    clearances = compute_clearances(constraints.range_image, constraints.transform, points)
    support_distances = compute_signed_distances(points, constraints.support)
    densities = take_values(splat_values(nodes, create_filled(len(nodes), 1.0), shape, 2).ravel(), nodes)
    is_clear = _mark_distant_nodes(samples, shape, POINT_RADIUS)
    is_far = _mark_distant_nodes(
        select_rows(samples, mark_below(densities, MIN_DENSITY)), shape, SPARSE_POINT_RADIUS
    )
    interior = create_field(shape, 1.0)
    fill_border(interior, 0.0)
    is_border = mark_below(interior.ravel(), 0.0)
    is_open, is_visible, is_covered = is_clear.copy(), is_clear.copy(), is_clear.copy()
    for i in range(len(points)):
        is_free, is_passable = clearances[i] > POINT_RADIUS / 2, is_clear[i] & (support_distances[i] >= 0)
        is_open[i] = is_passable & (is_far[i] | is_free) & ~is_border[i]
        is_visible[i], is_covered[i] = is_free & is_far[i], is_passable & ~is_open[i]
    return _convert_to_logits(_estimate_exterior(is_open, is_visible, is_border, shape), is_covered)


@jit.compile_serial
def compute_coarse_enclosure_logits(
    samples: np.ndarray, shape: Shape, constraints: SceneConstraints
) -> np.ndarray:
    """Run `compute_enclosure_logits` at every second node of a grid.

    Args:
        samples: (N, 3) float32 surface points in the coordinates of the fine grid.
        shape: Shape of the coarse grid.
        constraints: The scene in the coordinates of the fine grid.

    Returns:
        float32 logits of `shape`. Thin parts are unresolved, so they are at least MIN_COARSE_LOGIT.
    """
    padding = COARSE_PADDING
    transform = create_transform(scale_vector(ONES, -2.0 * padding), IDENTITY_MATRIX, 2.0)
    padded_logits = compute_enclosure_logits(
        voxelise(map_to_model(transform, samples), 1.0).means,
        (shape[0] + 2 * padding, shape[1] + 2 * padding, shape[2] + 2 * padding),
        change_frame(constraints, transform),
    )
    logits = create_field(shape, 0.0)
    for i in range(shape[0]):
        for j in range(shape[1]):
            for k in range(shape[2]):
                logits[i, j, k] = max(padded_logits[i + padding, j + padding, k + padding], MIN_COARSE_LOGIT)
    return logits
