"""The exact nearest neighbour (k = 1) in large clouds, with distant blocks pruned."""

import numpy as np
from numba import prange

from pc_completion_plugins import blocks, jit, simd
from pc_completion_plugins.simd import LANES

# In smaller clouds, sorting costs more than pruning saves.
MIN_QUERY_COUNT, MIN_SUPPORT_COUNT = 512, 2048
BLOCK_SIZE = 32


@jit.compile_serial
def search_cloud(query: np.ndarray, support: np.ndarray, neighbours: np.ndarray) -> None:
    """Find the nearest neighbours for one pair of clouds, on the calling thread, with one query per lane.

    Args:
        query: (Q, 3) contiguous float32, Q >= 1.
        support: (S, 3) contiguous float32, S >= 1.
        neighbours: (Q, 1) int32 output.
    """
    support_x, support_y, support_z, indices, low, high = blocks.partition_points(support, BLOCK_SIZE)
    query_x, query_y, query_z, query_indices, query_low, query_high = blocks.partition_points(query, LANES)
    aabb_distances, lane_indices = np.zeros(low.shape[1], np.float32), np.zeros(LANES, np.float32)
    for start in range(0, len(query), LANES):
        x, y, z = simd.load(query_x, start), simd.load(query_y, start), simd.load(query_z, start)
        query_aabb, min_aabb_distances = (
            blocks.broadcast_block_aabb(query_low, query_high, start // LANES),
            simd.splat(np.inf),
        )
        for i in range(0, len(aabb_distances), LANES):
            squared_distances = blocks.compute_squared_aabb_distance(
                query_aabb, blocks.load_block_aabbs(low, high, i)
            )
            simd.store(aabb_distances, i, squared_distances)
            min_aabb_distances = simd.minimum(min_aabb_distances, squared_distances)

        min_distances, min_indices = simd.splat(np.inf), simd.splat(0.0)
        searched_bound, search_bound = simd.splat(-1.0), simd.splat(simd.reduce_min(min_aabb_distances))
        # The first pass searches the closest blocks, whose result bounds the second pass.
        for _ in range(2):
            for i in range(0, len(aabb_distances), LANES):
                block_distances = simd.load(aabb_distances, i)
                bits = simd.compare_less_or_equal(block_distances, search_bound) & simd.compare_less(
                    searched_bound, block_distances
                )
                while bits:
                    block = min(i + simd.count_trailing_zeros(bits), len(indices) // BLOCK_SIZE - 1)
                    bits &= bits - 1
                    squared_distances = blocks.compute_squared_aabb_distance(
                        ((x, y, z), (x, y, z)), blocks.broadcast_block_aabb(low, high, block)
                    )
                    if not simd.compare_less_or_equal(squared_distances, min_distances):
                        continue
                    for point in range(BLOCK_SIZE * block, BLOCK_SIZE * (block + 1)):
                        squared_distances = simd.compute_squared_norm(
                            x - simd.load_splat(support_x, point),
                            y - simd.load_splat(support_y, point),
                            z - simd.load_splat(support_z, point),
                        )
                        index = simd.load_splat(indices, point)
                        tie_indices = simd.select_where_less(
                            min_distances, squared_distances, min_indices, simd.minimum(min_indices, index)
                        )
                        min_indices = simd.select_where_less(
                            squared_distances, min_distances, index, tie_indices
                        )
                        min_distances = simd.minimum(squared_distances, min_distances)
            searched_bound, search_bound = search_bound, simd.splat(simd.reduce_max(min_distances))
        simd.store(lane_indices, 0, min_indices)
        for lane in range(LANES):
            neighbours[int(query_indices[start + lane]), 0] = lane_indices[lane]


@jit.compile_parallel
def search_batch(query: np.ndarray, support: np.ndarray, neighbours: np.ndarray) -> None:
    """Write (B, Q, 1) int32 `neighbours` for float32 `query` (B, Q, 3) and `support` (B, S, 3)."""
    for cloud in prange(len(query)):
        search_cloud(query[cloud], support[cloud], neighbours[cloud])


@jit.compile_inline
def should_use_pruning(query_count: int, support_count: int, neighbour_count: int) -> bool:
    """Return whether pruning applies, and is faster than the exhaustive search, at these sizes."""
    return neighbour_count == 1 and query_count >= MIN_QUERY_COUNT and support_count >= MIN_SUPPORT_COUNT
