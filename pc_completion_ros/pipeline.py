"""The path from clouds to tracked objects that the node and the bag commands share. Needs no ROS."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, groupby
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from pc_completion.colours import warm_up_colour_transfer
from pc_completion.preprocessing.labels import Segments, split_by_label
from pc_completion.records import compute_completion_colours, pack_completions
from pc_completion_ros.conversions.stamps import is_time_jump, to_nanoseconds
from pc_completion_ros.settings import Settings
from pc_completion_ros.sources import MAX_SOURCE_COUNT, SourceClock
from pc_completion_ros.tf.tree import get_frame_name
from pc_completion_ros.tf.viewpoint import Viewpoint
from pc_completion_ros.tracked_object import TrackedObject

if TYPE_CHECKING:
    from pc_completion import Box, Completer, Completion
    from pc_completion.tracking import Track, Tracker, View
    from pc_completion_ros.conversions.classes import ObjectClass

# Within this distance of the origin, float32 resolves a tenth of a millimetre.
_FLOAT32_SCENE_RANGE_METRES = 500.0


def transform_scene(points: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Apply a (4, 4) `pose` to valid (n, 3) `points`, in float32 where that is precise enough."""
    is_near_origin = np.abs(pose[:3, 3]).max() < _FLOAT32_SCENE_RANGE_METRES
    return _transform_points(
        points, pose, np.result_type(points.dtype, np.float32) if is_near_origin else np.float64
    )


def _transform_points(points: np.ndarray, pose: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
    from pc_completion.geometry.selection import convert_to_kernel_input
    from pc_completion.geometry.transform import transform_from_local

    return transform_from_local(convert_to_kernel_input(points), pose[:3, 3].copy(), pose[:3, :3], dtype)


@dataclass(frozen=True, eq=False)
class CompletionRequest:
    """One decoded input message.

    Attributes:
        header: Its std_msgs/Header.
        segments: Its objects and background, in the header's frame.
        viewpoint: Its sensor, up direction and fixed frame.
        received_at: Its receive time in seconds, which is used only if the stamps do not advance.
        classes: The detector's class for each label that has one.
        scene: (n, 3) valid points of the entire view in the header's frame, which replace the background.
    """

    header: Any
    segments: Segments
    viewpoint: Viewpoint
    received_at: float = 0.0
    classes: Mapping[int, "ObjectClass"] = field(default_factory=dict)
    scene: np.ndarray | None = None

    @property
    def source(self) -> str:
        """The header's frame, which identifies the camera."""
        return get_frame_name(self.header.frame_id)

    @property
    def stamp(self) -> int:
        """The header's stamp, in nanoseconds."""
        return to_nanoseconds(self.header.stamp)

    @property
    def tracking_frame(self) -> str:
        """The fixed frame if the pose in it is known, else the header's frame."""
        return self.source if self.viewpoint.fixed_pose is None else str(self.viewpoint.fixed_frame)

    @property
    def pose(self) -> np.ndarray | None:
        """The (4, 4) matrix from the header's frame to `tracking_frame`, or None if they are the same."""
        return None if self.tracking_frame == self.source else self.viewpoint.fixed_pose


@dataclass(frozen=True, eq=False)
class CompletionResponse:
    """The result for one request. Each list has one element per input object.

    Attributes:
        request: The request.
        tracked_completions: The input's observed points and the rest of its track, in the tracking frame.
        tracked_objects: The track that the input belongs to.
    """

    request: CompletionRequest
    tracked_completions: list["Completion"]
    tracked_objects: list[TrackedObject]

    @property
    def labels(self) -> list[int]:
        """The input's labels."""
        return self.request.segments.labels

    @property
    def track_ids(self) -> list[int]:
        """The ids of the tracks."""
        return [tracked.track_id for tracked in self.tracked_objects]

    @cached_property
    def completions(self) -> list["Completion"]:
        """`tracked_completions` in the header's frame."""
        if self.request.pose is None:
            return self.tracked_completions
        inverse = np.linalg.inv(self.request.pose)
        return [result.transform(inverse[:3, :3], inverse[:3, 3]) for result in self.tracked_completions]

    @property
    def boxes(self) -> list["Box"]:
        """The bounding boxes of the tracks, in the header's frame."""
        boxes, pose = [tracked.box for tracked in self.tracked_objects], self.request.pose
        if pose is None:
            return boxes
        rotation, translation = pose[:3, :3], pose[:3, 3]
        return [
            box._replace(centre=(box.centre - translation) @ rotation, rotation=rotation.T @ box.rotation)
            for box in boxes
        ]

    @property
    def warnings(self) -> list[tuple[str, str]]:
        """The diagnostic category and cause of each problem with this response."""
        return [
            *(("suspect input", warning) for warning in self.request.segments.warnings),
            *(("missing transforms", problem) for problem in self.request.viewpoint.problems),
            *(("skipped", result.skipped) for result in self.tracked_completions if result.skipped),
        ]

    def pack_records(self, *, normals: bool = False) -> np.ndarray:
        """Return the records of `completed_objects`, or of its normals topic, in the header's frame."""
        return pack_completions(
            self.labels, self.completions, normals=normals, colours=self._colours, track_ids=self.track_ids
        )

    @cached_property
    def _colours(self) -> list[np.ndarray] | None:
        segments = self.request.segments
        return compute_completion_colours(self.completions, segments.objects, segments.colours)


class Pipeline:
    """Tracks and completes the objects of a stream of requests. Not thread-safe.

    There is one Tracker per tracking frame, so all cameras with the same fixed frame feed the same tracks.

    Args:
        completer: Completes the objects. It is an attribute, which may be replaced between calls.

    Attributes:
        stage_seconds: The duration of each stage in the latest call of `process`.
    """

    def __init__(self, completer: "Completer") -> None:
        # This imports PyTorch, which the node must not load before it is configured.
        from pc_completion.tracking import Tracker

        self.completer = completer
        self.stage_seconds: dict[str, float] = {}
        self._trackers: dict[str, Tracker] = {}
        self._clocks: dict[str, SourceClock] = {}
        self._source_frames: dict[str, set[str | None]] = {}
        # By tracking frame, then by the tracker's serial.
        self._objects: dict[str, dict[int, TrackedObject]] = {}
        self._serials = count()
        # A tracker's constructor warms up, which must not delay a request. So the others are copies of this.
        self._prototype_tracker = Tracker(completer)
        _warm_up_input_stages()

    @property
    def objects(self) -> dict[int, TrackedObject]:
        """A snapshot of every live track by id, hidden ones included."""
        return {tracked.track_id: tracked for frame in self._objects.values() for tracked in frame.values()}

    def process(self, requests: Sequence[CompletionRequest], settings: Settings) -> list[CompletionResponse]:
        """Update the tracks, and return one response per request.

        A stamp that jumps back by more than a second clears the tracks. After an exception the requests may
        be passed again, together or singly, and no view is fused twice.
        """
        clocks, timestamps, runs = dict(self._clocks), [], []
        epoch = 0
        for request in requests:
            if request.source in clocks and is_time_jump(request.stamp, clocks[request.source].stamp):
                clocks, epoch = {}, epoch + 1
            clock = clocks.get(request.source, SourceClock())
            clocks[request.source] = clock.advance(
                request.stamp, request.received_at, request.segments.objects
            )
            timestamps.append(clocks[request.source].timestamp)
            runs.append((epoch, request.tracking_frame))

        responses: list[CompletionResponse] = []
        stage_seconds: Counter[str] = Counter()
        current_epoch = 0
        for (epoch, frame), run in groupby(range(len(requests)), runs.__getitem__):
            if epoch != current_epoch:
                self.clear()
                current_epoch = epoch
            indices = list(run)
            tracker = self._prepare_tracker(frame, settings)
            run_requests = requests[indices[0] : indices[-1] + 1]
            results = tracker.update_views(_create_views(run_requests, [timestamps[i] for i in indices]))
            stage_seconds.update(tracker.stage_seconds)
            responses += map(self._create_response, run_requests, results)
        self._clocks = {source: clocks[source] for source in self._source_frames if source in clocks}
        self.stage_seconds = dict(stage_seconds)
        return responses

    def remove_expired(self, idle_seconds: float, settings: Settings) -> None:
        """End the tracks that the latest views lacked, `idle_seconds` after the latest request."""
        for frame in self._trackers:
            live_serials = {
                track.serial for track in self._prepare_tracker(frame, settings).remove_expired(idle_seconds)
            }
            objects = self._objects.get(frame, {})
            self._objects[frame] = {serial: objects[serial] for serial in objects if serial in live_serials}

    def handle_time_jump(self, now: int) -> None:
        """Clear the tracks if they are from before a jump back to `now`, in nanoseconds."""
        if any(is_time_jump(now, clock.stamp) for clock in self._clocks.values()):
            self.clear()

    def clear(self) -> None:
        """Forget every track and every source."""
        for tracker in self._trackers.values():
            tracker.clear()
        self._clocks, self._source_frames, self._objects = {}, {}, {}

    def _prepare_tracker(self, frame: str, settings: Settings) -> "Tracker":
        if frame not in self._trackers:
            self._trackers[frame] = copy.copy(self._prototype_tracker)
            self._trackers[frame].clear()
        tracker = self._trackers[frame]
        tracker.completer, tracker.fusion = self.completer, settings.fusion
        tracker.object_timeout, tracker.max_tracks = settings.object_timeout, settings.max_tracks
        return tracker

    def _create_response(self, request: CompletionRequest, tracks: list["Track"]) -> CompletionResponse:
        self._register_source(request)
        objects = self._update_objects(request, tracks)
        results = {
            index: (completion, objects[track.serial])
            for track in tracks
            for index, completion in zip(track.input_indices, track.input_completions, strict=True)
        }
        ordered = [results[index] for index in range(len(request.segments.objects))]
        return CompletionResponse(
            request, [result[0] for result in ordered], [result[1] for result in ordered]
        )

    def _register_source(self, request: CompletionRequest) -> None:
        """Record the request's frames, and discard the trackers that no source feeds any more."""
        self._source_frames.pop(request.source, None)
        # After a failed lookup the tracks in the fixed frame stay, beside temporary ones in the source's.
        self._source_frames[request.source] = {request.tracking_frame, request.viewpoint.fixed_frame}
        if len(self._source_frames) > MAX_SOURCE_COUNT:
            del self._source_frames[next(iter(self._source_frames))]
        for frame in set(self._trackers).difference(*self._source_frames.values()):
            del self._trackers[frame]
            self._objects.pop(frame, None)

    def _update_objects(self, request: CompletionRequest, tracks: list["Track"]) -> dict[int, TrackedObject]:
        frame = request.tracking_frame
        tracks = [track for track in tracks if len(track.completion.points)]
        previous_objects = self._objects.get(frame, {})
        objects = self._objects[frame] = {
            track.serial: previous_objects[track.serial]
            for track in tracks
            if track.serial in previous_objects
        }
        used_ids = set(self.objects)
        for track in tracks:
            previous = objects.get(track.serial)
            object_class = previous.object_class if previous else None
            if track.input_index is not None:
                object_class = request.classes.get(request.segments.labels[track.input_index], object_class)
            if (
                previous
                and previous.completion is track.completion
                and _is_same_class(previous, object_class)
            ):
                continue
            if previous:
                track_id, serial = previous.track_id, previous.serial
            else:
                # Another frame's tracker may be using this id.
                free_ids = (track_id for track_id in count() if track_id not in used_ids)
                track_id = next(free_ids) if track.track_id in used_ids else track.track_id
                serial = next(self._serials)
                used_ids.add(track_id)
            objects[track.serial] = TrackedObject(
                track_id, serial, frame, request.stamp, track.completion, object_class
            )
        return objects


def _warm_up_input_stages() -> None:
    """Compile the kernels that split, transform and colour a cloud, for both precisions."""
    warm_up_colour_transfer()
    grid = np.mgrid[:10, :10, 1:2].reshape(3, -1).T
    for dtype in (np.float32, np.float64):
        (points,) = split_by_label(
            grid.astype(dtype), np.arange(len(grid)).clip(max=1), organised=True
        ).objects
        transform_scene(points, np.eye(4))
        _transform_points(points, np.eye(4))


def _is_same_class(tracked: TrackedObject, object_class: "ObjectClass | None") -> bool:
    """Compare the names only: a score changes with every frame, and would have every marker resent."""
    return (tracked.object_class and tracked.object_class.name) == (object_class and object_class.name)


def _create_views(requests: Sequence[CompletionRequest], timestamps: Sequence[float]) -> list["View"]:
    """Transform each request to its tracking frame."""
    from pc_completion.tracking import View

    views: list[View] = []
    for index, (request, timestamp) in enumerate(zip(requests, timestamps, strict=True)):
        objects, sensor, up = request.segments.objects, request.viewpoint.sensor, request.viewpoint.up
        scene = request.segments.background if request.scene is None else request.scene
        if (pose := request.pose) is not None:
            # In float64, so that the observed points return to the header's frame unchanged.
            objects = [_transform_points(points, pose) for points in objects]
            sensor = None if sensor is None else pose[:3, :3] @ sensor + pose[:3, 3]
            up = None if up is None else pose[:3, :3] @ up
            previous = requests[index - 1]
            if (
                index
                and scene is previous.scene is not None
                and previous.pose is not None
                and np.array_equal(pose, previous.pose)
            ):
                # The tracker batches the parts of a view only if they share the scene array.
                scene = np.asarray(views[-1].scene)
            elif scene is not None:
                scene = transform_scene(scene, pose)
        labels = request.segments.labels if request.segments.label_field else None
        is_fixed = request.viewpoint.fixed_pose is not None
        views.append(View(objects, timestamp, sensor, up, scene, labels, request.source, is_fixed))
    return views
