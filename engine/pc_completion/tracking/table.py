"""The table of live tracks, and how a view's actions change it."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pc_completion.postprocessing.completion import Completion
from pc_completion.tracking import lifetime
from pc_completion.tracking.consistency import is_enclosed, is_vacated
from pc_completion.tracking.fusion import ObjectModel
from pc_completion.tracking.lifetime import SourceState
from pc_completion.tracking.motion import MotionState
from pc_completion.tracking.planning import Action
from pc_completion.tracking.pose_correction import PoseCorrection
from pc_completion.tracking.rigid import IDENTITY
from pc_completion.tracking.track import Track, TrackInput, TrackState, ViewStamp
from pc_completion.tracking.views import ValidView

TRACK_ID_COUNT = 2**32
# A position that is free in this many consecutive views is empty, even if a pose error could explain each.
MIN_FREE_VIEW_COUNT = 5

# The result of each action that was completed. An input without valid points has a completion but no model.
ActionResults = Mapping[Action, ObjectModel | Completion]


def _keep_box_axes(model: ObjectModel, previous: ObjectModel) -> ObjectModel:
    """Return `model` with a completion whose bounding box is oriented like that of `previous`."""
    box = previous.completion.box
    return replace(model, completion=replace(model.completion, reference_rotation=box and box.rotation))


@dataclass
class TrackTable:
    """Everything that an update modifies. The values are immutable, so `copy` gives a transaction.

    Attributes:
        tracks: The live tracks by id, oldest first.
        sources: The state of each camera by name.
        next_id: The next candidate id for a track whose label is not a free id.
        revision: The latest revision number.
        update_index: The number of processed calls.
    """

    tracks: dict[int, TrackState] = field(default_factory=dict)
    sources: dict[Hashable, SourceState] = field(default_factory=dict)
    next_id: int = 0
    revision: int = 0
    update_index: int = 0

    def copy(self) -> "TrackTable":
        """Return a table that can be modified independently."""
        return replace(self, tracks=dict(self.tracks), sources=dict(self.sources))

    def list_tracks(self) -> list[Track]:
        """Return a snapshot of each track, without inputs."""
        return [track.create_snapshot(track_id) for track_id, track in self.tracks.items()]

    def advance_time(self, view: ValidView) -> None:
        """Record one call of the view's source. A jump back in time clears the table."""
        previous = self.sources.get(view.source, SourceState())
        if view.timestamp < previous.timestamp - lifetime.MAX_REORDERING_SECONDS:
            self.tracks, self.sources = {}, {}
        self.sources = lifetime.advance_sources(self.sources, view)
        self.update_index += 1
        if self.sources[view.source].view_index != previous.view_index:
            self._remove_tracks(
                [key for key, track in self.tracks.items() if view.source in track.vacated_by]
            )

    def record_correction(self, correction: PoseCorrection, view: ValidView) -> None:
        """Store the correction of the uncorrected `view`, and move the other sources with the tracks."""
        for name, source in self.sources.items():
            self.sources[name] = replace(source, correction=correction.track_motion @ source.correction)
        self.sources[view.source] = replace(
            self.sources[view.source],
            sensor=view.sensor,
            correction=correction.view_motion,
            exact_pose_count=correction.exact_pose_count,
        )

    def remove_contradicted_tracks(
        self, actions: Sequence[Action], results: ActionResults, view: ValidView
    ) -> None:
        """End the tracks that `view` merges into another, sees through, or replaces by a larger object."""
        self._remove_tracks([track_id for action in actions for track_id in action.absorbed_ids])
        if not view.can_observe_free_space:
            return
        updated_ids = {action.track_id for action in actions}
        new_models = [
            result
            for action, result in results.items()
            if action.track_id is None and isinstance(result, ObjectModel)
        ]
        for track_id, track in list(self.tracks.items()):
            if track_id in updated_ids or not lifetime.can_contradict(view, track, self.sources):
                continue
            is_free = is_vacated(track.model, view, allow_pose_error=False)
            if is_free or track.free_count:
                track = self.tracks[track_id] = replace(
                    track, free_count=track.free_count + 1 if is_free else 0
                )
            has_left = is_free and (track.free_count >= MIN_FREE_VIEW_COUNT or is_vacated(track.model, view))
            if has_left or any(is_enclosed(track.model, model) for model in new_models):
                if self.sources[view.source].is_multipart:
                    # A later part of this view may still contain the object.
                    self.tracks[track_id] = replace(track, vacated_by=track.vacated_by | {view.source})
                else:
                    del self.tracks[track_id]

    def apply_actions(
        self, actions: Sequence[Action], results: ActionResults, view: ValidView
    ) -> list[Track]:
        """Update and create tracks.

        Args:
            actions: The view's actions.
            results: The result of each action that was completed.
            view: The view.

        Returns:
            A snapshot of each action's track, with its inputs. That of an input without valid points is
            not stored in the table.
        """
        labels, taken_ids = {detection.label for detection in view.detections}, set(self.tracks)
        track_ids, empty_tracks = {}, []
        for action in actions:
            result, label = results.get(action), action.detection.label
            track_id = (
                self._allocate_id(label, labels, taken_ids) if action.track_id is None else action.track_id
            )
            taken_ids.add(track_id)
            self.revision += result is not None
            if isinstance(result, Completion):
                inputs = (TrackInput(action.input_indices[0], None),)
                revision = self.revision
                empty_tracks.append(
                    Track(track_id, result, revision, revision, label, view.timestamp, 0, False, inputs)
                )
            else:
                self._record_observation(track_id, action, result, view)
                track_ids[action] = track_id
        return [
            self.tracks[track_id].create_snapshot(track_id, self._list_inputs(action, view))
            for action, track_id in track_ids.items()
        ] + empty_tracks

    def remove_ended_tracks(self, timeout: float, max_tracks: int, idle_seconds: float | None = None) -> None:
        """End the expired tracks, and those beyond `max_tracks`. See `lifetime.has_expired`."""
        self._remove_tracks(
            [
                track_id
                for track_id, track in self.tracks.items()
                if lifetime.has_expired(track, self.sources, timeout, idle_seconds)
            ]
        )
        self._remove_tracks(lifetime.select_evicted_tracks(self.tracks, self.sources, max_tracks))
        if any(source.is_offline for source in self.sources.values()):
            used_names = {name for track in self.tracks.values() for name in track.last_views}
            self.sources = {
                name: source
                for name, source in self.sources.items()
                if name in used_names or not source.is_offline
            }

    def _remove_tracks(self, track_ids: Sequence[int]) -> None:
        for track_id in track_ids:
            del self.tracks[track_id]

    def _allocate_id(
        self, label: Hashable, reserved_ids: Collection[Hashable], taken_ids: Collection[int]
    ) -> int:
        """Return `label` if it is a free uint32, else the next id that is neither taken nor reserved."""
        if (
            isinstance(label, int | float)
            and 0 <= label < TRACK_ID_COUNT
            and label % 1 == 0
            and label not in taken_ids
        ):
            return int(label)
        while True:
            track_id, self.next_id = self.next_id, (self.next_id + 1) % TRACK_ID_COUNT
            if track_id not in taken_ids and track_id not in reserved_ids:
                return track_id

    def _record_observation(
        self, track_id: int, action: Action, model: ObjectModel | None, view: ValidView
    ) -> None:
        assert action.detection.samples
        if action.track_id is None:
            assert model
            track = TrackState(model, self.revision, self.revision, MotionState(view.timestamp, view.sensor))
        else:
            track = self.tracks[track_id]
            if model:
                track = replace(track, model=_keep_box_axes(model, track.model), revision=self.revision)
        input_count = len(action.input_indices)
        stamp = ViewStamp(self.sources[view.source].view_index, view.timestamp)
        self.tracks[track_id] = replace(
            track,
            motion=track.motion.update(action.offset, action.detection.samples, view),
            label=action.detection.label,
            last_views={**track.last_views, view.source: stamp},
            update_index=self.update_index,
            vacated_by=frozenset(),
            free_count=0,
            single_count=track.single_count + (input_count == 1 and not action.covered_ids),
            split_count=track.split_count + 1 if input_count > 1 else 0,
            merged_count=track.merged_count + 1 if input_count == 0 else 0,
        )

    def _list_inputs(self, action: Action, view: ValidView) -> list[TrackInput]:
        indices = action.input_indices
        is_unfused = action.store is not None and not len(action.store.points)
        if (
            is_unfused
            and view.correction is IDENTITY
            and indices
            and action.detection is view.detections[indices[0]]
        ):
            return [TrackInput(indices[0], None)]
        covered = [self.tracks[track_id].model.completion for track_id in action.covered_ids]
        return [
            TrackInput(index, view.detections[index].points, view.correction, covered) for index in indices
        ]
