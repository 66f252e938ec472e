"""A track: the state that the tracker keeps, and the snapshot that it returns."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pc_completion.geometry.arrays import (
    concatenate_rows,
    count_true,
    find_indices,
    invert_mask,
    select_rows,
    subsample_points,
    take_rows,
    take_values,
)
from pc_completion.geometry.proximity import create_voxel_set, mark_contained_points
from pc_completion.postprocessing.completion import Completion
from pc_completion.postprocessing.merging import MAX_OBSERVED_POINT_COUNT, prepend_observations
from pc_completion.tracking.fusion import ObjectModel
from pc_completion.tracking.motion import MotionState
from pc_completion.tracking.rigid import IDENTITY, RigidTransform
from pc_completion_plugins import jit

# In diagonals. An input point is an inlier in or next to a voxel of the shape, and it replaces the shape's
# points in a finer voxel.
INLIER_VOXEL_SIZE = 0.03
REPLACEMENT_VOXEL_SIZE = 0.01


class ViewStamp(NamedTuple):
    """Identifies a view of one source: its number, and its time in seconds."""

    view_index: int
    timestamp: float


class TrackInput(NamedTuple):
    """One input of a track in the current call.

    Attributes:
        input_index: Its index in `objects`.
        points: (n, 3) valid points, or None if the track's completion was computed from exactly these.
        correction: Maps the input's coordinates to the tracker's frame.
        other_completions: Those of the other tracks that the input covers.
    """

    input_index: int
    points: np.ndarray | None
    correction: RigidTransform = IDENTITY
    other_completions: Sequence[Completion] = ()


@jit.compile_serial
def _merge_input(
    points: np.ndarray, shape: np.ndarray, confidence: np.ndarray, should_filter: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the points, `observed` and confidence of an input's inliers, followed by the rest of `shape`."""
    inliers = subsample_points(points, MAX_OBSERVED_POINT_COUNT)
    is_inlier = mark_contained_points(create_voxel_set(shape, INLIER_VOXEL_SIZE, True), inliers)
    if should_filter and count_true(is_inlier):
        inliers = select_rows(inliers, is_inlier)
    is_replaced = mark_contained_points(create_voxel_set(inliers, REPLACEMENT_VOXEL_SIZE, False), shape)
    indices = find_indices(invert_mask(is_replaced))
    observed, merged_confidence = prepend_observations(len(inliers), take_values(confidence, indices))
    return concatenate_rows(inliers, take_rows(shape, indices)), observed, merged_confidence


def _create_input_completion(completion: Completion, source: TrackInput) -> Completion:
    if source.points is None:
        return completion
    to_input, completions = source.correction.invert(), [completion, *source.other_completions]
    if to_input is not IDENTITY:
        completions = [part.transform(to_input.rotation, to_input.translation) for part in completions]
    shape, confidence = completions[0].points, completion.confidence
    if source.other_completions:
        shape = np.concatenate([part.points for part in completions])
        confidence = np.concatenate([part.confidence for part in completions])
    # A track's precision is that of the input which it was completed from.
    shape = shape.astype(source.points.dtype, copy=False)
    points, observed, confidence = _merge_input(source.points, shape, confidence, not completion.skipped)
    return replace(completions[0], points=points, observed=observed, confidence=confidence)


@dataclass(frozen=True, eq=False)
class Track:
    """An immutable snapshot of one tracked object.

    Attributes:
        track_id: A uint32 that is stable across views. A new track takes its label if that id is free.
        completion: The completion of the fused views, in the tracker's frame. It is the same Python object
            for as long as no view adds information.
        revision: Changes whenever `completion` does, and is never reused by the tracker.
        serial: Constant for the life of the track and, unlike `track_id`, never reused by the tracker.
        label: The label of the latest input, or None.
        last_seen: The timestamp of the latest view that contained the object, in seconds.
        view_count: The number of views that are fused in `completion`.
        is_moving: Whether the object moved repeatedly and has not yet come to rest.
    """

    track_id: int
    completion: Completion
    revision: int
    serial: int
    label: Hashable
    last_seen: float
    view_count: int
    is_moving: bool
    inputs: tuple[TrackInput, ...] = field(default=(), repr=False)

    @property
    def input_indices(self) -> tuple[int, ...]:
        """The indices in `objects` of this track's inputs in the current call, largest input first."""
        return tuple(source.input_index for source in self.inputs)

    @property
    def input_index(self) -> int | None:
        """The index in `objects` of the largest input, or None if the current call has none."""
        return self.inputs[0].input_index if self.inputs else None

    @cached_property
    def input_completions(self) -> tuple[Completion, ...]:
        """Per element of `input_indices`, that input's inliers as `observed`, then the rest of the shape."""
        return tuple(_create_input_completion(self.completion, source) for source in self.inputs)

    def select_inputs(self, start: int, stop: int) -> "Track":
        """Return this track with only the inputs whose index is in [start, stop), renumbered from 0."""
        if not self.inputs:
            return self
        inputs = (source for source in self.inputs if start <= source.input_index < stop)
        return replace(
            self, inputs=tuple(source._replace(input_index=source.input_index - start) for source in inputs)
        )


@dataclass(frozen=True, eq=False)
class TrackState:
    """What the tracker keeps of one object. It is immutable, so that a failed update changes nothing.

    Attributes:
        model: The stored points and their completion.
        revision: Identifies `model`.
        serial: Its first revision.
        motion: Whether and how it moves.
        label: The label of the latest input.
        last_views: Per source, the latest view that contained it.
        update_index: The number of the latest call that contained it, which orders tracks across sources.
        vacated_by: The sources that saw through its position, in a view that may still be arriving.
        free_count: The number of consecutive calls in which its position was free at the nominal pose.
        single_count: The number of views in which it was exactly one input.
        split_count: The number of consecutive views in which it was several inputs.
        merged_count: The number of consecutive views in which it was a part of another track's input.
    """

    model: ObjectModel
    revision: int
    serial: int
    motion: MotionState
    label: Hashable = None
    last_views: Mapping[Hashable, ViewStamp] = field(default_factory=dict)
    update_index: int = 0
    vacated_by: frozenset[Hashable] = frozenset()
    free_count: int = 0
    single_count: int = 0
    split_count: int = 0
    merged_count: int = 0

    def create_snapshot(self, track_id: int, inputs: Sequence[TrackInput] = ()) -> Track:
        """Return the public view of this state, with its `inputs` in the current call."""
        return Track(
            track_id,
            self.model.completion,
            self.revision,
            self.serial,
            self.label,
            max(stamp.timestamp for stamp in self.last_views.values()),
            self.model.store.view_count,
            self.motion.is_moving,
            tuple(inputs),
        )
