"""A pre-norm transformer layer on the CPU, in one call that releases the GIL. Arrays are flat and float32."""

import numpy as np

from pc_completion_plugins import jit, simd
from pc_completion_plugins.linear import allocate_aligned_zeros, apply_linear, multiply_panel
from pc_completion_plugins.simd import LANES

# The floor keeps the softmax weights away from denormal numbers, which are slow.
MIN_RELATIVE_LOGIT = -40.0


@jit.compile_serial
def normalise_rows(inputs: np.ndarray, norm: np.ndarray, epsilon: float, outputs: np.ndarray) -> None:
    """Apply a layer norm. `norm` holds its weight and then its bias."""
    width = len(norm) // 2
    for start in range(0, len(inputs), width):
        sums = squares = simd.splat(0.0)
        for column in range(0, width, LANES):
            sums = sums + simd.load(inputs, start + column)
        mean = simd.splat(simd.reduce_sum(sums) / width)
        for column in range(0, width, LANES):
            centred = simd.load(inputs, start + column) - mean
            squares = simd.multiply_add(centred, centred, squares)
        scale = simd.splat(1 / np.sqrt(simd.reduce_sum(squares) / width + epsilon))
        for column in range(0, width, LANES):
            scaled = (simd.load(inputs, start + column) - mean) * scale
            result = simd.multiply_add(scaled, simd.load(norm, column), simd.load(norm, width + column))
            simd.store(outputs, start + column, result)


@jit.compile_serial
def _apply_self_attention(
    projections: np.ndarray, width: int, head_count: int, logit_scale: float, outputs: np.ndarray
) -> None:
    """Apply self-attention to rows of (q, k, v). Each lane is a query, so the softmax crosses no lanes."""
    token_count, head_width, stride = len(outputs) // width, width // head_count, 3 * width
    # Both are panels, whose last row is a zero bias.
    queries = allocate_aligned_zeros((head_width + 1) * LANES)
    weights = allocate_aligned_zeros((token_count + 1) * LANES)
    # Numba would compile `multiply_panel` once per combination of literal arguments.
    one, lanes = np.int64(1), np.int64(LANES)
    attended, no_residual = allocate_aligned_zeros(head_width * LANES), outputs[:0]
    for head in range(0, width, head_width):
        keys, values = projections[width + head :], projections[2 * width + head :]
        for first in range(0, token_count, LANES):
            lane_count = min(LANES, token_count - first)
            for lane in range(lane_count):
                source = np.uint64((first + lane) * stride + head)
                for channel in range(head_width):
                    queries[np.uint64(channel * LANES + lane)] = projections[source + np.uint64(channel)]
            multiply_panel(keys, (stride, one, lanes), token_count, queries, -np.inf, no_residual, weights)

            max_logits, sums = simd.splat(-np.inf), simd.splat(0.0)
            for offset in range(0, token_count * LANES, LANES):
                max_logits = simd.maximum(max_logits, simd.load(weights, offset))
            for offset in range(0, token_count * LANES, LANES):
                logits = (simd.load(weights, offset) - max_logits) * simd.splat(logit_scale)
                weight = simd.exp(simd.maximum(logits, simd.splat(MIN_RELATIVE_LOGIT)))
                simd.store(weights, offset, weight)
                sums = sums + weight

            multiply_panel(values, (one, stride, lanes), head_width, weights, -np.inf, no_residual, attended)
            factors = simd.splat(1.0) / sums
            for offset in range(0, head_width * LANES, LANES):
                simd.store(attended, offset, simd.load(attended, offset) * factors)
            for lane in range(lane_count):
                target = np.uint64((first + lane) * width + head)
                for channel in range(head_width):
                    outputs[target + np.uint64(channel)] = attended[np.uint64(channel * LANES + lane)]


@jit.compile_serial
def apply_transformer_layer(
    inputs: np.ndarray,
    norms: np.ndarray,
    layers: tuple,
    head_count: int,
    logit_scale: float,
    epsilon: float,
    outputs: np.ndarray,
) -> None:
    """Apply multi-head self-attention and then an MLP, each after a layer norm and with a residual.

    Args:
        inputs: (B, T * width) tokens. The width is a multiple of LANES.
        norms: (2, 2 * width) weight and bias of the two layer norms.
        layers: From `pack_layer`: the (q, k, v) projection, the output projection, and the MLP's two layers.
        head_count: The number of heads, which divides the width.
        logit_scale: The positive factor on the dot products.
        epsilon: That of the layer norms.
        outputs: Receives the result, in the shape of `inputs`.
    """
    projection, output_projection, expansion, contraction = layers
    width = norms.shape[1] // 2
    token_count = inputs.shape[1] // width
    narrow = allocate_aligned_zeros(token_count * width)
    wide = allocate_aligned_zeros(token_count * max(len(projection), len(expansion)) * LANES)
    no_residual = narrow[:0]
    for sample in range(len(inputs)):
        tokens, result = inputs[sample], outputs[sample]
        normalise_rows(tokens, norms[0], epsilon, narrow)
        apply_linear(narrow, token_count, projection, -np.inf, no_residual, wide)
        _apply_self_attention(wide, width, head_count, logit_scale, narrow)
        apply_linear(narrow, token_count, output_projection, -np.inf, tokens, result)
        normalise_rows(result, norms[1], epsilon, narrow)
        apply_linear(narrow, token_count, expansion, 0.0, no_residual, wide)
        apply_linear(wide, token_count, contraction, -np.inf, result, result)
