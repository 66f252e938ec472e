"""Decides when a track is missing and when it ends, per source and on that source's clock."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from pc_completion.tracking.rigid import IDENTITY, RigidTransform
from pc_completion.tracking.track import TrackState
from pc_completion.tracking.views import ValidView, is_same_view

# A timestamp that is older than its source's latest by more than this is a jump back in time.
MAX_REORDERING_SECONDS = 1.0
# A source is offline once another one's clock has advanced this far without a view from it.
SOURCE_TIMEOUT_SECONDS = 10.0


@dataclass(frozen=True, eq=False)
class SourceState:
    """The progress of one camera.

    Attributes:
        view_index: The number of its current view, which may still be arriving.
        timestamp: The timestamp of its latest call, in seconds.
        previous_timestamp: That of its previous view, which is complete.
        part_count: The number of calls in the current view.
        had_parts: Whether the previous view took several calls.
        free_space_timestamp: The latest time at which it could have seen through a track.
        other_clocks: The first timestamp of each other source since its latest call.
        is_offline: Whether one of those has since advanced by SOURCE_TIMEOUT_SECONDS.
        sensor: (3,) uncorrected position of its sensor in the latest call, or None.
        correction: The pose correction of the latest call.
        exact_pose_count: A bounded count of the recent views whose poses needed no correction.
    """

    view_index: int = 0
    timestamp: float = -math.inf
    previous_timestamp: float = -math.inf
    part_count: int = 0
    had_parts: bool = False
    free_space_timestamp: float = -math.inf
    other_clocks: Mapping[Hashable, float] = field(default_factory=dict)
    is_offline: bool = False
    sensor: np.ndarray | None = None
    correction: RigidTransform = IDENTITY
    exact_pose_count: int = 0

    @property
    def is_multipart(self) -> bool:
        """Whether this source spreads a view over several calls."""
        return self.had_parts or self.part_count > 1

    def advance(self, view: ValidView) -> "SourceState":
        """Return the state after `view`, which is one call of this source."""
        state = self
        if not is_same_view(view.timestamp, self.timestamp):
            state = replace(
                self,
                view_index=self.view_index + 1,
                previous_timestamp=self.timestamp,
                part_count=0,
                had_parts=self.part_count > 1,
            )
        return replace(
            state,
            timestamp=view.timestamp,
            part_count=state.part_count + 1,
            free_space_timestamp=view.timestamp if view.can_observe_free_space else self.free_space_timestamp,
            other_clocks={},
            is_offline=False,
        )


def advance_sources(sources: Mapping[Hashable, SourceState], view: ValidView) -> dict[Hashable, SourceState]:
    """Return the state of every source after `view`, which is one call."""
    advanced = {view.source: sources.get(view.source, SourceState()).advance(view)}
    for name, source in sources.items():
        if name != view.source:
            clocks = {view.source: view.timestamp, **source.other_clocks}
            is_offline = source.is_offline or view.timestamp - clocks[view.source] > SOURCE_TIMEOUT_SECONDS
            advanced[name] = replace(source, other_clocks=clocks, is_offline=is_offline)
    return advanced


def is_in_view(track: TrackState, sources: Mapping[Hashable, SourceState]) -> bool:
    """Return whether a source's current view contains `track`, or may yet do so in a later part."""
    return any(
        sources[name].view_index - stamp.view_index <= sources[name].is_multipart
        and not sources[name].is_offline
        for name, stamp in track.last_views.items()
    )


def can_contradict(view: ValidView, track: TrackState, sources: Mapping[Hashable, SourceState]) -> bool:
    """Return whether `view` may end `track`: not if a newer view or another current view contains it."""
    return not any(
        (stamp.view_index == sources[name].view_index and not sources[name].is_offline)
        or (name == view.source and stamp.timestamp > view.timestamp)
        for name, stamp in track.last_views.items()
    )


def has_expired(
    track: TrackState,
    sources: Mapping[Hashable, SourceState],
    timeout: float,
    idle_seconds: float | None = None,
) -> bool:
    """Decide whether a track has been missing for too long, for every source that observed it.

    Args:
        track: The track.
        sources: The state of every source.
        timeout: How long a track may be missing, in seconds.
        idle_seconds: If set, the current views are complete, and this much time has passed since.

    Returns:
        False while a source has it in view, or could see through its position if it were gone.
    """
    if idle_seconds is not None and track.vacated_by:
        return True
    for name, stamp in track.last_views.items():
        source = sources[name]
        last_evidence = stamp.timestamp
        if not track.motion.is_moving:
            if source.free_space_timestamp == source.timestamp:
                return False
            last_evidence = max(last_evidence, source.free_space_timestamp)
        if source.is_offline:
            continue
        if idle_seconds is None:
            complete_view_index = source.view_index - 1
            now = source.previous_timestamp if source.is_multipart else source.timestamp
        else:
            complete_view_index, now = source.view_index, source.timestamp + idle_seconds
        if stamp.view_index >= complete_view_index or now - last_evidence <= timeout:
            return False
    return True


def select_evicted_tracks(
    tracks: Mapping[int, TrackState], sources: Mapping[Hashable, SourceState], max_tracks: int
) -> list[int]:
    """Return the ids of the longest unseen `tracks` beyond `max_tracks`. A track in view is never evicted."""
    if len(tracks) <= max_tracks:
        return []
    unseen_ids = [track_id for track_id, track in tracks.items() if not is_in_view(track, sources)]
    return sorted(unseen_ids, key=lambda track_id: tracks[track_id].update_index)[: len(tracks) - max_tracks]
