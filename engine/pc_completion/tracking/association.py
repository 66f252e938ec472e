"""Assigns the detections of a view to tracks, by geometry. A label only breaks ties."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from pc_completion.geometry.subsampling import subsample_rows
from pc_completion.tracking.consistency import (
    MAX_FREE_FRACTION,
    MIN_OVERLAP,
    SHAPE_TOLERANCE,
    compute_intrusion,
    compute_shape_overlap,
)
from pc_completion.tracking.samples import Samples
from pc_completion.tracking.track import TrackState
from pc_completion.tracking.views import ValidView

# The fraction of the detection or of the track that must be near the other for a match by proximity.
MIN_PROXIMITY_OVERLAP = 0.3
PROXIMITY_SAMPLE_COUNT = 128
# The fraction of a detection that must be on the completed shape to join a track as a part not seen before.
MIN_PART_OVERLAP = 0.9
# The fraction of a detection that must be on a second track for the detection to cover both.
MIN_COVERED_FRACTION = 0.04
LABEL_BONUS = 0.05
# Two detections can be the same object if neither extent differs by more than this ratio.
MAX_SIZE_RATIO = 1.5
MAX_MOVING_SIZE_RATIO = 2.5
# In widths of the object: how far it is followed without evidence that it has left its previous position.
MAX_UNCONFIRMED_STEP = 0.5
# In metres: how far it is followed with such evidence, or its own diagonal times this, if that is more.
MAX_CONFIRMED_STEP = 1.0
_FORBIDDEN_COST = 1e6


class Association(NamedTuple):
    """The result of association. A detection that appears nowhere in `parts` starts a new track.

    Attributes:
        parts: Per track id, the indices of its detections, largest first.
        covered: Per track id, the other tracks that its largest detection also contains.
        displaced: The ids of the tracks that were matched away from their previous position.
    """

    parts: dict[int, list[int]]
    covered: dict[int, list[int]]
    displaced: set[int]


def _compute_gate(view: ValidView, track: TrackState) -> float:
    shape = track.model.shape
    return max(SHAPE_TOLERANCE * shape.diagonal, view.compute_max_pose_error(shape, track.model.sensor))


def _iterate_nearby_pairs(
    samples: Mapping[int, Samples],
    tracks: Mapping[int, TrackState],
    compute_margin: Callable[[TrackState], float],
) -> Iterator[tuple[int, int]]:
    """Yield each (detection index, track id) whose bounding boxes are within the track's margin."""
    if not samples or not tracks:
        return
    track_ids, boxes = list(tracks), np.array([track.model.shape.aabb for track in tracks.values()])
    margins = np.array([compute_margin(track) for track in tracks.values()])[:, None]
    lows, highs = boxes[:, 0] - margins, boxes[:, 1] + margins
    for index, detection in samples.items():
        for row in np.flatnonzero(((detection.aabb[0] <= highs) & (detection.aabb[1] >= lows)).all(axis=1)):
            yield index, track_ids[row]


def _solve_assignment(costs: Mapping[tuple[int, int], float]) -> dict[int, int]:
    """Return the one-to-one map from detection index to track id with the lowest sum of `costs`."""
    if not costs:
        return {}
    indices, rows = np.unique([index for index, _ in costs], return_inverse=True)
    track_ids, columns = np.unique([track_id for _, track_id in costs], return_inverse=True)
    matrix = np.full((len(indices), len(track_ids)), _FORBIDDEN_COST)
    matrix[rows, columns] = list(costs.values())
    return {
        int(indices[row]): int(track_ids[column])
        for row, column in zip(*linear_sum_assignment(matrix), strict=True)
        if matrix[row, column] < _FORBIDDEN_COST
    }


def _compute_label_bonus(view: ValidView, index: int, track: TrackState) -> float:
    return LABEL_BONUS if track.label is not None and view.detections[index].label == track.label else 0.0


def has_similar_size(samples: Samples, track: TrackState) -> bool:
    """Return whether `samples` are about as wide and as long as the track's latest input or its surface."""
    max_ratio = MAX_MOVING_SIZE_RATIO if track.motion.is_moving else MAX_SIZE_RATIO
    return any(
        np.abs(np.log(samples.extents / reference.extents)).max() < np.log(max_ratio)
        for reference in (track.model.last_input, track.model.surface)
    )


def match_by_proximity(
    view: ValidView, samples: Mapping[int, Samples], tracks: Mapping[int, TrackState]
) -> dict[int, int]:
    """Match detections one to one with the tracks at their positions, allowing for a pose error.

    Args:
        view: The view.
        samples: The detections to match, by their index in the view.
        tracks: The candidate tracks by id.

    Returns:
        The track id of each matched detection index.
    """
    costs = {}
    for index, track_id in _iterate_nearby_pairs(samples, tracks, lambda track: _compute_gate(view, track)):
        track = tracks[track_id]
        gate = _compute_gate(view, track)
        forward = track.model.shape.compute_distances(
            subsample_rows(samples[index].points, PROXIMITY_SAMPLE_COUNT)
        )
        backward = samples[index].compute_distances(
            subsample_rows(track.model.surface.points, PROXIMITY_SAMPLE_COUNT)
        )
        if max(np.mean(forward < gate), np.mean(backward < gate)) >= MIN_PROXIMITY_OVERLAP:
            cost = (np.minimum(forward / gate, 2).mean() + np.minimum(backward / gate, 2).mean()) / 2
            costs[index, track_id] = float(cost) - _compute_label_bonus(view, index, track)
    return _solve_assignment(costs)


def _compute_surface_masks(
    view: ValidView, samples: Mapping[int, Samples], tracks: Mapping[int, TrackState]
) -> dict[int, dict[int, np.ndarray]]:
    """Return, per detection and nearby track, the mask of the samples on the track's observed surface."""
    masks: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
    for index, track_id in _iterate_nearby_pairs(
        samples, tracks, lambda track: view.compute_tolerance(track.model.shape)
    ):
        surface = tracks[track_id].model.surface
        matches = surface.find_correspondences(samples[index].points, view.sensor)
        masks[index][track_id] = matches.compute_inlier_mask(view.compute_tolerance(surface))
    return masks


def _is_unobserved_part(view: ValidView, samples: Samples, track: TrackState) -> bool:
    model, tolerance = track.model, view.compute_tolerance(track.model.surface)
    return (
        compute_shape_overlap(model, samples) >= MIN_PART_OVERLAP
        and float(np.median(model.shape.compute_distances(samples.points))) < 1.5 * tolerance
        and compute_intrusion(model, samples.points, tolerance) < MAX_FREE_FRACTION
    )


def _match_displaced(
    view: ValidView,
    samples: Mapping[int, Samples],
    tracks: Mapping[int, TrackState],
    has_left: Callable[[int, int], bool],
) -> dict[int, int]:
    def compute_max_step(track: TrackState) -> float:
        return MAX_CONFIRMED_STEP * max(1.0, track.model.shape.diagonal)

    costs = {}
    for index, track_id in _iterate_nearby_pairs(samples, tracks, compute_max_step):
        track, detection = tracks[track_id], samples[index]
        if not has_similar_size(detection, track):
            continue
        previous = track.model.last_input
        points = subsample_rows(detection.points, PROXIMITY_SAMPLE_COUNT) - track.motion.predict_offset(
            view.timestamp
        )
        distance = float(np.median(previous.compute_distances(points)))
        max_step = previous.diagonal if track.motion.is_moving else MAX_UNCONFIRMED_STEP * previous.extents[0]
        if distance < max_step or has_left(index, track_id):
            size_difference = float(np.abs(np.log(detection.extents / previous.extents)).sum())
            label_bonus = _compute_label_bonus(view, index, track)
            costs[index, track_id] = distance / compute_max_step(track) + size_difference - label_bonus
    return _solve_assignment(costs)


def associate_detections(
    view: ValidView,
    tracks: Mapping[int, TrackState],
    observed_ids: Collection[int],
    has_left: Callable[[int, int], bool],
) -> Association:
    """Assign detections to tracks, from the strongest evidence to the weakest.

    Args:
        view: The view, in the tracker's frame.
        tracks: The live tracks by id.
        observed_ids: The tracks that an earlier part of this view contained, which cannot have moved.
        has_left: Tells, for a detection index and a track id, whether the track may have moved that far.

    Returns:
        The assignment. A track may get several detections, and a detection may cover several tracks.
    """
    samples = {
        index: detection.samples for index, detection in enumerate(view.detections) if detection.samples
    }
    masks = _compute_surface_masks(view, samples, tracks)
    assigned: dict[int, int] = {}

    def get_unassigned(
        excluded_ids: Collection[int] = (),
    ) -> tuple[dict[int, Samples], dict[int, TrackState]]:
        taken_ids = {*assigned.values(), *excluded_ids}
        return (
            {index: detection for index, detection in samples.items() if index not in assigned},
            {track_id: track for track_id, track in tracks.items() if track_id not in taken_ids},
        )

    # 1. A detection on an observed surface belongs to that track, with any other parts of a split object.
    for index, track_masks in masks.items():
        overlaps = {track_id: float(mask.mean()) for track_id, mask in track_masks.items()}
        best_id = max(
            overlaps,
            key=lambda track_id: overlaps[track_id] + _compute_label_bonus(view, index, tracks[track_id]),
        )
        if overlaps[best_id] >= MIN_OVERLAP:
            assigned[index] = best_id
    # 2. The object was seen from a new side, or has moved slightly.
    assigned |= match_by_proximity(view, *get_unassigned())
    # 3. A further part of a matched object lies on its inferred side.
    matched_tracks = {track_id: tracks[track_id] for track_id in assigned.values()}
    for index, track_id in _iterate_nearby_pairs(get_unassigned()[0], matched_tracks, lambda _: 0.0):
        if index not in assigned and _is_unobserved_part(view, samples[index], tracks[track_id]):
            assigned[index] = track_id

    parts: dict[int, list[int]] = defaultdict(list)
    for index in sorted(assigned, key=lambda index: (-len(view.detections[index].points), index)):
        parts[assigned[index]].append(index)
    # 4. The segmenter has merged objects that touch.
    covered: dict[int, list[int]] = defaultdict(list)
    unavailable_ids = {*parts, *observed_ids}
    for track_id, (index, *_) in parts.items():
        is_explained = masks[index].get(track_id, np.False_)
        for other_id, mask in masks[index].items():
            if other_id not in unavailable_ids and np.mean(mask & ~is_explained) >= MIN_COVERED_FRACTION:
                covered[track_id].append(other_id)
                unavailable_ids.add(other_id)
    # 5. The object has moved away.
    displaced = _match_displaced(view, *get_unassigned(unavailable_ids), has_left)
    parts.update({track_id: [index] for index, track_id in displaced.items()})
    return Association(dict(parts), dict(covered), set(displaced.values()))
