"""Uniformly distributed directions."""

import numpy as np


def sample_sphere_directions(direction_count: int) -> np.ndarray:
    """Return (direction_count, 3) unit vectors on a Fibonacci lattice, ordered from +z to -z."""
    steps = np.arange(direction_count) + 0.5
    z, angle = 1 - 2 * steps / direction_count, np.pi * (1 + 5**0.5) * steps
    return np.stack([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z], axis=1)
