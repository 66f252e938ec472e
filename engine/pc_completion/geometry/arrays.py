"""Array operations for kernels. Numba's versions of NumPy's take seconds each to compile.

`values` is (n,), `rows` is (n, 3), and both are C-contiguous. Importing this does not load PyTorch.
"""

from typing import Any

import numpy as np

from pc_completion_plugins import jit, simd
from pc_completion_plugins.simd import LANES

_GOLDEN_RATIO = (1 + 5**0.5) / 2


@jit.compile_serial
def create_filled(count: int, value: Any) -> np.ndarray:
    """Return `count` copies of `value`, in its type."""
    result = np.empty(count, type(value))
    for i in range(count):
        result[i] = value
    return result


@jit.compile_serial
def copy_values(source: np.ndarray, target: np.ndarray) -> None:
    """Write `source` to the start of `target`, converting its type."""
    for i in range(len(source)):
        target[i] = source[i]


@jit.compile_serial
def concatenate_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    result = np.empty((len(first) + len(second), 3), first.dtype)
    copy_values(first.ravel(), result.ravel())
    copy_values(second.ravel(), result[len(first) :].ravel())
    return result


@jit.compile_serial
def count_true(mask: np.ndarray) -> int:
    count = np.int32(0)  # A narrow sum has more lanes.
    for i in range(len(mask)):
        count = np.int32(count + mask[i])
    return np.int64(count)  # type: ignore[return-value]


@jit.compile_serial
def is_finite(values: np.ndarray) -> bool:
    count = np.int32(0)
    for i in range(len(values)):
        count = np.int32(count + (abs(values[i]) < np.float32(np.inf)))
    return count == len(values)


@jit.compile_serial
def invert_mask(mask: np.ndarray) -> np.ndarray:
    result = np.empty(len(mask), np.bool_)
    for i in range(len(mask)):
        result[i] = not mask[i]
    return result


@jit.compile_serial
def mark_below(values: np.ndarray, limit: float) -> np.ndarray:
    """Return `values <= limit`."""
    mask = np.empty(len(values), np.bool_)
    for i in range(len(values)):
        mask[i] = values[i] <= limit
    return mask


@jit.compile_serial
def find_indices(mask: np.ndarray) -> np.ndarray:
    """Return the ascending int32 indices where `mask` is True."""
    # Unselected elements are written and then overwritten, which avoids a branch.
    indices, end = np.empty(len(mask), np.int32), np.uint64(0)
    for i in range(len(mask)):
        indices[end] = i
        end += np.uint64(mask[i])
    return indices[:end]


@jit.compile_serial
def take_values(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    result = np.empty(len(indices), values.dtype)
    for i in range(len(indices)):
        result[i] = values[np.uint32(indices[i])]
    return result


@jit.compile_serial
def put_values(target: np.ndarray, indices: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(indices)):
        target[np.uint32(indices[i])] = values[i]


@jit.compile_serial
def take_rows(rows: np.ndarray, indices: np.ndarray) -> np.ndarray:
    result = np.empty((len(indices), 3), rows.dtype)
    for i in range(len(indices)):
        index = np.uint32(indices[i])
        result[i, 0], result[i, 1], result[i, 2] = rows[index, 0], rows[index, 1], rows[index, 2]
    return result


@jit.compile_serial
def select_rows(rows: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the rows where `mask` is True, without a copy if that is all of them."""
    return rows if count_true(mask) == len(rows) else take_rows(rows, find_indices(mask))


@jit.compile_serial
def compute_subsample_indices(row_count: int, max_count: int) -> np.ndarray:
    """Return one int32 index from each of `max_count` equal intervals, or all if there are fewer rows."""
    indices = np.empty(min(row_count, max_count), np.int32)
    for i in range(len(indices)):
        # Division in float64 is exact enough for the floor, and vectorises.
        start, end = np.floor(i * row_count / len(indices)), np.floor((i + 1) * row_count / len(indices))
        phase = i * _GOLDEN_RATIO
        indices[i] = start + np.floor((phase - np.floor(phase)) * (end - start))
    return indices


@jit.compile_serial
def subsample_points(points: np.ndarray, max_count: int) -> np.ndarray:
    """Return the rows at `compute_subsample_indices`, without a copy if that is all of them."""
    if len(points) <= max_count:
        return points
    return take_rows(points, compute_subsample_indices(len(points), max_count))


@jit.compile_serial
def find_ranked_value(values: np.ndarray, rank: int) -> float:
    """Return `sorted(values)[rank]`, by a quickselect without branches in its inner loop."""
    candidates, count = values.copy(), len(values)
    while True:
        pivot, lower_count, higher_count = candidates[count // 2], 0, 0
        for i in range(count):
            lower_count += candidates[i] < pivot
            higher_count += candidates[i] > pivot
        if lower_count <= rank < count - higher_count:
            return pivot
        is_lower, end = rank < lower_count, np.uint64(0)
        for i in range(count):
            candidates[end] = value = candidates[i]
            end += np.uint64(value < pivot if is_lower else value > pivot)
        rank, count = (rank, lower_count) if is_lower else (rank - count + higher_count, higher_count)


@jit.compile_serial
def compute_tanh(values: np.ndarray, factor: float) -> np.ndarray:
    """Return `tanh(factor * values)` as float32."""
    result = np.zeros(len(values) + LANES, np.float32)
    copy_values(values, result)
    zero, one = simd.splat(0.0), simd.splat(1.0)
    for start in range(0, len(values), LANES):
        x = simd.splat(2 * factor) * simd.load(result, start)
        decay = simd.exp(simd.minimum(x, zero - x))
        magnitude = (one - decay) / (one + decay)
        simd.store(result, start, simd.select_where_less(x, zero, zero - magnitude, magnitude))
    return result[: len(values)]
