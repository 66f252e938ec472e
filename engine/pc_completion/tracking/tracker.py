"""The tracker: associate, fuse, complete, and end the tracks that are gone."""

import time
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from pc_completion.completer import STAGES, Completer
from pc_completion.errors import CompletionError
from pc_completion.geometry.directions import sample_sphere_directions
from pc_completion.geometry.selection import convert_to_kernel_input
from pc_completion.preprocessing.validation import compute_valid_mask, select_points, validate_list
from pc_completion.structures import Scene
from pc_completion.tracking.fusion import PointStore, create_model, select_fused_points
from pc_completion.tracking.planning import Action, ViewPlanner
from pc_completion.tracking.pose_correction import estimate_pose_correction
from pc_completion.tracking.rigid import IDENTITY
from pc_completion.tracking.table import ActionResults, TrackTable
from pc_completion.tracking.track import Track
from pc_completion.tracking.views import ValidView, View, group_parts

DEFAULT_OBJECT_TIMEOUT = 1.0
DEFAULT_MAX_TRACKS = 256


def _create_background(view: ValidView, neighbours: Sequence[np.ndarray]) -> np.ndarray | None:
    """Return the view's scene with the (n, 3) `neighbours` that are not completed, in the tracker's frame."""
    background = view.scene
    if background is None:
        return None
    if view.correction is not IDENTITY:
        # A transformed (0, 0, 0) would no longer be recognised as invalid.
        background = convert_to_kernel_input(background)
        background = select_points(background, compute_valid_mask(background))
    return view.correction.apply(np.concatenate([background, *neighbours]) if neighbours else background)


class Tracker:
    """Tracks objects across views on message time, and completes each from its fused views.

    One thread at a time may call it. The arguments are attributes, which may be changed between calls.

    Args:
        completer: Completes the objects. The tracker does not close it.
        object_timeout: The seconds after which a missing track ends, if it is moving or if the views have
            no scene, sensor or fixed frame.
        max_tracks: The number of tracks beyond which the longest unseen ones end. Visible ones never do.
        fusion: Whether to complete an object from its earlier views too.

    Attributes:
        stage_seconds: The durations of `track` and of the completer's stages, in the latest call.
    """

    def __init__(
        self,
        completer: Completer,
        *,
        object_timeout: float = DEFAULT_OBJECT_TIMEOUT,
        max_tracks: int = DEFAULT_MAX_TRACKS,
        fusion: bool = True,
    ) -> None:
        self.completer, self.object_timeout = completer, object_timeout
        self.max_tracks, self.fusion = max_tracks, fusion
        self.stage_seconds = dict.fromkeys(("track", *STAGES), 0.0)
        self._table = TrackTable()
        self._warm_up()

    @property
    def tracks(self) -> list[Track]:
        """Every live track, without input indices."""
        return self._table.list_tracks()

    def update(
        self,
        objects: Iterable[ArrayLike],
        timestamp: float,
        sensor: ArrayLike | None = None,
        up: ArrayLike | None = None,
        scene: ArrayLike | None = None,
        labels: Iterable[Hashable] | None = None,
        *,
        source: Hashable = None,
        fixed_frame: bool = True,
    ) -> list[Track]:
        """Add a view, or a part of one. All coordinates are in metres, in the same frame in every call.

        Args:
            objects: One (n, 3) array per object.
            timestamp: The view's time in seconds. Consecutive calls within 5 ms are parts of one view.
                A jump back by more than 1 s clears the tracks.
            sensor: (3,) position of the sensor, or None if unknown.
            up: (3,) direction against gravity, or None if unknown.
            scene: (n, 3) other measurements of this view, or None.
            labels: One hint per object, or None.
            source: Names the camera, if several feed the tracker. Each has its own views and clock.
            fixed_frame: False if the frame moves with the sensor. Missing tracks then end by timeout.

        Returns:
            Every live track, hidden ones included, oldest first. Each input belongs to exactly one.

        Raises:
            CompletionError: An argument has the wrong shape or type. If a call raises, nothing has changed.
        """
        return self.update_views([View(objects, timestamp, sensor, up, scene, labels, source, fixed_frame)])[
            0
        ]

    def update_views(self, views: Iterable[View]) -> list[list[Track]]:
        """Add several views atomically. Consecutive parts of one view share a network batch.

        Args:
            views: The arguments of one `update` call each, in order of arrival.

        Returns:
            Per element of `views`, what `update` returns.
        """
        start_time = time.perf_counter()
        self._check_settings()
        self.stage_seconds = dict.fromkeys(self.stage_seconds, 0.0)
        table, results = self._table.copy(), []
        for parts in group_parts(validate_list(views, "views")):
            for part in parts:
                table.advance_time(part)
            detections = [detection for part in parts for detection in part.detections]
            tracks = self._process_view(table, replace(parts[-1], detections=detections))
            bounds = accumulate((len(part.detections) for part in parts), initial=0)
            results += [
                [track.select_inputs(start, stop) for track in tracks] for start, stop in pairwise(bounds)
            ]
        self._table = table
        self.stage_seconds["track"] = time.perf_counter() - start_time - sum(self.stage_seconds.values())
        return results

    def remove_expired(self, elapsed_seconds: float) -> list[Track]:
        """End the missing tracks while no view arrives. Those in the latest views stay.

        Args:
            elapsed_seconds: The time since the latest call. The latest views are taken to be complete.

        Returns:
            Every live track, without input indices.
        """
        self._table.remove_ended_tracks(self.object_timeout, self.max_tracks, elapsed_seconds)
        return self.tracks

    def clear(self) -> None:
        """Forget every track and every source's clock."""
        self._table = TrackTable(revision=self._table.revision)

    def _check_settings(self) -> None:
        if not isinstance(self.object_timeout, Real) or not self.object_timeout >= 0:
            raise CompletionError(f"object_timeout is {self.object_timeout!r}, expected 0 or more seconds")
        if not isinstance(self.max_tracks, Integral) or self.max_tracks < 1:
            raise CompletionError(f"max_tracks is {self.max_tracks!r}, expected a positive integer")

    def _warm_up(self) -> None:
        """Compile the kernels for both precisions, with a second view that is registered and fused."""
        sphere = sample_sphere_directions(800)
        for dtype in (np.float32, np.float64):
            for timestamp, points in enumerate((sphere[:300], sphere[:400] + 0.02)):
                (track,) = self.update(
                    [points.astype(dtype)], timestamp, (0, 0, 5), (0, 1, 0), np.empty((0, 3), dtype)
                )[:1]
            _ = track.input_completions
            self.clear()

    def _process_view(self, table: TrackTable, view: ValidView) -> list[Track]:
        correction = estimate_pose_correction(view, table.tracks, table.sources[view.source])
        table.record_correction(correction, view)
        view = view.apply_correction(correction.view_motion, correction.is_verified)
        source = table.sources[view.source]
        actions = ViewPlanner(view, table.tracks, source, correction.track_motion, self.fusion).plan_actions()
        results = self._complete_actions(actions, view)
        table.remove_contradicted_tracks(actions, results, view)
        observed_tracks = table.apply_actions(actions, results, view)
        table.remove_ended_tracks(self.object_timeout, self.max_tracks)
        return list({track.track_id: track for track in (*table.list_tracks(), *observed_tracks)}.values())

    def _complete_actions(self, actions: Sequence[Action], view: ValidView) -> ActionResults:
        """Complete each action that has a store, in one batch."""
        clouds: dict[Action, np.ndarray] = {}
        stores: dict[Action, PointStore] = {}
        for action in actions:
            if action.store is not None:
                clouds[action] = view.correction.apply(action.detection.points)
                stores[action] = select_fused_points(action.store, clouds[action], view)
        if not clouds:
            return {}
        background = _create_background(
            view, [action.detection.points for action in actions if action not in clouds]
        )
        fused_points = [store.points for store in stores.values()]
        scene = Scene(list(clouds.values()), view.sensor, view.up, background, fused_points)
        (completions,) = self.completer.complete_scenes([scene])
        for stage, seconds in self.completer.stage_seconds.items():
            self.stage_seconds[stage] = self.stage_seconds.get(stage, 0.0) + seconds
        return {
            action: create_model(stores[action], points, completion, view) if len(points) else completion
            for (action, points), completion in zip(clouds.items(), completions, strict=True)
        }
