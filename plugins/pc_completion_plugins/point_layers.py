"""Small layers over points on the CPU, each in one call that releases the GIL.

PyTorch's overhead for their dozens of operations exceeds their arithmetic. Features are flat and float32, and
a layer is the result of `pack_layer`. Each row of a result is padded to a multiple of LANES.
"""

import numpy as np

from pc_completion_plugins import jit, simd
from pc_completion_plugins.linear import allocate_aligned_zeros, apply_linear
from pc_completion_plugins.simd import LANES
from pc_completion_plugins.vector_attention.cpu import process_rows


@jit.compile_serial
def _apply_layer(inputs: np.ndarray, layer: np.ndarray, lower_bound: float) -> np.ndarray:
    row_count = len(inputs) // (layer.shape[1] - 1)
    outputs = allocate_aligned_zeros(row_count * len(layer) * LANES)
    apply_linear(inputs, row_count, layer, lower_bound, outputs[:0], outputs)
    return outputs


@jit.compile_serial
def _apply_mlp(inputs: np.ndarray, layers: tuple) -> np.ndarray:
    return _apply_layer(_apply_layer(inputs, layers[0], 0.0), layers[1], -np.inf)


@jit.compile_serial
def embed_positions(xyz: np.ndarray, octave_count: int, layers: tuple) -> np.ndarray:
    """Apply a two-layer MLP to 2 * xyz, and the sines and then the cosines of xyz * pi / 2 at each octave."""
    width = 3 + 6 * octave_count
    features = np.zeros(len(xyz) // 3 * width, np.float32)
    for index in range(len(xyz)):
        start = index // 3 * width + index % 3
        features[start] = 2 * xyz[index]
        sine, cosine = np.sin(xyz[index] * (np.pi / 2)), np.cos(xyz[index] * (np.pi / 2))
        for column in range(start + 3, start + 3 + 3 * octave_count, 3):
            features[column], features[column + 3 * octave_count] = sine, cosine
            sine, cosine = 2 * sine * cosine, cosine * cosine - sine * sine
    return _apply_mlp(features, layers)


@jit.compile_serial
def pool_neighbours(
    centres: np.ndarray, xyz: np.ndarray, features: np.ndarray, neighbours: np.ndarray, layers: tuple
) -> np.ndarray:
    """Take the maximum, over each centre's neighbours, of a two-layer MLP on their offsets and features.

    Args:
        centres: (Q, 3) coordinates.
        xyz: (S, 3) coordinates.
        features: (S, C) values.
        neighbours: (Q, K) indices into `xyz`.
        layers: The MLP, which takes 3 + C values.

    Returns:
        Q rows.
    """
    (centre_count, neighbour_count), depth, width = (
        neighbours.shape,
        3 + features.shape[1],
        len(layers[1]) * LANES,
    )
    edges, result = (
        np.zeros(neighbour_count * depth, np.float32),
        allocate_aligned_zeros(centre_count * width),
    )
    for centre in range(centre_count):
        for edge in range(neighbour_count):
            neighbour = neighbours[centre, edge]
            for axis in range(3):
                edges[edge * depth + axis] = xyz[neighbour, axis] - centres[centre, axis]
            for channel in range(depth - 3):
                edges[edge * depth + 3 + channel] = features[neighbour, channel]
        values = _apply_mlp(edges, layers)
        for column in range(0, width, LANES):
            maxima = simd.load(values, column)
            for edge in range(1, neighbour_count):
                maxima = simd.maximum(maxima, simd.load(values, edge * width + column))
            simd.store(result, centre * width + column, maxima)
    return result


@jit.compile_serial
def attend_to_neighbours(
    positions: tuple, features: tuple, neighbours: np.ndarray, projections: tuple, layers: tuple
) -> np.ndarray:
    """Apply vector attention with a softmax and one output group, between its projections.

    Args:
        positions: The (Q, 3) query coordinates and the (S, 3) support coordinates.
        features: Their features.
        neighbours: (Q, K) int64 indices into the support.
        projections: The query, key, value and output layers.
        layers: The two layers of the position MLP, and then of the weight MLP.

    Returns:
        Q rows.
    """
    q = _apply_layer(features[0], projections[0], -np.inf)
    k, v = (
        _apply_layer(features[1], projections[1], -np.inf),
        _apply_layer(features[1], projections[2], -np.inf),
    )
    attended = allocate_aligned_zeros(len(q))
    process_rows(
        0, len(neighbours), (positions[0], positions[1], q, k, v, neighbours), layers, True, attended
    )
    return _apply_layer(attended, projections[3], -np.inf)
