"""Find the objects that share one label although they stand well apart.

The points of a label are clustered into parts. Parts are then merged, nearest first, unless the gap between
them is wide for their size and no occluder explains it.
"""

import math
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from pc_completion.geometry.subsampling import subsample_rows

SAMPLE_POINT_COUNT = 256
VIEW_POINT_COUNT = 20_000
PROBE_POINT_COUNT = 1024
# Samples within this multiple of their median nearest-neighbour distance are connected.
LINK_SPACING_RATIO = 4.0
MIN_PART_POINT_COUNT, MIN_PART_SAMPLE_COUNT = 30, 5
# A part whose minor angular extent is under this fraction of its major one is a LiDAR ring.
MIN_ASPECT_RATIO = 0.06
# A far part is mask bleed if it is this narrow, or this near the silhouette, in the near part's angular size.
MAX_BLEED_WIDTH = 0.17
# Gaps, relative to the parts' diagonal. Parts are one object under the first; under the second, if one is
# behind the other; and under the third, if something in front covers the gap.
MIN_GAP, MIN_DEPTH_GAP, MIN_OCCLUDED_GAP = 0.5, 1.0, 3.0
# Where no return shows what is in the gap, it must be this fraction of the parts' summed lengths along it.
# The second applies if their surfaces lead into the gap, as those of one object with a piece missing do.
MIN_UNOBSERVED_GAP, MIN_CONTINUOUS_GAP = 0.6, 1.3
# Such surfaces have normals whose mean cosine with the gap's axis is below this.
MAX_CONTINUOUS_COSINE = 0.3
NORMAL_NEIGHBOUR_COUNT = 8
# Unless the gap is observed to be empty, a part with under this fraction of the other's points is outliers.
MIN_POINT_FRACTION = 0.1
GAP_PROBE_FRACTIONS = np.linspace(0.3, 0.7, 5)


class GapState(Enum):
    """What the sensor measured in the direction of a gap."""

    OCCLUDED = "occluded"
    EMPTY = "empty"
    UNOBSERVED = "unobserved"


@dataclass(frozen=True)
class SensorView:
    """All (N, 3) points of a cloud, and which of them are valid.

    Attributes:
        sensor: (3,) position of their sensor, or the origin if that is unknown.
        is_sensor_assumed: Whether it is unknown.
    """

    points: np.ndarray
    is_valid: np.ndarray
    sensor: np.ndarray
    is_sensor_assumed: bool

    @cached_property
    def has_sensor(self) -> bool:
        """Whether `sensor` is known, or the cloud is consistent with a view from the origin."""
        from pc_completion.geometry.viewpoint import is_origin_plausible

        if not self.is_sensor_assumed:
            return True
        return is_origin_plausible(self._sample_valid_points(PROBE_POINT_COUNT).astype(np.float64))

    @cached_property
    def rays(self) -> tuple[np.ndarray, np.ndarray]:
        """The (n, 3) unit directions and (n,) ranges of a sample of the valid points."""
        return compute_rays(self._sample_valid_points(VIEW_POINT_COUNT) - self.sensor)

    def _sample_valid_points(self, max_count: int) -> np.ndarray:
        return self.points.take(subsample_rows(np.flatnonzero(self.is_valid), max_count), axis=0)


def compute_rays(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, 3) unit directions and (n,) lengths of (n, 3) offsets from a sensor."""
    ranges = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
    return offsets / np.maximum(ranges, 1e-12)[:, None], ranges


def separate_objects(points: np.ndarray, view: SensorView) -> list[np.ndarray]:
    """Partition the points of one label into objects.

    Args:
        points: (n, 3) valid points.
        view: The cloud that they come from.

    Returns:
        The ascending indices into `points` of each object, largest first. Outliers join the nearest object.
    """
    single_object = [np.arange(len(points))]
    if len(points) < 2 * MIN_PART_POINT_COUNT:
        return single_object
    samples = subsample_rows(points, SAMPLE_POINT_COUNT) - view.sensor
    min_sample_count = max(MIN_PART_SAMPLE_COUNT, MIN_PART_POINT_COUNT * len(samples) / len(points))
    parts = _merge_parts(_cluster_samples(samples, min_sample_count), view)
    if len(parts) < 2:
        return single_object
    part_indices = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    assignment = part_indices[KDTree(np.concatenate(parts)).query(points - view.sensor)[1]]
    return sorted((np.flatnonzero(assignment == index) for index in range(len(parts))), key=len, reverse=True)


def _cluster_samples(samples: np.ndarray, min_sample_count: float) -> list[np.ndarray]:
    """Return the connected components of (k, 3) samples that have `min_sample_count` or more."""
    # Numba is slow to import, and the commands' help and the node's parameters do not need it.
    from pc_completion.geometry.components import label_point_components

    labels = label_point_components(samples, LINK_SPACING_RATIO)
    return [samples[labels == label] for label in np.flatnonzero(np.bincount(labels) >= min_sample_count)]


def _merge_parts(parts: list[np.ndarray], view: SensorView) -> list[np.ndarray]:
    """Merge (k, 3) parts, given relative to the sensor, until all that remain are separate objects."""
    objects = dict(enumerate(parts))
    gaps = {(i, j): cdist(parts[i], parts[j]).min() for i, j in combinations(objects, 2)}
    next_id = len(parts)
    while gaps:
        first, second = pair = min(gaps, key=gaps.__getitem__)
        if _is_separate(objects[first], objects[second], gaps.pop(pair), view):
            continue
        merged = np.concatenate([objects.pop(first), objects.pop(second)])
        gaps = {ids: gap for ids, gap in gaps.items() if first not in ids and second not in ids}
        gaps |= {(other_id, next_id): cdist(other, merged).min() for other_id, other in objects.items()}
        objects[next_id] = merged
        next_id += 1
    return list(objects.values())


def _is_separate(first: np.ndarray, second: np.ndarray, gap: float, view: SensorView) -> bool:
    smaller_diagonal, larger_diagonal = sorted(map(_estimate_diagonal, (first, second)))
    # The geometric mean lets a small object stand apart from a large one. The floor keeps fragments on.
    diagonal = max(np.sqrt(smaller_diagonal * larger_diagonal), 0.7 * larger_diagonal)
    if gap <= MIN_GAP * diagonal:
        return False
    near, far = sorted((first, second), key=lambda part: np.linalg.norm(part.mean(axis=0)))
    near_range, far_range = np.linalg.norm([near.mean(axis=0), far.mean(axis=0)], axis=1)
    is_shallow = gap < min(MIN_DEPTH_GAP * larger_diagonal, 2 * (far_range - near_range))
    if view.has_sensor and _is_same_silhouette(near, far, is_shallow):
        return False
    start, end = near.mean(axis=0), far.mean(axis=0)
    axis = (end - start) / max(np.linalg.norm(end - start), 1e-12)
    near_offsets, far_offsets = (near - start) @ axis, (far - start) @ axis
    gap_start, gap_end = start + near_offsets.max() * axis, start + far_offsets.min() * axis
    match _classify_gap(gap_start, gap_end, 0.1 * diagonal, view):
        case GapState.EMPTY:
            return True
        case GapState.OCCLUDED:
            min_gap = MIN_OCCLUDED_GAP * larger_diagonal
        case GapState.UNOBSERVED:
            cosine = (_compute_end_cosine(near, axis) + _compute_end_cosine(far, -axis)) / 2
            ratio = MIN_CONTINUOUS_GAP if cosine < MAX_CONTINUOUS_COSINE else MIN_UNOBSERVED_GAP
            min_gap = ratio * (np.ptp(near_offsets) + np.ptp(far_offsets))
    smaller_count, larger_count = sorted((len(near), len(far)))
    return bool(gap > min_gap and smaller_count >= MIN_POINT_FRACTION * larger_count)


def _estimate_diagonal(points: np.ndarray) -> float:
    """Return the diagonal of a uniform box with the points' variance, which does not depend on the axes."""
    offsets = points - np.einsum("ij->j", points) / len(points)
    return math.sqrt(12 * np.vdot(offsets, offsets) / len(points))


def _is_same_silhouette(near: np.ndarray, far: np.ndarray, is_shallow: bool) -> bool:
    """Return whether the parts are LiDAR rings, an object and its mask bleed, or its front and back."""
    near_directions, far_directions = compute_rays(near)[0], compute_rays(far)[0]
    near_width, near_length = _estimate_angular_size(near_directions)
    far_width, far_length = _estimate_angular_size(far_directions)
    if near_width < MIN_ASPECT_RATIO * near_length or far_width < MIN_ASPECT_RATIO * far_length:
        return True
    near_size = np.hypot(near_width, near_length)
    angles = cdist(far_directions, near_directions).min(axis=1)
    if np.quantile(angles, 0.9) < MAX_BLEED_WIDTH * near_size:
        return True
    return bool(
        angles.min() < MIN_GAP * near_size and (is_shallow or far_width < MAX_BLEED_WIDTH * near_size)
    )


def _estimate_angular_size(directions: np.ndarray) -> np.ndarray:
    """Return the minor and major side, in radians, of a uniform rectangle with the directions' covariance."""
    return np.sqrt(12 * np.linalg.eigvalsh(np.cov(directions.T))[1:].clip(0))


def _compute_end_cosine(part: np.ndarray, axis: np.ndarray) -> float:
    """Return the mean |cosine| between `axis` and the normals of the third of `part` farthest along it."""
    end_points = part[np.argsort(part @ axis)[-(len(part) // 3) :]]
    neighbours = part[cdist(end_points, part).argsort(axis=1)[:, :NORMAL_NEIGHBOUR_COUNT]]
    normals = np.linalg.svd(neighbours - neighbours.mean(axis=1, keepdims=True))[2][:, 2]
    return float(np.abs(normals @ axis).mean())


def _classify_gap(start: np.ndarray, end: np.ndarray, tolerance: float, view: SensorView) -> GapState:
    """Compare the ranges of probes on a segment with those of the returns in their directions."""
    if not view.has_sensor:
        # An occluder cannot be ruled out, and dividing one obstacle is worse than joining two.
        return GapState.OCCLUDED
    probe_directions, probe_ranges = compute_rays(start + GAP_PROBE_FRACTIONS[:, None] * (end - start))
    directions, ranges = view.rays
    nearest = [(directions @ probe).argmax() for probe in probe_directions]
    # Half the angle between the outer probes is less than that from a probe to either part.
    max_angle = np.linalg.norm(probe_directions[-1] - probe_directions[0]) / 2
    has_return = np.linalg.norm(directions[nearest] - probe_directions, axis=1) < max_angle
    range_differences = (ranges[nearest] - probe_ranges)[has_return]
    if np.count_nonzero(range_differences > tolerance) > len(GAP_PROBE_FRACTIONS) / 2:
        return GapState.EMPTY
    if np.count_nonzero(range_differences < -tolerance) > len(GAP_PROBE_FRACTIONS) / 2:
        return GapState.OCCLUDED
    return GapState.UNOBSERVED
