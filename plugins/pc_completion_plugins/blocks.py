"""Spatial blocks of points with axis-aligned bounding boxes (AABBs), for pruning exact searches."""

from typing import Any

import numpy as np

from pc_completion_plugins import jit, simd
from pc_completion_plugins.simd import LANES

CELL_BITS = 4


@jit.compile_serial
def compute_morton_order(points: np.ndarray) -> np.ndarray:
    """Sort points along a Z-order curve with 2**CELL_BITS cells per axis.

    Args:
        points: (N, 3) float32, N >= 1.

    Returns:
        (N,) int32 permutation.
    """
    cells = np.zeros(len(points), np.int32)
    max_cell = np.float32(2**CELL_BITS - 1)
    for axis in range(3):
        low, high = points[0, axis], points[0, axis]
        for i in range(len(points)):
            low, high = min(low, points[i, axis]), max(high, points[i, axis])
        scale = (max_cell + 1) / (high - low)
        for i in range(len(points)):
            position = (points[i, axis] - low) * scale
            cell = np.int32(position if 0 <= position < max_cell else max_cell)
            for bit in range(CELL_BITS):
                cells[i] |= (cell >> bit & 1) << (3 * bit + axis)
    starts = np.zeros(8**CELL_BITS + 1, np.int32)
    for cell in cells:
        starts[cell + 1] += 1
    for slot in range(8**CELL_BITS):
        starts[slot + 1] += starts[slot]
    order = np.zeros(len(points), np.int32)
    for i in range(len(points)):
        order[starts[cells[i]]] = i
        starts[cells[i]] += 1
    return order


@jit.compile_serial
def partition_points(points: np.ndarray, block_size: int) -> tuple[np.ndarray, ...]:
    """Partition points into blocks that are consecutive in Morton order.

    Args:
        points: (N, 3) float32, N >= 1.
        block_size: Points per block. The last block is padded with copies of its last point.

    Returns:
        x, y, z and the original index, as float32 (block_count * block_size,) arrays, then the blocks' lower
        and upper AABB corners as (3, M). M is block_count rounded up to a multiple of LANES; the padding
        AABBs are empty, so their distance to any point is infinite.
    """
    order, block_count = compute_morton_order(points), -(-len(points) // block_size)
    columns = np.zeros((4, block_count * block_size), np.float32)
    low = np.zeros((3, -(-block_count // LANES) * LANES), np.float32)
    high = np.zeros(low.shape, np.float32)
    for axis in range(3):
        for block in range(low.shape[1]):
            low[axis, block], high[axis, block] = np.inf, -np.inf
    for block in range(block_count):
        for i in range(block * block_size, (block + 1) * block_size):
            point_index = order[min(i, len(order) - 1)]
            columns[3, i] = point_index
            for axis in range(3):
                value = columns[axis, i] = points[point_index, axis]
                low[axis, block], high[axis, block] = (
                    min(low[axis, block], value),
                    max(high[axis, block], value),
                )
    return columns[0], columns[1], columns[2], columns[3], low, high


@jit.compile_inline
def broadcast_block_aabb(low: np.ndarray, high: np.ndarray, block: int) -> tuple[Any, Any]:
    """Return the (lower, upper) corners of `block`, broadcast to all lanes."""
    return (
        (simd.splat(low[0, block]), simd.splat(low[1, block]), simd.splat(low[2, block])),
        (simd.splat(high[0, block]), simd.splat(high[1, block]), simd.splat(high[2, block])),
    )


@jit.compile_inline
def load_block_aabbs(low: np.ndarray, high: np.ndarray, first_block: int) -> tuple[Any, Any]:
    """Return the (lower, upper) corners of LANES blocks from `first_block`, one per lane."""
    return (
        (simd.load(low[0], first_block), simd.load(low[1], first_block), simd.load(low[2], first_block)),
        (simd.load(high[0], first_block), simd.load(high[1], first_block), simd.load(high[2], first_block)),
    )


@jit.compile_inline
def _compute_interval_distance(low: Any, high: Any, other_low: Any, other_high: Any) -> Any:
    return simd.maximum(simd.maximum(low - other_high, other_low - high), simd.splat(0.0))


@jit.compile_inline
def compute_squared_aabb_distance(aabb: tuple[Any, Any], other_aabb: tuple[Any, Any]) -> Any:
    """Return the squared distance between two AABBs in every lane.

    Rounding is monotonic, so this is a lower bound on the computed squared distance of any contained points.
    """
    (low, high), (other_low, other_high) = aabb, other_aabb
    return simd.compute_squared_norm(
        _compute_interval_distance(low[0], high[0], other_low[0], other_high[0]),
        _compute_interval_distance(low[1], high[1], other_low[1], other_high[1]),
        _compute_interval_distance(low[2], high[2], other_low[2], other_high[2]),
    )
