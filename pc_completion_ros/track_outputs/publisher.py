"""The thread that publishes the tracks and computes their meshes, off the path of the clouds."""

import threading
import time
from collections.abc import Callable, Mapping
from importlib.util import find_spec

from rclpy.node import Node

from pc_completion_ros.error_counter import describe_error
from pc_completion_ros.settings import Settings
from pc_completion_ros.tf.tree import TransformSource
from pc_completion_ros.track_outputs.base import TrackOutput
from pc_completion_ros.track_outputs.markers import MarkerOutput
from pc_completion_ros.tracked_object import TrackedObject
from pc_completion_ros.transport import POLL_SECONDS

_BUSY_POLL_SECONDS = 0.01
# An object's first mesh is sent as soon as possible. Later ones are limited, to leave the CPU to the clouds.
_MIN_REMESHING_INTERVAL_SECONDS = 0.5
_MAX_REMESHING_DUTY_CYCLE = 0.15


class TrackPublisher(threading.Thread):
    """Brings the markers and the planning scene up to date with the latest tracks, skipping earlier states.

    Boxes and removals take priority. Between them, it computes one mesh at a time, least recent first.

    Args:
        node: The publishing node.
        marker_topic: The topic of the markers.
        get_settings: Returns the current parameters.
        transforms: The TF buffer, if tf2_ros is installed.
        on_error: Called with the cause when an output fails.

    Attributes:
        stopping: Set this to end the thread and leave the published objects in place.
    """

    def __init__(
        self,
        node: Node,
        marker_topic: str,
        get_settings: Callable[[], Settings],
        transforms: TransformSource | None,
        on_error: Callable[[str], None],
    ) -> None:
        super().__init__(name="track publisher", daemon=True)
        self._get_settings, self._on_error = get_settings, on_error
        self._objects: Mapping[int, TrackedObject] | None = None
        self._creation_time = time.monotonic()
        self._updated = threading.Event()
        self.stopping = threading.Event()
        self._outputs: list[TrackOutput] = [MarkerOutput(node, marker_topic)]
        if find_spec("moveit_msgs"):
            from pc_completion_ros.track_outputs.planning_scene import PlanningSceneOutput

            self._outputs.insert(0, PlanningSceneOutput(node, get_settings, transforms, self._has_input))
        self._mesh_times: dict[tuple[TrackOutput, int], float] = {}
        self._next_remeshing_times = dict.fromkeys(self._outputs, 0.0)

    def update(self, objects: Mapping[int, TrackedObject]) -> None:
        """Set the live tracks by id. Any thread may call this, and it does not block."""
        self._objects = objects
        self._updated.set()

    def run(self) -> None:
        while not self.stopping.is_set():
            self._updated.clear()
            try:
                delay = self._publish_changes(self._objects or {})
            except Exception as error:
                delay = POLL_SECONDS
                # The publishers are destroyed under this thread when the process ends.
                if not self.stopping.is_set():
                    self._on_error(f"markers or collision objects failed: {describe_error(error)}")
            self._updated.wait(delay)

    def close(self) -> None:
        """End the thread, remove every published object, and destroy the publishers."""
        self.stopping.set()
        self._updated.set()
        if self.is_alive():
            self.join()
        for output in self._outputs:
            if output.poll_subscribers():
                output.publish_boxes({})
            output.close()

    def _has_input(self) -> bool:
        is_silent = time.monotonic() - self._creation_time > self._get_settings().silence_timeout
        return self._objects is not None or is_silent

    def _publish_changes(self, objects: Mapping[int, TrackedObject]) -> float:
        """Publish the boxes and at most one mesh per output. Return the seconds until the next call."""
        outputs = [output for output in self._outputs if output.poll_subscribers()]
        delay = min(
            [_BUSY_POLL_SECONDS if output.publish_boxes(objects) else POLL_SECONDS for output in outputs],
            default=POLL_SECONDS,
        )
        live_serials = {tracked.serial for tracked in objects.values()}
        self._mesh_times = {key: value for key, value in self._mesh_times.items() if key[1] in live_serials}
        for output in outputs:
            if outdated := output.list_outdated(objects):
                delay = min(delay, self._publish_next_mesh(output, outdated))
        return delay

    def _publish_next_mesh(self, output: TrackOutput, outdated: list[TrackedObject]) -> float:
        tracked = min(outdated, key=lambda tracked: self._mesh_times.get((output, tracked.serial), 0.0))
        previous_time, start = self._mesh_times.get((output, tracked.serial)), time.monotonic()
        if previous_time is not None:
            due_time = max(
                previous_time + _MIN_REMESHING_INTERVAL_SECONDS, self._next_remeshing_times[output]
            )
            if start < due_time:
                return due_time - start
        if not output.publish_mesh(tracked):
            return _BUSY_POLL_SECONDS
        now = self._mesh_times[output, tracked.serial] = time.monotonic()
        self._next_remeshing_times[output] = start + (now - start) / _MAX_REMESHING_DUTY_CYCLE
        return 0.0
