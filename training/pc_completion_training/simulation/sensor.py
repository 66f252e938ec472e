"""Sensor errors on an exact depth image. Depths are in the object's diagonals."""

import numpy as np
from numpy.random import Generator
from scipy.ndimage import uniform_filter

# The depth gradient above which a pixel is on a discontinuity.
EDGE_SLOPE = 8


def generate_smooth_noise(shape: tuple[int, ...], cell_count: int, rng: Generator) -> np.ndarray:
    """Return an image of bilinear value noise, of about unit deviation, with `cell_count` cells per side."""
    knots = np.arange(cell_count + 1)
    rows, columns = (np.abs(np.linspace(0, cell_count, side)[:, None] - knots) for side in shape)
    return (1 - rows).clip(0) @ rng.standard_normal((len(knots), len(knots))) @ (1 - columns).clip(0).T * 1.5


def compute_slopes(depth: np.ndarray, pixels_per_unit: float | np.ndarray) -> np.ndarray:
    """Return the tangent of the angle of incidence at each pixel of `depth`."""
    row_gradient, column_gradient = np.gradient(depth)
    return np.sqrt(row_gradient * row_gradient + column_gradient * column_gradient) * pixels_per_unit


def select_lidar_rows(mask: np.ndarray, rng: Generator) -> np.ndarray:
    """Return a (rows, 1) mask of evenly spaced rows, of which 5 to 20 cross the object's `mask`."""
    spacing = max(2, int(np.count_nonzero(mask.any(axis=1)) // rng.integers(5, 20)))
    return (np.arange(len(mask)) % spacing == rng.integers(spacing))[:, None]


def compute_edge_shadows(depth: np.ndarray, focal: float, width: float, rng: Generator) -> np.ndarray:
    """Return a mask of the pixels that structured light loses, within about `width` pixels of depth edges."""
    is_edge = compute_slopes(depth, focal / depth) > EDGE_SLOPE
    size = int(2 * width) + 2
    density = uniform_filter(is_edge.astype(np.float32), size) * size
    density = np.roll(density, round(rng.normal(0, width / 2)), axis=1)
    return density > (1.2 + generate_smooth_noise(depth.shape, 14, rng)).clip(0.3)


def measure_depth(
    depth: np.ndarray, mask: np.ndarray, focal: float, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Apply a depth camera's flying pixels, holes, noise and quantisation.

    Args:
        depth: A finite depth image.
        mask: The object's pixels, whose mean range sets the scale of the errors.
        focal: The focal length in pixels.
        rng: The random generator.

    Returns:
        The measured depth image, and the mask of its pixels that have a return.
    """
    mean_range = depth[mask].mean()
    slopes = compute_slopes(depth, focal / mean_range)

    # A pixel on a discontinuity is between the two surfaces, or has no return.
    is_flying = (slopes > EDGE_SLOPE) & (rng.random(depth.shape) < rng.uniform(-0.15, 0.15))
    adjacent = np.roll(depth, rng.choice([-1, 1]), axis=rng.integers(2))
    depth = np.where(is_flying, depth + (adjacent - depth) * rng.random(depth.shape) ** 2, depth)
    has_return = is_flying | (slopes < np.exp(rng.uniform(np.log(3), np.log(60))))
    if rng.random() < 0.3:
        has_return &= generate_smooth_noise(depth.shape, int(rng.integers(4, 14)), rng) < rng.uniform(0.8, 2)

    white, ripple, warp = np.exp(rng.uniform(np.log([0.0005, 0.0005, 0.0005]), np.log([0.006, 0.006, 0.008])))
    error = white * rng.standard_normal(depth.shape)
    error += ripple * generate_smooth_noise(depth.shape, 16, rng) + warp * generate_smooth_noise(
        depth.shape, 3, rng
    )
    depth = depth + error * np.square(depth / mean_range).clip(max=4)
    if rng.random() < 0.5:
        # Stereo matching quantises disparity, not depth.
        step = rng.uniform(0.002, 0.018) / mean_range**2
        depth = 1 / (np.maximum(np.rint(1 / (depth * step)), 1) * step)
    return depth, has_return
