"""Turn a queued cloud into a request: decode it, and find its viewpoint, scene and classes."""

import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from pc_completion.errors import CompletionError
from pc_completion.preprocessing.validation import compute_valid_mask, select_points
from pc_completion.stage_timing import time_stage
from pc_completion_ros.conversions.classes import ObjectClass, read_classes
from pc_completion_ros.conversions.point_cloud import read_points, read_segments
from pc_completion_ros.conversions.stamps import to_nanoseconds
from pc_completion_ros.nodes.companion_topic import CompanionTopic
from pc_completion_ros.nodes.diagnostics import Diagnostics
from pc_completion_ros.nodes.message_queue import QueuedMessage
from pc_completion_ros.pipeline import CompletionRequest, transform_scene
from pc_completion_ros.settings import Settings
from pc_completion_ros.tf.tree import TransformSource, get_frame_name
from pc_completion_ros.tf.viewpoint import Viewpoint, find_scene_pose, find_viewpoint

_INPUT_POLL_SECONDS = 0.005


class RequestReader:
    """Runs on the worker thread, where waiting for an input does not block the executor.

    Args:
        transforms: The TF buffer, if tf2_ros is installed.
        scenes: The `scene` topic.
        classes: The topic of class names, if vision_msgs is installed.
        diagnostics: Receives the sources of the viewpoint, and the scenes that are missing.
        log: Logs a line at the level INFO.
    """

    def __init__(
        self,
        transforms: TransformSource | None,
        scenes: CompanionTopic,
        classes: CompanionTopic | None,
        diagnostics: Diagnostics,
        log: Callable[[str], object],
    ) -> None:
        self._transforms, self._scenes, self._classes = transforms, scenes, classes
        self._diagnostics, self._log = diagnostics, log
        self._logged_label_zero: set[str] = set()
        self._expects_classes = True
        # The latest scene message, the frame that it was decoded in, and its points.
        self._decoded_scene: tuple[Any, str, np.ndarray] | None = None

    def read(
        self,
        message: QueuedMessage,
        settings: Settings,
        stopping: threading.Event,
        stage_seconds: dict[str, float],
    ) -> CompletionRequest:
        """Create the request for `message`. Its other inputs may take until `tf_timeout` after its arrival.

        Args:
            message: The queued cloud.
            settings: The current parameters.
            stopping: Ends any wait when set.
            stage_seconds: Receives the durations of the stages "transforms" and "read".

        Raises:
            CompletionError: The cloud is malformed, or exceeds a limit.
        """

        def wait() -> bool:
            is_within_timeout = time.monotonic() < message.arrival_time + settings.tf_timeout
            return is_within_timeout and not stopping.wait(_INPUT_POLL_SECONDS)

        header = message.cloud.header
        with time_stage(stage_seconds, "transforms"):
            viewpoint = find_viewpoint(header, settings, self._transforms, wait)
        with time_stage(stage_seconds, "read"):
            segments = read_segments(message.cloud, settings, viewpoint.sensor)
            try:
                scene = self._find_scene(message, viewpoint, settings, wait)
            except CompletionError as error:
                scene = None
                self._diagnostics.record_error("missing scenes", f"{self._scenes.subscription.name}: {error}")
            classes = self._find_classes(header, wait)
        if segments.label_zero and segments.label_zero not in self._logged_label_zero:
            self._logged_label_zero.add(segments.label_zero)
            self._log(f"Label 0 is taken as {segments.label_zero}; the parameter label_zero sets this")
        scene_source = "none" if segments.background is None else "background"
        values = {
            "sensor": viewpoint.sensor_source,
            "up": viewpoint.up_source,
            "fixed frame": viewpoint.fixed_frame or "none",
            "scene": scene_source if scene is None else self._scenes.subscription.name,
        }
        if segments.objects:
            values["label field"] = segments.label_field or "none"
        self._diagnostics.set_values(values)
        return CompletionRequest(header, segments, viewpoint, message.arrival_time, classes, scene)

    def _find_scene(
        self, message: QueuedMessage, viewpoint: Viewpoint, settings: Settings, wait: Callable[[], bool]
    ) -> np.ndarray | None:
        """Return the matching scene's valid points in the cloud's frame, or None without a publisher."""
        header = message.cloud.header
        frame, stamp = get_frame_name(header.frame_id), to_nanoseconds(header.stamp)
        while True:
            candidates = self._scenes.find_messages(min(message.frame.first_stamp, stamp), stamp)
            candidates.sort(key=lambda scene: get_frame_name(scene.header.frame_id) == frame)
            for scene in reversed(candidates):
                pose = find_scene_pose(scene.header, frame, viewpoint.sensor, settings, self._transforms)
                if pose is not None:
                    return self._decode_scene(scene, frame, pose, settings)
            if not (candidates or self._scenes.subscription.has_publishers):
                return None
            if not wait():
                raise CompletionError(
                    f"no scene from the cloud's sensor, with a transform to {frame}"
                    if candidates
                    else "no scene with the cloud's stamp arrived within tf_timeout"
                )

    def _decode_scene(self, scene: Any, frame: str, pose: np.ndarray, settings: Settings) -> np.ndarray:
        decoded = self._decoded_scene
        if decoded is None or decoded[0] is not scene or decoded[1] != frame:
            self._scenes.discard_older(scene)
            points = read_points(scene, settings.max_points)
            points = select_points(points, compute_valid_mask(points))
            if get_frame_name(scene.header.frame_id) != frame:
                points = transform_scene(points, pose)
            decoded = self._decoded_scene = scene, frame, points
        return decoded[2]

    def _find_classes(self, header: Any, wait: Callable[[], bool]) -> dict[int, ObjectClass]:
        if self._classes is None:
            return {}
        stamp = to_nanoseconds(header.stamp)
        while True:
            matches = [match for match in self._classes.find_messages(stamp, stamp) if match.header == header]
            # A publisher that has stopped sending classes delays one cloud only.
            if matches or not (
                self._expects_classes and self._classes.subscription.has_publishers and wait()
            ):
                break
        self._expects_classes = bool(matches) or not self._classes.subscription.has_publishers
        if matches:
            self._classes.discard_older(matches[0])
        return {label: value for match in matches for label, value in read_classes(match).items()}
