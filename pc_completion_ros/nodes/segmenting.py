"""The node that makes `segmented_objects` from an unsegmented cloud."""

import threading
import time
from functools import partial
from typing import Any

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2

from pc_completion.colours import OPAQUE_ALPHA, decode_packed_colours
from pc_completion.preprocessing.labels import MAX_LABEL
from pc_completion.profiling.scenes import create_primitive_grid, render_tabletop
from pc_completion.segmentation import segment_objects
from pc_completion_ros.conversions.point_cloud import (
    CloudReader,
    create_cloud_message,
    create_labelled_records,
    is_empty,
)
from pc_completion_ros.error_counter import ErrorCounter, describe_error
from pc_completion_ros.nodes.parameters import Parameters
from pc_completion_ros.sensor_settings import SegmenterSettings
from pc_completion_ros.settings import Settings
from pc_completion_ros.tf.tree import TransformSource
from pc_completion_ros.tf.viewpoint import find_viewpoint, is_tf_installed
from pc_completion_ros.transport import POLL_SECONDS
from pc_completion_ros.transport.qos import (
    LOSS_REMEDY,
    AdaptiveQosSubscription,
    create_reliable_publisher,
    create_wall_timer,
)

_SILENCE_REPORT_SECONDS = 10.0
_TF_POLL_SECONDS = 0.005
_MAX_PENDING_FRAME_IDS = 16
_LOSS_CAUSE = f"DDS lost best-effort clouds: {LOSS_REMEDY}"


class SegmenterNode(Node):
    """Labels each cloud on a worker thread. Under load, only each sensor's latest cloud waits."""

    def __init__(self, stopping: threading.Event) -> None:
        super().__init__("pc_completion_segmenter")
        self._stopping = stopping
        self._settings = Parameters(self, SegmenterSettings)
        # Guards the pending clouds and the error counter, which both threads use.
        self._condition = threading.Condition()
        self._errors = ErrorCounter(self.get_logger().warning)
        self._pending_clouds: dict[str, tuple[PointCloud2, float]] = {}
        self._transforms: TransformSource | None = None
        if is_tf_installed():
            from tf2_ros import TransformListener

            from pc_completion_ros.tf.buffer import TransformBuffer

            self._transforms = TransformBuffer()
            self._tf_listener = TransformListener(self._transforms, self)
        self._publisher = create_reliable_publisher(self, PointCloud2, "segmented_objects")
        self._input = AdaptiveQosSubscription(
            self, PointCloud2, "cloud", self._receive_cloud, partial(self._report, "lost", _LOSS_CAUSE)
        )
        self._input.open()
        self._silence_timer = create_wall_timer(self, _SILENCE_REPORT_SECONDS, self._report_silence)
        threading.Thread(target=self._run_worker, name="segmenter", daemon=True).start()

    def _receive_cloud(self, cloud: PointCloud2) -> None:
        self._silence_timer.cancel()
        with self._condition:
            if cloud.header.frame_id in self._pending_clouds:
                self._report("dropped", "overload: a later cloud of the same frame_id has arrived")
            self._pending_clouds[cloud.header.frame_id] = cloud, time.monotonic()
            if len(self._pending_clouds) > _MAX_PENDING_FRAME_IDS:
                del self._pending_clouds[next(iter(self._pending_clouds))]
                self._report("dropped", f"overload: more than {_MAX_PENDING_FRAME_IDS} frame_ids are queued")
            self._condition.notify()

    def _run_worker(self) -> None:
        # This compiles the kernels while the other nodes start.
        frame = render_tabletop(create_primitive_grid(3), resolution=(160, 120))
        segment_objects(frame.points, frame.sensor)
        self.get_logger().info(f"Segmenting {self._input.name}")
        while not self._stopping.is_set():
            with self._condition:
                if not self._condition.wait_for(lambda: self._pending_clouds, POLL_SECONDS):
                    continue
                cloud, arrival_time = self._pending_clouds.pop(next(iter(self._pending_clouds)))
            try:
                self._publisher.publish(
                    create_cloud_message(cloud.header, self._segment(cloud, arrival_time))
                )
            except Exception as error:
                # The publisher is destroyed while the process ends.
                if not self._stopping.is_set():
                    self._report("refused", describe_error(error))

    def _segment(self, cloud: Any, arrival_time: float) -> np.ndarray:
        """Return the labelled records of `cloud`, in its shape."""
        if is_empty(cloud):
            return create_labelled_records(np.empty((0, 3), np.float32), np.empty(0, np.uint32))
        settings = self._settings.current
        reader = CloudReader(cloud, settings.max_points)
        points, colours = reader.read_positions(), reader.get_colours()

        def wait_for_transforms() -> bool:
            is_in_time = time.monotonic() < arrival_time + settings.tf_timeout
            return is_in_time and not self._stopping.wait(_TF_POLL_SECONDS)

        frames = Settings(sensor_frame=settings.sensor_frame, gravity_frame=settings.gravity_frame)
        viewpoint = find_viewpoint(cloud.header, frames, self._transforms, wait_for_transforms)
        for problem in viewpoint.problems:
            self._report("missing transforms", problem)
        labels = segment_objects(points, sensor=viewpoint.sensor, up=viewpoint.up)
        if min(points.shape[:2]) == 1:
            # In an unorganised cloud, label 0 would be an object.
            labels = np.where(labels == 0, np.uint32(MAX_LABEL), labels.astype(np.uint32))
        if colours is not None:
            colours = decode_packed_colours(colours) | OPAQUE_ALPHA
        return create_labelled_records(points, labels.reshape(points.shape[:2]), colours)

    def _report(self, category: str, cause: str, count: int = 1) -> None:
        with self._condition:
            self._errors.add(category, cause, count)

    def _report_silence(self) -> None:
        self.get_logger().warning(f"Nothing has come on {self._input.name} yet")
