"""The conversion and the validity test of a caller's cloud. Importing this does not load PyTorch."""

import numpy as np

from pc_completion_plugins import jit


def convert_to_kernel_input(points: np.ndarray) -> np.ndarray:
    """Return `points` as a writable, contiguous float32 or float64 array, the types that kernels take."""
    dtype = np.float32 if np.can_cast(points.dtype, np.float32) else np.float64
    return np.asarray(points, dtype) if points.flags.carray else np.array(points, dtype, order="C")


def convert_to_float64(points: np.ndarray) -> np.ndarray:
    """As `convert_to_kernel_input`, for the kernels that are compiled for float64 alone."""
    return convert_to_kernel_input(np.asarray(points, np.float64))


@jit.compile_serial
def mark_valid_points(points: np.ndarray, max_coordinate: float) -> np.ndarray:
    """Return the (n,) mask of `preprocessing.validation.compute_valid_mask`."""
    mask = np.empty(len(points), np.bool_)
    values, limit, origin_count, origin_index = points.ravel(), np.float32(max_coordinate), 0, 0
    for i in range(len(mask)):
        x, y, z = abs(values[3 * i]), abs(values[3 * i + 1]), abs(values[3 * i + 2])
        is_origin = x + y + z == 0
        mask[i] = (x < limit) & (y < limit) & (z < limit) & ~is_origin
        origin_count += is_origin
        origin_index += is_origin * i
    if origin_count == 1:
        mask[origin_index] = True
    return mask
