"""Chooses a viewpoint for a cloud whose sensor position is unknown."""

import numpy as np

from pc_completion.geometry.planes import Plane, find_planes
from pc_completion.geometry.points import compute_directions, compute_squared_norms, find_nearest_neighbours
from pc_completion.geometry.vectors import normalise_vector

# The length of the mean direction is 1 for a narrow view, 0.64 for a half turn and 0 for a full turn.
MAX_PANORAMIC_RESULTANT = 0.7
# Relative to the cloud's median radius.
PLANE_TOLERANCE = 0.015
VIRTUAL_SENSOR_HEIGHT = 3.0
MAX_RELATIVE_RANGE = 30.0
MAX_PLANE_COUNT = 3
# A plane with this fraction of the points is background.
MIN_BACKGROUND_FRACTION = 0.15
# In plane tolerances.
MAX_LOAD_HEIGHT = 15
# Most clouds are in their sensor's frame, so rejecting a plausible origin requires clear evidence.
MAX_HIDDEN_RATIO = 5
# Seen from its sensor, a cloud is one layer: points adjacent in direction rarely differ this much in range.
LAYER_RANGE_RATIO = 1.15
MAX_LAYERED_FRACTION = 0.2


def _is_single_layer(points: np.ndarray) -> bool:
    """Return whether `points` (n, 3) have one range per direction from the origin."""
    directions, ranges = compute_directions(points).astype(np.float32), np.sqrt(compute_squared_norms(points))
    adjacent_ranges = ranges[find_nearest_neighbours(directions, directions, 2)[:, -1]]
    is_layered = np.maximum(ranges, adjacent_ranges) > LAYER_RANGE_RATIO * np.minimum(ranges, adjacent_ranges)
    return bool(is_layered.mean() <= MAX_LAYERED_FRACTION)


def _compute_median_norm(vectors: np.ndarray) -> float:
    return float(np.sqrt(np.median(compute_squared_norms(vectors))))


def is_origin_plausible(probes: np.ndarray) -> bool:
    """Return whether a sensor at the origin could have measured the (n, 3) float64 `probes`, n >= 1."""
    centre = np.median(probes, axis=0)
    # A sensor's cloud spans a fair angle. One in map coordinates is tiny compared with its distance.
    max_range = MAX_RELATIVE_RANGE * _compute_median_norm(probes - centre)
    return bool(np.linalg.norm(centre) < max_range) and _is_single_layer(probes)


def _find_background_planes(points: np.ndarray, tolerance: float) -> list[tuple[Plane, int, int]]:
    """Return the large planes of `points` (n, 3), and the point counts just above and just below each."""
    planes: list[Plane] = []
    is_object = np.ones(len(points), bool)
    for plane in find_planes(points, tolerance, MAX_PLANE_COUNT, has_crossings=False):
        distances = np.abs(plane.compute_heights(points))
        if not planes or np.mean(is_object & (distances < tolerance)) >= MIN_BACKGROUND_FRACTION:
            planes.append(plane)
            is_object &= distances > 2 * tolerance
    results = []
    for plane in planes:
        interior = plane._replace(edge_offsets=0.85 * plane.edge_offsets)  # Excludes a table's rim.
        heights = plane.compute_heights(points)[is_object & interior.contains_projections(points)]
        heights = heights[np.abs(heights) < MAX_LOAD_HEIGHT * tolerance]
        results.append((plane, int(np.count_nonzero(heights > 0)), int(np.count_nonzero(heights < 0))))
    return results


def estimate_viewpoint(probes: np.ndarray, up: np.ndarray | None) -> tuple[np.ndarray, bool]:
    """Choose the origin if the cloud is consistent with a view from there, else a virtual sensor above it.

    Args:
        probes: (n, 3) float64 sample of the cloud's valid points, n >= 1.
        up: (3,) unit vector, or None.

    Returns:
        The (3,) position, and whether it is the origin. Surfaces need not face a virtual sensor.
    """
    centre = np.median(probes, axis=0)
    offsets = (probes - centre).astype(np.float32)
    radius, is_plausible = _compute_median_norm(offsets), is_origin_plausible(probes)
    if is_plausible and np.linalg.norm(compute_directions(probes).mean(axis=0)) < MAX_PANORAMIC_RESULTANT:
        return np.zeros(3), True

    tolerance, direction = PLANE_TOLERANCE * radius, np.zeros(3)
    for index, (plane, above_count, below_count) in enumerate(_find_background_planes(offsets, tolerance)):
        origin_height = float(plane.compute_heights(-centre))
        visible_count, hidden_count = (
            (above_count, below_count) if origin_height > 0 else (below_count, above_count)
        )
        # A sensor sees neither through a plane, nor a plane that it lies in.
        if hidden_count > MAX_HIDDEN_RATIO * (visible_count + 2) or (
            index == 0 and abs(origin_height) < 10 * tolerance
        ):
            is_plausible = False
        direction += plane.normal if above_count >= below_count else -plane.normal
    if is_plausible:
        return np.zeros(3), True
    if up is not None or np.linalg.norm(direction) < 0.5:
        direction = np.array([0.0, 0.0, 1.0]) if up is None else up
    return centre + VIRTUAL_SENSOR_HEIGHT * radius * normalise_vector(direction), False
