"""Occlusion and segmentation errors on an object's boolean image mask."""

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter, uniform_filter

from pc_completion_training.simulation.sensor import generate_smooth_noise

MAX_RESEGMENTED_BLEED_FRACTION = 0.06


def dilate_mask(mask: np.ndarray) -> np.ndarray:
    """Return `mask` dilated by one pixel, with 4-connectivity."""
    dilated = mask.copy()
    dilated[1:] |= mask[:-1]
    dilated[:-1] |= mask[1:]
    dilated[:, 1:] |= mask[:, :-1]
    dilated[:, :-1] |= mask[:, 1:]
    return dilated


def occlude_mask(mask: np.ndarray, rng: Generator) -> np.ndarray:
    """Remove a superellipse from `mask`, usually from its lower part, as an object in front would."""
    rows, columns = np.nonzero(mask)
    centre_row = rows.min() + np.ptp(rows) * rng.triangular(0, 1, 1.2)
    centre_column = columns.min() + np.ptp(columns) * rng.uniform(-0.1, 1.1)
    height, width = (np.array([np.ptp(rows), np.ptp(columns)]) + 1) * rng.uniform(0.12, 0.55, 2)
    exponent = rng.choice([2, 8])
    row_terms = np.abs((np.arange(mask.shape[0]) - centre_row) / height) ** exponent
    column_terms = np.abs((np.arange(mask.shape[1]) - centre_column) / width) ** exponent
    return mask & (row_terms[:, None] + column_terms > 1)


def sample_half_plane(mask: np.ndarray, rng: Generator) -> np.ndarray:
    """Return a half-plane image, near vertical or horizontal, that contains 45% to 92% of `mask`."""
    angle = rng.choice(4, p=[0.33, 0.26, 0.33, 0.08]) * np.pi / 2 + rng.normal(0, 0.25)
    offsets = np.arange(mask.shape[1]) * np.cos(angle) + np.arange(mask.shape[0])[:, None] * np.sin(angle)
    return offsets <= np.quantile(offsets[mask], rng.uniform(0.45, 0.92))


def perturb_boundary(mask: np.ndarray, rng: Generator) -> np.ndarray:
    """Erode parts of the boundary of `mask` by one pixel, and sometimes dilate other parts."""
    noise = generate_smooth_noise(mask.shape, 4, rng)
    eroded = mask & ~(dilate_mask(~mask) & (noise < rng.uniform(-0.5, 2)))
    return eroded | (dilate_mask(mask) & (noise > rng.uniform(0.3, 1.5))) if rng.random() < 0.4 else eroded


def resegment_mask(mask: np.ndarray, radius: float, rng: Generator) -> np.ndarray:
    """Blur `mask` by `radius` pixels, shift it, and threshold it unevenly, as a learned segmenter would."""
    blurred = gaussian_filter(mask.astype(np.float32), radius, mode="constant", truncate=2.5)
    blurred = np.roll(blurred, np.rint(rng.normal(0, 0.3 * radius, 2)).astype(int), axis=(0, 1))
    threshold = rng.triangular(0.4, 0.65, 0.9) + 0.08 * generate_smooth_noise(mask.shape, 4, rng)
    # The threshold falls with the local mean, which preserves thin parts.
    local_mean = uniform_filter(blurred, int(3 * radius) + 1)
    segmented = blurred > threshold.clip(0.3, 0.97) * (2 * local_mean).clip(0.4, 1)
    bleed_count = np.count_nonzero(segmented & ~mask)
    return (
        segmented
        if bleed_count < MAX_RESEGMENTED_BLEED_FRACTION * np.count_nonzero(segmented)
        else segmented & mask
    )
