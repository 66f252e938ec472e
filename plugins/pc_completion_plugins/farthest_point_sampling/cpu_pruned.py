"""Exact farthest point sampling for large clouds. A sample updates only the blocks that it can affect."""

import numpy as np
from numba import prange

from pc_completion_plugins import blocks, jit, simd
from pc_completion_plugins.farthest_point_sampling.reference import ORIGIN_SQUARED_RADIUS
from pc_completion_plugins.simd import LANES

# Below these sizes, sorting costs more than pruning saves. AVX-512 raises the break-even point.
MIN_POINT_COUNT, MIN_SAMPLE_COUNT = 4096 if LANES > 16 else 1024, 256
BLOCK_SIZE = 128


@jit.compile_inline
def _find_maximum(values: np.ndarray, indices: np.ndarray, start: int, stop: int) -> tuple[float, float]:
    """Return the maximum of `values[start:stop]`, and the lowest of `indices` at which it occurs."""
    maxima, lowest_indices = simd.splat(-np.inf), simd.splat(np.inf)
    for i in range(start, stop, LANES):
        maxima = simd.maximum(maxima, simd.load(values, i))
    max_value = simd.reduce_max(maxima)
    for i in range(start, stop, LANES):
        candidates = simd.minimum(lowest_indices, simd.load(indices, i))
        lowest_indices = simd.select_where_less(
            simd.load(values, i), simd.splat(max_value), lowest_indices, candidates
        )
    return max_value, simd.reduce_min(lowest_indices)


@jit.compile_serial
def sample_cloud(points: np.ndarray, skip_origin: bool, sample_indices: np.ndarray) -> None:
    """Write (sample_count,) int32 `sample_indices` for one (N, 3) float32 cloud."""
    x, y, z, indices, low, high = blocks.partition_points(points, BLOCK_SIZE)
    min_distances = np.zeros(len(x), np.float32)
    for i in range(len(x)):
        squared_norm = (x[i] * x[i] + y[i] * y[i]) + z[i] * z[i]
        min_distances[i] = -1 if skip_origin and squared_norm <= np.float32(ORIGIN_SQUARED_RADIUS) else np.inf
    block_maxima, block_argmax = np.zeros(low.shape[1], np.float32), np.zeros(low.shape[1], np.float32)
    for block in range(len(block_maxima)):
        block_maxima[block] = np.inf if block * BLOCK_SIZE < len(x) else -np.inf

    selected_index = 0
    for step in range(len(sample_indices)):
        sample_indices[step] = selected_index
        sample = (
            simd.splat(points[selected_index, 0]),
            simd.splat(points[selected_index, 1]),
            simd.splat(points[selected_index, 2]),
        )
        for first_block in range(0, len(block_maxima), LANES):
            aabb_distances = blocks.compute_squared_aabb_distance(
                (sample, sample), blocks.load_block_aabbs(low, high, first_block)
            )
            bits = simd.compare_less_or_equal(aabb_distances, simd.load(block_maxima, first_block))
            while bits:
                block = first_block + simd.count_trailing_zeros(bits)
                bits &= bits - 1
                start, stop = block * BLOCK_SIZE, (block + 1) * BLOCK_SIZE
                for i in range(start, stop, LANES):
                    distances = simd.compute_squared_norm(
                        simd.load(x, i) - sample[0], simd.load(y, i) - sample[1], simd.load(z, i) - sample[2]
                    )
                    simd.store(min_distances, i, simd.minimum(distances, simd.load(min_distances, i)))
                block_maxima[block], block_argmax[block] = _find_maximum(min_distances, indices, start, stop)
        selected_index = int(_find_maximum(block_maxima, block_argmax, 0, len(block_maxima))[1])


@jit.compile_parallel
def sample_batch(points: np.ndarray, skip_origin: bool, sample_indices: np.ndarray) -> None:
    """Write (B, sample_count) int32 `sample_indices` for (B, N, 3) float32 `points`."""
    for cloud in prange(len(points)):
        sample_cloud(points[cloud], skip_origin, sample_indices[cloud])


@jit.compile_inline
def should_use_pruning(point_count: int, sample_count: int) -> bool:
    """Return whether pruning is faster than the exhaustive implementation at these sizes."""
    return point_count >= MIN_POINT_COUNT and sample_count >= MIN_SAMPLE_COUNT
