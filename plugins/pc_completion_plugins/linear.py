"""Linear layers on the CPU, with weights that are packed once into panels of LANES outputs.

At the networks' sizes, a BLAS library spends much of each call on packing them again.
"""

import numpy as np
from numba import prange

from pc_completion_plugins import jit, simd
from pc_completion_plugins.simd import LANES

ROWS_IN_REGISTERS = 6
# A tile's inputs stay in the cache while every panel is applied to them.
ROWS_PER_TILE = 96
CACHE_LINE_FLOATS = 16


@jit.compile_serial
def allocate_aligned_zeros(length: int) -> np.ndarray:
    """Allocate float32 zeros aligned to a cache line: a vector that spans two lines costs two loads."""
    buffer = np.zeros(length + CACHE_LINE_FLOATS, np.float32)
    start = -(np.int64(buffer.ctypes.data) // 4) % CACHE_LINE_FLOATS
    return buffer[start : start + length]


@jit.compile_serial
def pack_layer(weight: np.ndarray, bias: np.ndarray, depth: int) -> np.ndarray:
    """Pack a layer into zero-padded panels.

    Args:
        weight: (group count, output count, input count) float32. Every group starts a new panel.
        bias: (group count * output count,) float32.
        depth: The number of values in an input row, at least the input count.

    Returns:
        (panel count, depth + 1, LANES): per panel, `depth` rows of weights and then the bias.
    """
    group_count, output_count, input_count = weight.shape
    panel_count = -(-output_count // LANES)
    packed = allocate_aligned_zeros(group_count * panel_count * (depth + 1) * LANES).reshape(
        group_count * panel_count, depth + 1, LANES
    )
    for group in range(group_count):
        for output in range(output_count):
            panel, lane = group * panel_count + output // LANES, output % LANES
            packed[panel, depth, lane] = bias[group * output_count + output]
            for i in range(input_count):
                packed[panel, i, lane] = weight[group, output, i]
    return packed


@jit.compile_serial
def multiply_panel(
    inputs: np.ndarray,
    strides: tuple[int, int, int],
    row_count: int,
    panel: np.ndarray,
    lower_bound: float,
    residual: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Compute LANES columns of max(inputs @ weights + bias + residual, lower_bound). The arrays are flat.

    Args:
        inputs: (row_count, depth) values.
        strides: The elements between rows of `inputs`, between its columns, and between rows of `outputs`.
        row_count: The number of rows.
        panel: (depth + 1) * LANES weights and biases.
        lower_bound: 0 for a ReLU, or else -inf.
        residual: Laid out like `outputs`, which it may alias. Empty if there is none.
        outputs: Receives LANES values per row.
    """
    row_stride, column_stride, output_stride = strides
    depth, last, lower_bounds = len(panel) // LANES - 1, row_count - 1, simd.splat(lower_bound)
    for row in range(0, row_count, ROWS_IN_REGISTERS):
        # The final block repeats the last row.
        rows = row, min(row + 1, last), min(row + 2, last), min(row + 3, last), min(row + 4, last)
        final_row = min(row + 5, last)
        a = b = c = d = e = f = simd.load(panel, depth * LANES)
        for i in range(depth):
            weights, column = simd.load(panel, i * LANES), i * column_stride
            a = simd.multiply_add(simd.load_splat(inputs, rows[0] * row_stride + column), weights, a)
            b = simd.multiply_add(simd.load_splat(inputs, rows[1] * row_stride + column), weights, b)
            c = simd.multiply_add(simd.load_splat(inputs, rows[2] * row_stride + column), weights, c)
            d = simd.multiply_add(simd.load_splat(inputs, rows[3] * row_stride + column), weights, d)
            e = simd.multiply_add(simd.load_splat(inputs, rows[4] * row_stride + column), weights, e)
            f = simd.multiply_add(simd.load_splat(inputs, final_row * row_stride + column), weights, f)
        if len(residual):
            a = a + simd.load(residual, rows[0] * output_stride)
            b = b + simd.load(residual, rows[1] * output_stride)
            c = c + simd.load(residual, rows[2] * output_stride)
            d = d + simd.load(residual, rows[3] * output_stride)
            e = e + simd.load(residual, rows[4] * output_stride)
            f = f + simd.load(residual, final_row * output_stride)
        simd.store(outputs, rows[0] * output_stride, simd.maximum(a, lower_bounds))
        simd.store(outputs, rows[1] * output_stride, simd.maximum(b, lower_bounds))
        simd.store(outputs, rows[2] * output_stride, simd.maximum(c, lower_bounds))
        simd.store(outputs, rows[3] * output_stride, simd.maximum(d, lower_bounds))
        simd.store(outputs, rows[4] * output_stride, simd.maximum(e, lower_bounds))
        simd.store(outputs, final_row * output_stride, simd.maximum(f, lower_bounds))


@jit.compile_serial
def apply_linear(
    inputs: np.ndarray,
    row_count: int,
    layer: np.ndarray,
    lower_bound: float,
    residual: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Run `multiply_panel` for each panel of a `layer` from `pack_layer`, on contiguous rows."""
    depth, width = layer.shape[1] - 1, len(layer) * LANES
    panels, panel_size = layer.ravel(), (depth + 1) * LANES
    for row in range(0, row_count, ROWS_PER_TILE):
        tile, tile_row_count = inputs[row * depth :], min(ROWS_PER_TILE, row_count - row)
        for index in range(len(layer)):
            panel, offset = panels[index * panel_size : (index + 1) * panel_size], row * width + index * LANES
            multiply_panel(
                tile,
                (depth, np.int64(1), width),
                tile_row_count,
                panel,
                lower_bound,
                residual[offset:],
                outputs[offset:],
            )


@jit.compile_parallel
def apply_linear_in_chunks(
    chunk_count: int,
    inputs: np.ndarray,
    row_count: int,
    layer: np.ndarray,
    lower_bound: float,
    residual: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Run `apply_linear` on `chunk_count` ranges of rows, in parallel."""
    depth, width = layer.shape[1] - 1, len(layer) * LANES
    for task in prange(chunk_count):
        first, last = (
            row_count * np.int64(task) // chunk_count,
            row_count * (np.int64(task) + 1) // chunk_count,
        )
        offset = first * width
        apply_linear(
            inputs[first * depth :], last - first, layer, lower_bound, residual[offset:], outputs[offset:]
        )
