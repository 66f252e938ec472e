"""Convex regions as intersections of half-spaces."""

import numpy as np

from pc_completion.geometry.arrays import create_filled
from pc_completion.geometry.transform import SimilarityTransform
from pc_completion.geometry.vectors import (
    apply_transposed,
    compute_dot,
    load_matrix,
    load_row,
    load_vector,
    store_row,
)
from pc_completion_plugins import jit, simd
from pc_completion_plugins.simd import LANES


@jit.compile_serial
def compute_signed_distances(points: np.ndarray, half_spaces: np.ndarray) -> np.ndarray:
    """Compute how far points are beyond the farthest boundary of a convex region.

    Args:
        points: (N, 3) float32 coordinates.
        half_spaces: (K, 4) float32 rows (n, d) with unit n. The region is where n . p + d < 0 for all rows.

    Returns:
        (N,) float32 distances, which are negative inside the region.
    """
    coordinates, distances = points.ravel(), create_filled(len(points), np.float32(-np.inf))
    for row in range(len(half_spaces)):
        a, b, c, d = half_spaces[row, 0], half_spaces[row, 1], half_spaces[row, 2], half_spaces[row, 3]
        for i in range(len(distances)):
            distance = a * coordinates[3 * i] + b * coordinates[3 * i + 1] + c * coordinates[3 * i + 2] + d
            distances[i] = distance if distance > distances[i] else distances[i]
    return distances


@jit.compile_serial
def fit_half_spaces(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return the tightest (K, 4) half-spaces around float32 `points`, with K <= LANES unit `normals`."""
    columns, coordinates = np.zeros(3 * LANES, np.float32), points.ravel()
    for row in range(len(normals)):
        columns[row], columns[LANES + row], columns[2 * LANES + row] = load_row(normals, row)
    a, b, c = simd.load(columns, 0), simd.load(columns, LANES), simd.load(columns, 2 * LANES)
    extents = simd.splat(-np.inf)
    for start in range(0, len(coordinates), 3):
        extent = a * simd.load_splat(coordinates, start) + b * simd.load_splat(coordinates, start + 1)
        extents = simd.maximum(extents, extent + c * simd.load_splat(coordinates, start + 2))
    simd.store(columns, 0, extents)
    half_spaces = np.empty((len(normals), 4), np.float32)
    for row in range(len(normals)):
        store_row(half_spaces, row, load_row(normals, row))
        half_spaces[row, 3] = -columns[row]
    return half_spaces


@jit.compile_serial
def transform_half_spaces(half_spaces: np.ndarray, transform: SimilarityTransform) -> np.ndarray:
    """Return (K, 4) `half_spaces` in the normalised frame of `transform`."""
    origin, axes, result = load_vector(transform.origin), load_matrix(transform.axes), half_spaces.copy()
    for row in range(len(half_spaces)):
        normal = load_row(half_spaces, row)
        store_row(result, row, apply_transposed(axes, normal))
        result[row, 3] = (compute_dot(normal, origin) + half_spaces[row, 3]) / transform.scale
    return result
