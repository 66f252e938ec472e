"""A sensor's returns as an image of ranges, for constant-time free-space queries."""

from typing import NamedTuple

import numpy as np

from pc_completion.geometry.arrays import create_filled
from pc_completion.geometry.free_space import compute_bearings
from pc_completion.geometry.points import compute_bounds
from pc_completion.geometry.transform import SimilarityTransform, map_position_to_model
from pc_completion.geometry.vectors import (
    IDENTITY_MATRIX,
    ZERO,
    Matrix,
    Vector,
    add_scaled,
    compute_basis,
    convert_vector,
    load_matrix,
    load_row,
    multiply_matrices,
    scale_matrix,
    subtract_vectors,
    transpose_matrix,
)
from pc_completion_plugins import jit

# In mean ray spacings. Every 2 x 2 block of pixels in a measured region then contains a ray.
PIXEL_SIZE = 1.25
MAX_IMAGE_SIZE = 1024
CENTRE_SAMPLE_COUNT = 1024
# The pixel size is refined while less than this fraction of the area assumed for it has returns.
MIN_FILL_FRACTION = 0.6
MAX_REFINEMENT_COUNT = 3


class RangeImage(NamedTuple):
    """The minimum range per pixel, in an equal-area projection that covers a camera or a full LiDAR sweep.

    Attributes:
        sensor: The sensor's position in the input frame.
        axes: The axes of the projection in the input frame, with z at its centre.
        corner: The bearing of the image's corner.
        pixel_size: Edge length of a pixel, in bearing units.
        ranges: (H, W) float32 ranges in metres, infinite where there is no return.
    """

    sensor: Vector
    axes: Matrix
    corner: tuple[float, float]
    pixel_size: float
    ranges: np.ndarray


# It shows no position to be free.
EMPTY_RANGE_IMAGE = RangeImage(ZERO, IDENTITY_MATRIX, (0.0, 0.0), 1.0, np.empty((0, 0), np.float32))


@jit.compile_serial
def compute_clearances(image: RangeImage, frame: SimilarityTransform, points: np.ndarray) -> np.ndarray:
    """Compute how far each point lies in front of the nearest return of the 2 x 2 pixels around it.

    Args:
        image: The returns.
        frame: Between the input frame and that of `points`.
        points: (N, 3) coordinates.

    Returns:
        (N,) float32 distances in the units of `points`: positive in free space, and -inf without a return.
    """
    clearances, ranges = create_filled(len(points), np.float32(-np.inf)), image.ranges
    if not ranges.size:
        return clearances
    axes = multiply_matrices(transpose_matrix(scale_matrix(load_matrix(frame.axes), frame.scale)), image.axes)
    bearings = compute_bearings(points, map_position_to_model(frame, image.sensor), axes)
    left, top, scale = convert_vector((image.corner[0], image.corner[1], 1 / image.pixel_size), np.float32)
    last_row, last_column, units_per_metre = convert_vector(
        (ranges.shape[0] - 1, ranges.shape[1] - 1, 1 / frame.scale), np.float32
    )
    values, pixels, half, zero = (
        bearings.ravel(),
        np.empty(len(points), np.int32),
        np.float32(0.5),
        np.float32(0),
    )
    for i in range(len(points)):
        row, column = (
            np.floor((values[3 * i + 1] - top) * scale - half),
            np.floor((values[3 * i] - left) * scale - half),
        )
        is_inside = (row >= zero) & (row < last_row) & (column >= zero) & (column < last_column)
        pixels[i] = np.int32(row * last_column + row + column if is_inside else np.float32(-1))
    upper, lower = ranges.ravel(), ranges[1:].ravel()
    for i in range(len(points)):
        if pixels[i] >= 0:
            pixel = np.uint32(pixels[i])
            nearest = min(min(upper[pixel], upper[pixel + 1]), min(lower[pixel], lower[pixel + 1]))
            clearances[i] = (
                (nearest - values[3 * i + 2]) * units_per_metre if nearest < np.inf else clearances[i]
            )
    return clearances


@jit.compile_serial
def _rasterise(
    bearings: np.ndarray, corner: tuple[float, float], pixel_size: float, ranges: np.ndarray
) -> int:
    """Lower the pixels of `ranges` to their nearest returns, and count those that have one."""
    left, top, scale = convert_vector((corner[0], corner[1], 1 / pixel_size), np.float32)
    width, last_pixel, filled_count = np.float32(ranges.shape[1]), np.float32(ranges.size - 1), 0
    values, pixels, flat = bearings.ravel(), np.empty(len(bearings), np.int32), ranges.ravel()
    for i in range(len(pixels)):
        row, column = np.floor((values[3 * i + 1] - top) * scale), np.floor((values[3 * i] - left) * scale)
        pixels[i] = np.int32(min(max(row * width + column, np.float32(0)), last_pixel))
    for i in range(len(pixels)):
        flat[np.uint32(pixels[i])] = min(flat[np.uint32(pixels[i])], values[3 * i + 2])
    for i in range(len(flat)):
        filled_count += flat[i] < np.float32(np.inf)
    return filled_count


@jit.compile_serial
def create_range_image(points: np.ndarray, origin: Vector, sensor: Vector) -> RangeImage:
    """Project the returns of one view, at a resolution that matches their density.

    Args:
        points: (N, 3) finite float32 returns, relative to `origin`, N >= 1.
        origin: A position in the input frame.
        sensor: The sensor's position in that frame.

    Returns:
        The range image.
    """
    local_sensor, direction = subtract_vectors(sensor, origin), ZERO
    for i in range(0, len(points), 1 + len(points) // CENTRE_SAMPLE_COUNT):
        direction = add_scaled(direction, 1.0, subtract_vectors(load_row(points, i), local_sensor))
    axes = compute_basis(direction)
    bearings = compute_bearings(points, local_sensor, axes)
    low, high = compute_bounds(bearings)
    width, height, _ = subtract_vectors(high, low)
    area, min_pixel_size = width * height, max(max(width, height) / MAX_IMAGE_SIZE, 1e-9)
    for _ in range(MAX_REFINEMENT_COUNT):
        pixel_size = max(PIXEL_SIZE * np.sqrt(area / len(points)), min_pixel_size)
        corner = low[0] - pixel_size, low[1] - pixel_size
        shape = int(height / pixel_size) + 3, int(width / pixel_size) + 3
        ranges = create_filled(shape[0] * shape[1], np.float32(np.inf)).reshape(shape)
        filled_area = _rasterise(bearings, corner, pixel_size, ranges) * pixel_size**2
        if filled_area > MIN_FILL_FRACTION * area or pixel_size == min_pixel_size:
            break
        area = filled_area
    return RangeImage(sensor, axes, corner, pixel_size, ranges)
