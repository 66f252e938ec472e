"""Selects the plane that an object stands on, and derives up from it. Lengths are in object diagonals."""

from collections.abc import Sequence

import numpy as np

from pc_completion.geometry.arrays import (
    count_true,
    find_indices,
    find_ranked_value,
    mark_below,
    take_rows,
    take_values,
)
from pc_completion.geometry.planes import (
    MIN_UP_COSINE,
    Plane,
    compute_extent_distances,
    compute_plane_heights,
    extract_plane,
)
from pc_completion.geometry.vectors import (
    ZERO,
    Vector,
    add_scaled,
    compute_dot,
    create_vector_array,
    is_known,
    load_row,
    load_vector,
    normalise_vector,
    scale_to_unit,
    scale_vector,
    store_row,
    subtract_vectors,
)
from pc_completion_plugins import jit

PLANE_TOLERANCE = 0.025
MAX_PLANE_COUNT = 3
# The object and its neighbours occlude part of the plane, so the measured extent is dilated by this.
EXTENT_MARGIN = 0.2
# Limits on the fraction of a supported object's points: below the plane, as mask bleed beyond its edge is;
# below it and within its extent; and within its extent.
MAX_BELOW_FRACTION = 0.1
MAX_UNDERNEATH_FRACTION = 0.01
MIN_CONTAINED_FRACTION = 0.5
FULL_SUPPORT_FRACTION = 0.9
# Relative to its inlier count: a plane that more rays cross is not one solid surface.
MAX_SEE_THROUGH_FRACTION = 0.15
MAX_CONTACT_HEIGHT = 0.12
# In degrees. A plane that faces the sensor more directly than this might be a wall.
MIN_VIEW_ANGLE = 30.0

# It exceeds any height within the cropped scene.
_PARTIAL_SUPPORT_COST = 100.0


@jit.compile_serial
def _compute_height(plane: Plane, position: Vector) -> float:
    return compute_dot(subtract_vectors(position, load_vector(plane.origin)), load_vector(plane.normal))


@jit.compile_serial
def _is_solid(plane: Plane, scene_points: np.ndarray, sensor: Vector) -> bool:
    """Return whether few of the rays to `scene_points` cross the plane's extent."""
    heights, sensor_height = compute_plane_heights(plane, scene_points), _compute_height(plane, sensor)
    indices = find_indices(mark_below(heights, -3 * PLANE_TOLERANCE))
    crossings = take_rows(scene_points, indices)
    if is_known(sensor):
        # A table's own side is below it too, but the rays to that side do not cross the table.
        for i in range(len(indices)):
            ray, fraction = (
                subtract_vectors(load_row(crossings, i), sensor),
                sensor_height / (sensor_height - heights[indices[i]]),
            )
            store_row(crossings, i, add_scaled(sensor, fraction, ray))
    crossing_count = count_true(mark_below(compute_extent_distances(plane, crossings), -EXTENT_MARGIN / 2))
    inlier_count = count_true(mark_below(heights, PLANE_TOLERANCE)) - count_true(
        mark_below(heights, -PLANE_TOLERANCE)
    )
    return crossing_count <= MAX_SEE_THROUGH_FRACTION * inlier_count


@jit.compile_serial
def _measure_support(plane: Plane, points: np.ndarray) -> tuple[float, float]:
    """Return the fraction of `points` that `plane` supports, and the height of the lowest ones over it."""
    heights = compute_plane_heights(plane, points)
    is_contained = mark_below(compute_extent_distances(plane, points), EXTENT_MARGIN)
    below_indices = find_indices(mark_below(heights, -2 * PLANE_TOLERANCE))
    if len(below_indices) > MAX_BELOW_FRACTION * len(points) or count_true(
        take_values(is_contained, below_indices)
    ) > MAX_UNDERNEATH_FRACTION * len(points):
        return 0.0, 0.0
    return count_true(is_contained) / len(points), np.float64(find_ranked_value(heights, len(points) // 50))


@jit.compile_serial
def _adjust_plane(plane: Plane, margin: float, sign: float) -> Plane:
    """Return `plane` with its extent dilated by `margin`, and its normal multiplied by `sign`."""
    normal, edge_offsets = (
        create_vector_array(scale_vector(load_vector(plane.normal), sign)),
        plane.edge_offsets.copy(),
    )
    for edge in range(len(edge_offsets)):
        edge_offsets[edge] += margin
    return Plane(plane.origin, normal, plane.deviation, plane.edge_normals, edge_offsets)


@jit.compile_serial
def find_support_plane(
    points: np.ndarray, scene_points: np.ndarray, sensor: Vector, up: Vector
) -> tuple[Plane | None, bool]:
    """Find the nearest plane that the object is observed above, within the plane's extent.

    Args:
        points: (n, 3) float32 samples of the object, centred on it, in diagonals.
        scene_points: (m, 3) float32 samples of the scene near the object, in the same frame.
        sensor: The sensor's position in that frame, which may be unknown.
        up: A unit vector in that frame. If it is unknown, a plane of any orientation is accepted.

    Returns:
        The plane, with its normal towards the object, or None. And whether that normal is evidence of up:
        the object touches this plane alone, and the plane does not face the sensor as a wall would.
    """
    best, best_cost, contact_count, remaining = None, np.inf, 0, scene_points
    for index in range(MAX_PLANE_COUNT):
        plane, remaining = extract_plane(remaining, PLANE_TOLERANCE, up, True)
        if plane is None:
            continue
        if not is_known(up) and _compute_height(plane, sensor if is_known(sensor) else ZERO) < 0:
            plane = _adjust_plane(plane, 0.0, -1.0)
        fraction, height = _measure_support(plane, points)
        if (
            _compute_height(plane, sensor) <= 0
            or fraction < MIN_CONTAINED_FRACTION
            or not _is_solid(plane, scene_points, sensor)
        ):
            continue
        # A plane under only part of the object, such as a neighbour's top, yields to one under all of it.
        cost = height + _PARTIAL_SUPPORT_COST * (fraction < FULL_SUPPORT_FRACTION)
        if cost < best_cost:
            best, best_cost = _adjust_plane(plane, EXTENT_MARGIN, 1.0), cost
        contact_count += height < MAX_CONTACT_HEIGHT
        # With up, the dominant plane is usually the support, and no other needs to be fitted.
        if is_known(up) and index == 0 and contact_count:
            break
    if best is None:
        return best, False
    is_oblique = compute_dot(scale_to_unit(sensor), load_vector(best.normal)) < np.cos(
        np.radians(MIN_VIEW_ANGLE)
    )
    return best, contact_count == 1 and is_oblique


def estimate_scene_up(normals: Sequence[np.ndarray]) -> np.ndarray | None:
    """Average the support planes' unit `normals`, or return None unless a majority agree within MAX_TILT."""
    if not normals:
        return None
    stacked = np.array(normals)
    agreement = stacked @ stacked.T > MIN_UP_COSINE
    majority = agreement[agreement.sum(axis=1).argmax()]
    return normalise_vector(stacked[majority].sum(axis=0)) if majority.mean() > 0.5 else None
