"""Vector attention on the CPU. A thread runs both MLPs on a tile of edges while it is in cache."""

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn.functional import pad

from pc_completion_plugins import jit, simd
from pc_completion_plugins.linear import allocate_aligned_zeros, apply_linear, pack_layer
from pc_completion_plugins.simd import LANES

EDGES_PER_TILE = 48


@jit.compile_inline
def _compute_weighted_sum(
    weights: np.ndarray,
    stride: int,
    values: np.ndarray,
    channel_count: int,
    neighbour_count: int,
    softmax: bool,
) -> object:
    """Sum one vector of channels over the `neighbour_count` edges of one query."""
    weight_sum, weighted_sum, max_logit = simd.splat(0.0), simd.splat(0.0), simd.load(weights, 0)
    for edge in range(1, neighbour_count):
        max_logit = simd.maximum(max_logit, simd.load(weights, edge * stride))
    for edge in range(neighbour_count):
        weight = simd.load(weights, edge * stride)
        if softmax:
            weight = simd.exp(weight - max_logit)
        weight_sum = weight_sum + weight
        weighted_sum = simd.multiply_add(weight, simd.load(values, edge * channel_count), weighted_sum)
    return weighted_sum / weight_sum if softmax else weighted_sum


@jit.compile_serial
def process_rows(
    first: int, last: int, inputs: tuple, layers: tuple, softmax: bool, result: np.ndarray
) -> None:
    """Compute the rows from `first` to `last` of `result`, with channels that are padded to LANES."""
    query_xyz, support_xyz, q, k, v, neighbours = inputs
    position_1, position_2, weight_1, weight_2 = layers
    neighbour_count, channel_count, stride = (
        neighbours.shape[1],
        len(position_2) * LANES,
        len(weight_2) * LANES,
    )
    queries_per_tile = max(1, EDGES_PER_TILE // neighbour_count)
    capacity = queries_per_tile * neighbour_count
    offsets, values = allocate_aligned_zeros(capacity * 3), allocate_aligned_zeros(capacity * channel_count)
    hidden = allocate_aligned_zeros(capacity * max(len(position_1), len(weight_1)) * LANES)
    relations, weights = (
        allocate_aligned_zeros(capacity * channel_count),
        allocate_aligned_zeros(capacity * stride),
    )
    no_residual = result[:0]

    for start in range(first, last, queries_per_tile):
        tile_query_count = min(queries_per_tile, last - start)
        edge_count = tile_query_count * neighbour_count
        for row in range(tile_query_count):
            for i in range(neighbour_count):
                for axis in range(3):
                    offset = query_xyz[start + row, axis] - support_xyz[neighbours[start + row, i], axis]
                    offsets[3 * (row * neighbour_count + i) + axis] = offset
        apply_linear(offsets, edge_count, position_1, 0.0, no_residual, hidden)
        apply_linear(hidden, edge_count, position_2, -np.inf, no_residual, values)
        for row in range(tile_query_count):
            for i in range(neighbour_count):
                edge, neighbour = (
                    (row * neighbour_count + i) * channel_count,
                    neighbours[start + row, i] * channel_count,
                )
                for channel in range(0, channel_count, LANES):
                    position = simd.load(values, edge + channel)
                    difference = simd.load(q, (start + row) * channel_count + channel) - simd.load(
                        k, neighbour + channel
                    )
                    simd.store(relations, edge + channel, difference + position)
                    simd.store(values, edge + channel, simd.load(v, neighbour + channel) + position)
        apply_linear(relations, edge_count, weight_1, 0.0, no_residual, hidden)
        apply_linear(hidden, edge_count, weight_2, -np.inf, no_residual, weights)
        for row in range(tile_query_count):
            for column in range(0, stride, LANES):
                query_weights = weights[row * neighbour_count * stride + column :]
                query_values = values[row * neighbour_count * channel_count + column % channel_count :]
                weighted_sum = _compute_weighted_sum(
                    query_weights, stride, query_values, channel_count, neighbour_count, softmax
                )
                simd.store(result, (start + row) * stride + column, weighted_sum)


@jit.compile_parallel
def _process_batch(
    row_count: int, chunk_count: int, inputs: tuple, layers: tuple, softmax: bool, result: np.ndarray
) -> None:
    for task in prange(chunk_count):
        chunk = np.int64(task)
        process_rows(
            row_count * chunk // chunk_count,
            row_count * (chunk + 1) // chunk_count,
            inputs,
            layers,
            softmax,
            result,
        )


def flatten_neighbours(neighbours: Tensor, support_count: int) -> np.ndarray:
    """Convert (B, Q, K) indices into each cloud to (B * Q, K) int64 indices into the rows of the batch."""
    first_rows = np.arange(neighbours.shape[0])[:, None, None] * support_count
    return (neighbours.numpy() + first_rows).reshape(-1, neighbours.shape[2])


def vector_attention(
    query_xyz: Tensor, support_xyz: Tensor, q: Tensor, k: Tensor, v: Tensor, neighbours: Tensor, *rest: Tensor
) -> Tensor:
    *parameters, softmax = rest
    batch_size, query_count, channel_count = q.shape
    output_group_count, padding = len(parameters[-1]) // channel_count, -channel_count % LANES

    arrays = [parameter.detach().float().numpy() for parameter in parameters]
    layers, depth = [], 3
    for weight, bias, group_count in zip(
        arrays[::2], arrays[1::2], (1, 1, 1, output_group_count), strict=True
    ):
        layers.append(pack_layer(weight.reshape(group_count, -1, weight.shape[1]), bias, depth))
        depth = len(layers[-1]) * LANES

    inputs = (
        query_xyz.numpy().reshape(-1, 3),
        support_xyz.numpy().reshape(-1, 3),
        *(
            (pad(features, (0, padding)) if padding else features).float().numpy().ravel()
            for features in (q, k, v)
        ),
        flatten_neighbours(neighbours, k.shape[1]),
    )
    result = torch.empty(
        (batch_size, query_count, output_group_count, channel_count + padding), dtype=torch.float32
    )
    _process_batch(
        batch_size * query_count,
        torch.get_num_threads(),
        inputs,
        tuple(layers),
        softmax,
        result.numpy().ravel(),
    )
    return result[..., :channel_count].flatten(2).to(q.dtype).contiguous()
