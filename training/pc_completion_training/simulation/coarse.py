"""Errors that span several pixels, as when a low-cost camera and a learned segmenter observe a small object.

Depths are in the object's diagonals.
"""

import numpy as np
from numpy.random import Generator

from pc_completion_training.simulation.masks import resegment_mask
from pc_completion_training.simulation.sensor import compute_slopes, generate_smooth_noise

# Stereo matching preserves a depth step larger than this, and smooths a smaller one.
MAX_SMOOTHED_STEP = 0.12
FILTER_TAPS = np.array([-2, -1, 1, 2]) * 0.8


def _smooth_depth(depth: np.ndarray, radius: float) -> np.ndarray:
    """A matching window of `radius` pixels rounds edges, and blends an object's base into the table."""
    for axis, side in enumerate(depth.shape):
        total, weights = depth.copy(), np.ones_like(depth)
        for tap in FILTER_TAPS:
            shifted = depth.take(np.arange(side) + round(tap * radius), axis, mode="clip")
            weight = np.exp(-tap * tap / 2) * (np.abs(shifted - depth) < MAX_SMOOTHED_STEP)
            total += weight * shifted
            weights += weight
        depth = total / weights
    return depth


def _compute_return_mask(depth: np.ndarray, focal: float, rng: Generator) -> np.ndarray:
    """Dark and specular surfaces have no return well before the angle of incidence is grazing."""
    max_degrees = rng.uniform(58, 78) + 4 * generate_smooth_noise(depth.shape, 6, rng)
    return compute_slopes(depth, focal / depth) < np.tan(np.radians(max_degrees.clip(max=89)))


def apply_coarse_errors(
    depth: np.ndarray, mask: np.ndarray, focal: float, blur: float, rng: Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Apply a random subset of the errors. The arguments are not modified.

    Args:
        depth: A finite depth image.
        mask: The object's pixels.
        focal: The focal length in pixels.
        blur: The size of the errors, in diagonals.
        rng: The random generator.

    Returns:
        The depth image, the object's mask, and the mask of the pixels that have a return.
    """
    radius, has_return = blur * focal / depth[mask].mean(), np.ones_like(mask)
    should_resegment, should_drop, should_ripple, should_smooth = rng.random(4) < (0.65, 0.45, 0.4, 0.75)
    if should_resegment:
        mask = resegment_mask(mask, radius * rng.uniform(0.5, 1.2), rng)
    if should_drop:
        has_return = _compute_return_mask(depth, focal, rng)
    if should_ripple:
        amplitude = blur * rng.uniform(0.1, 0.45)
        depth = depth + amplitude * generate_smooth_noise(depth.shape, int(rng.integers(4, 12)), rng)
    if should_smooth:
        depth = _smooth_depth(depth, radius * rng.uniform(0.5, 1.2))
    return depth, mask, has_return
