"""Turns a view's association into one action per object: reuse, fuse, replace or create."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from pc_completion.geometry.subsampling import subsample_rows
from pc_completion.tracking.association import associate_detections, has_similar_size
from pc_completion.tracking.consistency import (
    MAX_FREE_FRACTION,
    MIN_OVERLAP,
    Comparison,
    Verdict,
    compare_view,
    compute_coverage,
    compute_free_fraction,
    compute_intrusion,
    is_vacated,
)
from pc_completion.tracking.fusion import EMPTY_STORE, SHAPE_SAMPLE_COUNT, PointStore
from pc_completion.tracking.lifetime import SourceState
from pc_completion.tracking.rigid import RigidTransform
from pc_completion.tracking.samples import Samples
from pc_completion.tracking.track import TrackState
from pc_completion.tracking.views import Detection, ValidView

# The segmenter overrules the tracks once it has split or merged them in more consecutive views than it has
# agreed with them, within these limits.
MIN_REGROUPING_VIEW_COUNT = 10
MAX_REGROUPING_VIEW_COUNT = 30
# In surface spacings: the largest distance between parts that touch.
MAX_CONTACT_DISTANCE = 2.0
# The fraction of a surface that may be in free space while two tracks are merged.
MAX_MERGE_FREE_FRACTION = 0.03


@dataclass(frozen=True, eq=False)
class Action:
    """What to do with one object of a view.

    Attributes:
        track_id: The track to update, or None to create one.
        detection: The object's points, which may be a union of inputs or a part of one.
        input_indices: The inputs that belong to the track, largest first. Empty if it shares another's.
        store: The earlier points to fuse, registered to the view. None to reuse the current completion.
        offset: (3,) displacement of the object since its previous view, in metres.
        covered_ids: The other tracks that its largest input contains.
        absorbed_ids: The other tracks that are merged into it and end.
    """

    track_id: int | None
    detection: Detection
    input_indices: Sequence[int]
    store: PointStore | None = EMPTY_STORE
    offset: np.ndarray = field(default_factory=lambda: np.zeros(3))
    covered_ids: Sequence[int] = ()
    absorbed_ids: Sequence[int] = ()


def _should_regroup(consecutive_count: int, track: TrackState) -> bool:
    return consecutive_count >= min(
        max(track.single_count, MIN_REGROUPING_VIEW_COUNT), MAX_REGROUPING_VIEW_COUNT
    )


def _compute_gap(first: Samples, second: Samples) -> float:
    return float(first.compute_distances(second.points).min())


class ViewPlanner:
    """Plans the actions for one view. It modifies nothing.

    Args:
        view: The view, in the tracker's frame.
        tracks: The live tracks by id.
        source: The state of the view's source, including this view.
        expected_motion: The motion of the static tracks that the view's pose correction implies.
        fusion: Whether to fuse views.
    """

    def __init__(
        self,
        view: ValidView,
        tracks: Mapping[int, TrackState],
        source: SourceState,
        expected_motion: RigidTransform,
        fusion: bool,
    ) -> None:
        self._view, self._tracks, self._source = view, tracks, source
        self._expected_motion, self._fusion = expected_motion, fusion
        self._label_counts = Counter[Hashable](detection.label for detection in view.detections)
        self._observed_ids = {track_id for track_id in tracks if self._get_view_age(track_id) == 0}
        self._is_vacated = cache(lambda track_id: is_vacated(tracks[track_id].model, view))

    def plan_actions(self) -> list[Action]:
        """Return the actions. Every input index is in the `input_indices` of exactly one."""
        association = associate_detections(self._view, self._tracks, self._observed_ids, self._has_left)
        actions: list[Action] = []
        for track_id, indices in association.parts.items():
            if track_id in association.displaced:
                actions.append(self._plan_replacement(track_id, self._view.detections[indices[0]], indices))
            elif track_id in association.covered:
                actions += self._plan_merged_input(track_id, indices, association.covered[track_id])
            else:
                actions += self._plan_matched_inputs(track_id, indices)
        planned_indices = {index for action in actions for index in action.input_indices}
        return actions + [
            Action(None, detection, [index])
            for index, detection in enumerate(self._view.detections)
            if index not in planned_indices
        ]

    def _get_view_age(self, track_id: int) -> int | None:
        stamp = self._tracks[track_id].last_views.get(self._view.source)
        return None if stamp is None else self._source.view_index - stamp.view_index

    def _has_left(self, index: int, track_id: int) -> bool:
        track, view = self._tracks[track_id], self._view
        if view.can_observe_free_space:
            return self._is_vacated(track_id)
        # A label is evidence only in a view that is known to be complete and that has distinct labels.
        label = view.detections[index].label
        return (
            label is not None
            and label == track.label
            and self._label_counts[label] == 1 < len(self._label_counts)
            and not self._source.is_multipart
            and self._get_view_age(track_id) is not None
        )

    def _unite_inputs(self, indices: Sequence[int]) -> Detection:
        detections = [self._view.detections[index] for index in indices]
        if len(detections) == 1:
            return detections[0]
        points = np.concatenate([detection.points for detection in detections])
        return self._view.create_detection(points, detections[0].label)

    def _compare(self, track_id: int, detection: Detection) -> Comparison:
        assert detection.samples
        return compare_view(
            self._tracks[track_id].model, detection.samples, self._view, self._expected_motion
        )

    def _plan_replacement(self, track_id: int, detection: Detection, indices: Sequence[int]) -> Action:
        assert detection.samples
        track = self._tracks[track_id]
        offset = detection.samples.points.mean(axis=0) - track.model.last_input.points.mean(axis=0)
        return Action(track_id, detection, indices, offset=offset)

    def _plan_update(
        self, track_id: int, detection: Detection, indices: Sequence[int], comparison: Comparison
    ) -> Action:
        assert detection.samples
        track, (verdict, motion) = self._tracks[track_id], comparison
        if verdict is Verdict.CHANGED:
            return self._plan_replacement(track_id, detection, indices)
        if verdict is Verdict.REDUNDANT:
            is_reusable = self._fusion or (
                track.model.store.view_count == 1
                and compute_coverage(
                    track.model, detection.samples, self._view.compute_tolerance(detection.samples)
                )
                > 0.95
            )
            return Action(track_id, detection, indices, None if is_reusable else EMPTY_STORE)
        centre = track.model.surface.centre[None]
        offset = (motion.apply(centre) - self._expected_motion.apply(centre))[0]
        # In a fixed frame, a moving object may not be rigid. In a sensor's frame, every object moves.
        should_fuse = self._fusion and not (track.motion.is_moving and self._view.fixed_frame)
        return Action(
            track_id,
            detection,
            indices,
            track.model.store.transform(motion) if should_fuse else EMPTY_STORE,
            offset,
        )

    def _is_superseded(self, track_id: int, samples: Samples) -> bool:
        """Return whether an inconsistent detection replaces the track, rather than being a new neighbour."""
        track = self._tracks[track_id]
        tolerance = self._view.compute_tolerance(track.model.surface)
        if (
            compute_free_fraction(track.model.surface.points, self._view.visibility, tolerance)
            > MAX_FREE_FRACTION
        ):
            return (
                has_similar_size(samples, track)
                or self._is_vacated(track_id)
                or track_id not in self._observed_ids
            )
        if track_id in self._observed_ids:
            return False
        surface = track.model.surface
        overlap = (
            surface.find_correspondences(samples.points, self._view.sensor)
            .compute_inlier_mask(tolerance)
            .mean()
        )
        return (
            has_similar_size(samples, track)
            or max(overlap, compute_coverage(track.model, samples, tolerance)) >= 0.9
        )

    def _plan_matched_inputs(self, track_id: int, indices: Sequence[int]) -> Iterator[Action]:
        track, largest = self._tracks[track_id], self._view.detections[indices[0]]
        assert largest.samples
        if len(indices) > 1 and _should_regroup(track.split_count, track):
            max_gap = MAX_CONTACT_DISTANCE * track.model.surface.spacing
            others = [self._view.detections[index].samples for index in indices[1:]]
            # Parts with a gap between them are those of one occluded object.
            if any(other and _compute_gap(largest.samples, other) < max_gap for other in others):
                yield Action(track_id, largest, indices[:1])
                return
        detection = self._unite_inputs(indices)
        comparison = self._compare(track_id, detection)
        if comparison.verdict is not Verdict.CHANGED:
            yield self._plan_update(track_id, detection, indices, comparison)
        elif len(indices) > 1:
            yield from self._plan_matched_inputs(track_id, indices[:1])
        elif self._is_superseded(track_id, largest.samples):
            yield self._plan_replacement(track_id, largest, indices)

    def _is_same_object(self, track_id: int, other_id: int, parts: Mapping[int, Detection]) -> bool:
        """Return whether two tracks in one input are pieces of one object that an occluder divided."""
        track, other = self._tracks[track_id], self._tracks[other_id]
        if _should_regroup(other.merged_count, other):
            return True
        samples, other_samples = parts[track_id].samples, parts[other_id].samples
        max_gap = MAX_CONTACT_DISTANCE * max(track.model.surface.spacing, other.model.surface.spacing)
        if (
            not samples
            or not other_samples
            or _compute_gap(track.model.surface, other.model.surface) <= max_gap
        ):
            return False
        tolerance = self._view.compute_tolerance(other.model.surface)
        return _compute_gap(samples, other_samples) < max_gap and all(
            compute_coverage(model, part, tolerance) >= MIN_OVERLAP
            and compute_free_fraction(model.surface.points, self._view.visibility, tolerance)
            < MAX_MERGE_FREE_FRACTION
            and compute_intrusion(model, part.points, tolerance) < MAX_MERGE_FREE_FRACTION
            for model, part in ((track.model, samples), (other.model, other_samples))
        )

    def _plan_merged_input(
        self, track_id: int, indices: Sequence[int], covered_ids: Sequence[int]
    ) -> Iterator[Action]:
        """Partition an input that contains several tracks by the nearest observed surface."""
        view, detection, member_ids = self._view, self._unite_inputs(indices), [track_id, *covered_ids]
        points = view.correction.apply(detection.points)
        references = (
            Samples(subsample_rows(self._tracks[member_id].model.surface.points, SHAPE_SAMPLE_COUNT))
            for member_id in member_ids
        )
        owners = np.argmin([reference.compute_distances(points) for reference in references], axis=0)
        parts = {
            member_id: view.create_detection(detection.points[owners == row], self._tracks[member_id].label)
            for row, member_id in enumerate(member_ids)
        }
        absorbed_ids = [
            other_id for other_id in covered_ids if self._is_same_object(track_id, other_id, parts)
        ]
        separate_ids = [
            other_id for other_id in covered_ids if other_id not in absorbed_ids and parts[other_id].samples
        ]
        is_separate = np.isin(owners, [member_ids.index(other_id) for other_id in separate_ids])
        if is_separate.all():
            return
        remainder = view.create_detection(detection.points[~is_separate], detection.label)
        if absorbed_ids:
            store = self._tracks[track_id].model.store
            for other_id in absorbed_ids:
                store = store.merge(self._tracks[other_id].model.store)
            store = store.transform(self._expected_motion) if self._fusion else EMPTY_STORE
            action = Action(track_id, remainder, indices, store, absorbed_ids=absorbed_ids)
        else:
            action = self._plan_update(track_id, remainder, indices, self._compare(track_id, remainder))
        yield replace(action, covered_ids=separate_ids)
        for other_id in separate_ids:
            yield self._plan_update(other_id, parts[other_id], (), self._compare(other_id, parts[other_id]))
