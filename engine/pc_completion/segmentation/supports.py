"""Finds the horizontal planes that objects stand on: tables, floors and the ground."""

from typing import NamedTuple

import numpy as np

from pc_completion.geometry.planes import MAX_TILT, MIN_INLIER_COUNT, Plane, find_planes
from pc_completion.geometry.points import compute_principal_axes
from pc_completion.segmentation.graph import SurfaceGraph, label_components, propagate_labels
from pc_completion.segmentation.sampling import select_evenly

MAX_CANDIDATE_COUNT = 6
FIT_POINT_COUNT = 600
GROUND_POINT_COUNT = 3000
# In voxel sizes: the bounds on a plane's half thickness, which is otherwise 3 standard deviations.
MIN_THICKNESS, MAX_THICKNESS = 0.6, 1.5
# In voxel sizes. A plane that passes closer to the sensor is a scan line or an occlusion edge.
MIN_SENSOR_HEIGHT = 5.0
# In voxel sizes. Outdoors, horizontal surfaces this close to the plane are ground too.
MAX_GROUND_UNEVENNESS = 4.0
MIN_INLIER_COSINE = float(np.cos(np.radians(30)))
MIN_SCAN_AXIS_COSINE = float(np.cos(np.radians(45)))
MIN_PARALLEL_COSINE = float(np.cos(np.radians(MAX_TILT)))
# Fractions of all voxels: for a candidate plane, and for a support with no object touching it.
MIN_PLANE_FRACTION = 0.015
MIN_EMPTY_PLANE_FRACTION = 0.15
# The diameter over the range at which a raised plane is a table, and not the top of an object.
MIN_TABLE_ANGLE = 0.45
# Relative to a table, or to the largest plane if that is smaller. A smaller plane is a face of an object.
MIN_RELATIVE_PLANE_SIZE = 0.6
# A large plane of another orientation with this fraction of the main support's score is a support too, so
# that confusing a table with a wall loses no object.
MIN_RIVAL_SCORE_FRACTION = 0.3


class Support(NamedTuple):
    """A plane whose normal faces the sensor, and its relation to the V voxels of a view.

    Attributes:
        plane: The plane and its extent.
        heights: (V,) signed distances to the plane, in voxel sizes.
        thickness: The largest absolute height of a voxel on the plane.
        is_inlier: (V,) whether a voxel lies on the plane and is parallel to it, inside the extent or not.
    """

    plane: Plane
    heights: np.ndarray
    thickness: float
    is_inlier: np.ndarray


def _fit_support(graph: SurfaceGraph, indices: np.ndarray, axis: np.ndarray | None) -> Support | None:
    """Fit the dominant plane of the voxels at `indices`, perpendicular to `axis` if that is not None."""
    if not len(indices):
        return None
    tolerance = float(graph.voxel_sizes[indices].mean())
    planes = find_planes(graph.points.take(indices, axis=0), tolerance, 1, axis, has_crossings=False)
    if not planes or abs(offset := planes[0].origin @ planes[0].normal) < MIN_SENSOR_HEIGHT * tolerance:
        return None
    plane = planes[0]._replace(normal=-np.sign(offset) * planes[0].normal)
    normal = plane.normal.astype(np.float32)
    heights = (graph.points @ normal + np.float32(abs(offset))) / graph.voxel_sizes
    thickness = float(np.clip(3 * plane.deviation / tolerance, MIN_THICKNESS, MAX_THICKNESS))
    cosines = graph.normals @ normal
    is_inlier = (np.abs(heights) < thickness) & ((cosines > MIN_INLIER_COSINE) | (cosines == 0))
    return Support(plane, heights, thickness, is_inlier)


def find_ground(graph: SurfaceGraph, axis: np.ndarray, is_up: bool) -> list[Support]:
    """Find the dominant horizontal planes below and above the sensor. Their voxels need not be connected.

    Args:
        graph: The view.
        axis: (3,) a vertical unit vector.
        is_up: Whether `axis` is the known up direction. If not, it may be 45 degrees off or point down, and
            the nearer of two planes is the ground.

    Returns:
        The ground and then the ceiling, as far as the view shows them.
    """
    cosines, heights = np.abs(graph.normals @ axis.astype(np.float32)), graph.points @ axis.astype(np.float32)
    min_cosine = MIN_INLIER_COSINE if is_up else MIN_SCAN_AXIS_COSINE
    is_flat = (cosines > min_cosine) | (cosines == 0)
    supports = []
    for is_on_side in (heights < 0, heights > 0):
        support = _fit_support(
            graph,
            select_evenly(np.flatnonzero(is_flat & is_on_side), GROUND_POINT_COUNT),
            axis if is_up else None,
        )
        if support is None or abs(support.plane.normal @ axis) < min_cosine:
            continue
        if support.is_inlier.mean() >= MIN_PLANE_FRACTION:
            is_uneven_ground = is_flat & (np.abs(support.heights) < MAX_GROUND_UNEVENNESS)
            supports.append(support._replace(is_inlier=support.is_inlier | is_uneven_ground))
    return (
        supports
        if is_up
        else sorted(supports, key=lambda support: -support.plane.origin @ support.plane.normal)
    )


class _Candidate(NamedTuple):
    """A planar region: its voxels, their centroid, the normal towards the sensor, and diameter over range."""

    indices: np.ndarray
    origin: np.ndarray
    normal: np.ndarray
    angular_size: float


def _collect_candidates(graph: SurfaceGraph, regions: np.ndarray, up: np.ndarray | None) -> list[_Candidate]:
    sizes, candidates = np.bincount(regions), []
    large_regions = np.flatnonzero(sizes[1:] >= max(MIN_PLANE_FRACTION * len(regions), MIN_INLIER_COUNT)) + 1
    for region in large_regions[np.argsort(-sizes[large_regions], kind="stable")]:
        indices = np.flatnonzero(regions == region)
        origin, axes, deviations = compute_principal_axes(graph.points.take(indices, axis=0))
        normal = -np.copysign(1, axes[:, 0] @ origin) * axes[:, 0]
        if up is None or normal @ up > MIN_PARALLEL_COSINE:
            # A uniform distribution is sqrt(12) standard deviations wide.
            candidates.append(
                _Candidate(indices, origin, normal, np.sqrt(12) * deviations[2] / np.linalg.norm(origin))
            )
        if len(candidates) == MAX_CANDIDATE_COUNT:
            break
    max_size = max((candidate.angular_size for candidate in candidates), default=0.0)
    min_size = MIN_RELATIVE_PLANE_SIZE * min(max_size, MIN_TABLE_ANGLE)
    return [candidate for candidate in candidates if candidate.angular_size >= min_size]


def _compute_loads(graph: SurfaceGraph, candidates: list[_Candidate]) -> np.ndarray:
    """Return the fraction of the view that rests on each candidate.

    A connected component that touches several candidates is shared in proportion to its contacts.
    """
    labels = np.zeros(len(graph.points), np.int32)
    for label, candidate in enumerate(candidates, start=1):
        labels[candidate.indices] = label
    is_unlabelled = labels == 0
    components = label_components(graph, is_unlabelled)
    nearby_labels = propagate_labels(graph, labels, is_unlabelled, 2) * is_unlabelled
    sizes = np.bincount(components)
    contact_counts = np.zeros((len(candidates), len(sizes)))
    for label, candidate in enumerate(candidates, start=1):
        indices = np.flatnonzero(nearby_labels == label)
        heights = (graph.points.take(indices, axis=0) - candidate.origin) @ candidate.normal
        indices = indices[heights > MAX_THICKNESS * graph.voxel_sizes[indices]]
        contact_counts[label - 1] = np.bincount(components[indices], minlength=len(sizes))
    return contact_counts / contact_counts.sum(axis=0).clip(1) @ sizes / len(labels)


def find_supports(graph: SurfaceGraph, regions: np.ndarray, up: np.ndarray | None) -> list[Support]:
    """Choose the support planes among a view's planar regions.

    Args:
        graph: The view.
        regions: (V,) labels from `label_planar_regions`.
        up: (3,) unit vector. With None, it is the normal of the parallel planes that carry the most.

    Returns:
        The main support, then any others, such as the floor below it. It is empty if there is none.
    """
    if not (candidates := _collect_candidates(graph, regions, up)):
        return []
    fractions = np.array([len(candidate.indices) for candidate in candidates]) / len(regions)
    loads = _compute_loads(graph, candidates)
    # Seen from above, objects hide their contacts, so area alone counts a little too.
    scores = fractions * (loads + 0.05 * fractions * (fractions >= MIN_EMPTY_PLANE_FRACTION))
    normals = np.array([candidate.normal for candidate in candidates])
    is_parallel = normals @ normals.T > MIN_PARALLEL_COSINE
    is_horizontal = is_parallel[np.argmax(is_parallel @ scores)]
    supports: list[Support] = []
    for index in np.lexsort((-scores, ~is_horizontal)):
        candidate = candidates[index]
        is_table = loads[index] > 0 and candidate.angular_size >= MIN_TABLE_ANGLE
        if not supports:
            is_support = scores[index] > 0
        elif is_horizontal[index]:
            is_support = is_table or supports[0].heights[candidate.indices].mean() < 2 * MAX_THICKNESS
        else:
            is_support = is_table and scores[index] >= MIN_RIVAL_SCORE_FRACTION * scores.max()
        if is_support and (
            support := _fit_support(graph, select_evenly(candidate.indices, FIT_POINT_COUNT), None)
        ):
            supports.append(support)
    return supports
