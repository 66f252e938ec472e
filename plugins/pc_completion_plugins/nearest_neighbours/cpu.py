"""Exhaustive k nearest neighbours on the CPU: vectorised over points, parallel over queries."""

import math

import numpy as np
import torch
from numba import prange
from torch import Tensor

from pc_completion_plugins import jit, simd
from pc_completion_plugins.nearest_neighbours import cpu_pruned
from pc_completion_plugins.simd import LANES


@jit.compile_serial
def _split_coordinates(points: np.ndarray, multiple: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return x, y and z as separate arrays, padded to `multiple` with points at infinity."""
    padded_count = -(-len(points) // multiple) * multiple
    x, y, z = (
        np.zeros(padded_count, np.float32),
        np.zeros(padded_count, np.float32),
        np.zeros(padded_count, np.float32),
    )
    for i in range(len(points)):
        x[i], y[i], z[i] = points[i, 0], points[i, 1], points[i, 2]
    for i in range(len(points), padded_count):
        x[i] = np.inf
    return x, y, z


@jit.compile_serial
def _find_nearest(query: np.ndarray, support: np.ndarray, neighbours: np.ndarray) -> None:
    """Search for k = 1, with one query per lane so that no cross-lane reduction is needed."""
    x, y, z = _split_coordinates(query, LANES)
    coordinates = support.ravel()
    lane_indices = np.zeros(LANES, np.float32)
    for start in range(0, len(query), LANES):
        query_x, query_y, query_z = simd.load(x, start), simd.load(y, start), simd.load(z, start)
        min_distances, min_indices = simd.splat(np.inf), simd.splat(0.0)
        for i in range(len(support)):
            squared_distances = simd.compute_squared_norm(
                query_x - simd.load_splat(coordinates, 3 * i),
                query_y - simd.load_splat(coordinates, 3 * i + 1),
                query_z - simd.load_splat(coordinates, 3 * i + 2),
            )
            min_indices = simd.select_where_less(squared_distances, min_distances, simd.splat(i), min_indices)
            min_distances = simd.minimum(squared_distances, min_distances)
        simd.store(lane_indices, 0, min_indices)
        for lane in range(min(LANES, len(query) - start)):
            neighbours[start + lane, 0] = lane_indices[lane]


@jit.compile_inline
def _count_smaller(values: np.ndarray, length: int, start: int) -> object:
    """For every lane of the vector at `start`, count the smaller elements of `values[:length]`."""
    lane_values = simd.load(values, start)
    smaller_counts, one = simd.splat(0.0), simd.splat(1.0)
    for i in range(length):
        smaller_counts = simd.select_where_less(
            simd.load_splat(values, i), lane_values, smaller_counts + one, smaller_counts
        )
    return smaller_counts


@jit.compile_serial
def _find_k_nearest(query: np.ndarray, support: np.ndarray, neighbours: np.ndarray) -> None:
    """Search for k > 1.

    The support is split into interleaved groups. The k-th smallest group minimum bounds the k-th nearest
    distance, so only the few points within that bound are ranked.
    """
    neighbour_count = neighbours.shape[1]
    group_count = -(-2 * neighbour_count // LANES) * LANES
    x, y, z = _split_coordinates(support, group_count)
    squared_distances, minima = np.zeros(len(x), np.float32), np.zeros(group_count, np.float32)
    candidates, candidate_distances = np.zeros(len(x), np.int32), np.zeros(len(x), np.float32)
    ranks, rank_counts = np.zeros(len(x), np.float32), np.zeros(len(x), np.int32)
    for row in range(len(query)):
        query_x, query_y = simd.splat(query[row, 0]), simd.splat(query[row, 1])
        query_z = simd.splat(query[row, 2])
        for group in range(0, group_count, LANES):
            min_distances = simd.splat(np.inf)
            for start in range(group, len(x), group_count):
                values = simd.compute_squared_norm(
                    query_x - simd.load(x, start),
                    query_y - simd.load(y, start),
                    query_z - simd.load(z, start),
                )
                simd.store(squared_distances, start, values)
                min_distances = simd.minimum(values, min_distances)
            simd.store(minima, group, min_distances)

        bounds = simd.splat(0.0)
        for group in range(0, group_count, LANES):
            raised_bounds = simd.maximum(bounds, simd.load(minima, group))
            bounds = simd.select_where_less(
                _count_smaller(minima, group_count, group), simd.splat(neighbour_count), raised_bounds, bounds
            )
        bound = simd.reduce_max(bounds)

        candidate_count = tie_count = 0
        for start in range(0, len(support), LANES):
            bits = simd.compare_less_or_equal(simd.load(squared_distances, start), simd.splat(bound))
            while bits:
                i = start + simd.count_trailing_zeros(bits)
                bits &= bits - 1
                (
                    candidates[candidate_count],
                    candidate_distances[candidate_count],
                    rank_counts[candidate_count],
                ) = i, squared_distances[i], 0
                # Padding repeats one point many times, and only the first k ties can be selected.
                tie_count += squared_distances[i] == bound
                candidate_count += (i < len(support)) & (
                    (squared_distances[i] < bound) | (tie_count <= neighbour_count)
                )

        for start in range(0, candidate_count, LANES):
            simd.store(ranks, start, _count_smaller(candidate_distances, candidate_count, start))
        for i in range(candidate_count):
            rank = int(ranks[i])
            output_index = rank + rank_counts[rank]
            rank_counts[rank] += 1
            if output_index < neighbour_count:
                neighbours[row, output_index] = candidates[i]


@jit.compile_serial
def search_cloud(query: np.ndarray, support: np.ndarray, neighbours: np.ndarray) -> None:
    """Find the k nearest neighbours for one pair of clouds, on the calling thread.

    Args:
        query: (Q, 3) contiguous float32.
        support: (S, 3) contiguous float32, S >= k.
        neighbours: (Q, k) int32 output, initialised to zero.
    """
    if neighbours.shape[1] == 1:
        _find_nearest(query, support, neighbours)
    else:
        _find_k_nearest(query, support, neighbours)


@jit.compile_parallel
def _search_batch(query: np.ndarray, support: np.ndarray, chunk_count: int, neighbours: np.ndarray) -> None:
    query_count = query.shape[1]
    for task in prange(len(query) * chunk_count):
        cloud, chunk = divmod(np.int64(task), chunk_count)
        start, stop = query_count * chunk // chunk_count, query_count * (chunk + 1) // chunk_count
        search_cloud(query[cloud][start:stop], support[cloud], neighbours[cloud][start:stop])


def nearest_neighbours(query: Tensor, support: Tensor, neighbour_count: int) -> Tensor:
    neighbours = np.zeros((*query.shape[:2], neighbour_count), np.int32)
    if cpu_pruned.should_use_pruning(query.shape[1], support.shape[1], neighbour_count):
        cpu_pruned.search_batch(query.numpy(), support.numpy(), neighbours)
    else:
        # The minimum number of chunks per cloud that balances the threads.
        thread_count = torch.get_num_threads()
        _search_batch(
            query.numpy(), support.numpy(), thread_count // math.gcd(len(query), thread_count), neighbours
        )
    return torch.from_numpy(neighbours)
