"""The node that makes `segmented_objects` from a depth image and an instance mask or 2D detections."""

import threading
import time
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import PointCloud2

from pc_completion.errors import CompletionError
from pc_completion.images.masks import MaskAligner
from pc_completion_ros.conversions.camera_info import is_rectified_topic
from pc_completion_ros.conversions.classes import CLASSES_TOPIC_SUFFIX, create_classes_message
from pc_completion_ros.conversions.point_cloud import create_cloud_message
from pc_completion_ros.conversions.stamps import to_nanoseconds
from pc_completion_ros.error_counter import ErrorCounter, describe_error
from pc_completion_ros.masking.labelling import LabelledFrame
from pc_completion_ros.masking.pairing import ImageBuffer, MaskPairer, PairQueue
from pc_completion_ros.nodes.parameters import Parameters
from pc_completion_ros.nodes.typed_subscription import MultiTypeSubscription
from pc_completion_ros.sensor_settings import MaskSettings
from pc_completion_ros.transport import POLL_SECONDS
from pc_completion_ros.transport.qos import LOSS_REMEDY, create_reliable_publisher, create_wall_timer

_IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_DETECTION_TYPES = ("vision_msgs/msg/Detection2DArray", "yolo_msgs/msg/DetectionArray")
_SILENCE_REPORT_SECONDS = 10.0
# A mask of one object may be the first of several for its depth image, which are published as one cloud.
_NEXT_MASK_TIMEOUT_SECONDS = 0.02
_COLOUR_TIMEOUT_SECONDS = 0.2
_FLUSH_PERIOD_SECONDS = 0.005


@dataclass
class _PendingFrame:
    """A frame that awaits publication. The deadlines are monotonic times."""

    frame: LabelledFrame
    mask_deadline: float
    colour_deadline: float


class MaskNode(Node):
    """Publishes an organised labelled cloud for each depth image that has a mask or detections.

    The executor pairs the messages, and a worker thread labels and publishes the frames.
    """

    def __init__(self, stopping: threading.Event) -> None:
        super().__init__("pc_completion_masks")
        self._settings, self._stopping = Parameters(self, MaskSettings), stopping
        # Guards the queue, the colour images and the error counter, which both threads use.
        self._condition, self._queue = threading.Condition(), PairQueue(partial(self._report, "dropped"))
        self._errors = ErrorCounter(self.get_logger().warning)
        self._pairer, self._colour_images, self._aligner = MaskPairer(), ImageBuffer(), MaskAligner()
        self._camera_info: Any = None
        self._frame: LabelledFrame | None = None
        self._pending_frames: list[_PendingFrame] = []
        self._cloud_publisher = create_reliable_publisher(self, PointCloud2, "segmented_objects")
        self._classes_publisher = None
        if find_spec("vision_msgs") is not None:
            from vision_msgs.msg import Detection2DArray

            topic = self.resolve_topic_name("segmented_objects") + CLASSES_TOPIC_SUFFIX
            self._classes_publisher = create_reliable_publisher(self, Detection2DArray, topic)
        self._inputs = {
            topic: MultiTypeSubscription(
                self,
                topic,
                type_names,
                callback,
                partial(self._report, "lost", f"DDS lost best-effort messages on {topic}: {LOSS_REMEDY}"),
            )
            for topic, type_names, callback in (
                ("depth", _IMAGE_TYPES, self._receive_depth),
                ("camera_info", ("sensor_msgs/msg/CameraInfo",), self._receive_camera_info),
                ("mask", _IMAGE_TYPES, self._receive_mask),
                ("detections", _DETECTION_TYPES, self._receive_mask),
                ("colour", _IMAGE_TYPES, self._receive_colour),
            )
        }
        create_wall_timer(self, POLL_SECONDS, self._update_subscriptions)
        create_wall_timer(self, _SILENCE_REPORT_SECONDS, self._report_silence)
        threading.Thread(target=self._run_worker, name="labeller", daemon=True).start()

    def _receive_depth(self, image: Any) -> None:
        self._pairer.depth_images.add(image, self._settings.current)
        self._enqueue_pairs()

    def _receive_camera_info(self, camera_info: Any) -> None:
        self._camera_info = camera_info
        self._enqueue_pairs()

    def _receive_mask(self, mask: Any) -> None:
        self._pairer.add_mask(mask)
        self._enqueue_pairs()

    def _receive_colour(self, image: Any) -> None:
        with self._condition:
            self._colour_images.add(image, self._settings.current)

    def _enqueue_pairs(self) -> None:
        if self._camera_info is None:
            return
        settings = self._settings.current
        with self._condition:
            for mask, depth in self._pairer.pop_pairs(settings):
                if depth is None:
                    self._report(
                        "dropped",
                        "no depth image has the mask's stamp: the segmenter must copy the header of its "
                        "input image, and publish within max_mask_delay",
                    )
                else:
                    self._queue.push(mask, depth, time.monotonic(), settings.max_wait)
                    self._condition.notify()

    def _run_worker(self) -> None:
        while not self._stopping.is_set():
            with self._condition:
                timeout = _FLUSH_PERIOD_SECONDS if self._pending_frames else POLL_SECONDS
                pair = self._condition.wait_for(self._pop_pair, timeout)
            try:
                if pair is not None:
                    self._label_frame(*pair)
                self._flush_frames()
            except Exception as error:
                # The publishers are destroyed while the process ends.
                if not self._stopping.is_set():
                    self._report("refused", describe_error(error))

    def _pop_pair(self) -> tuple[Any, Any] | None:
        return self._queue.pop(time.monotonic(), self._settings.current.max_wait)

    def _label_frame(self, mask: Any, depth: Any) -> None:
        settings = self._settings.current
        if self._frame is None or self._frame.depth_message is not depth:
            is_rectified = settings.distortion == "ignore" or (
                settings.distortion == "auto" and is_rectified_topic(self._inputs["depth"].name)
            )
            self._frame = LabelledFrame(depth, self._camera_info, settings, is_rectified)
            for warning in self._frame.warnings:
                self._report("suspect input", warning)
        mask_timeout = 0.0
        if hasattr(mask, "detections"):
            self._frame.add_detections(mask)
        elif self._frame.add_mask(mask, self._aligner) == 1:
            mask_timeout = _NEXT_MASK_TIMEOUT_SECONDS
        now = time.monotonic()
        if self._pending_frames and self._pending_frames[-1].frame is self._frame:
            self._pending_frames[-1].mask_deadline = now + mask_timeout
        else:
            self._pending_frames.append(
                _PendingFrame(self._frame, now + mask_timeout, now + _COLOUR_TIMEOUT_SECONDS)
            )

    def _flush_frames(self) -> None:
        """Publish, in order, the frames that await neither another mask nor their colour image."""
        while self._pending_frames:
            pending, now = self._pending_frames[0], time.monotonic()
            depth = pending.frame.depth_message
            with self._condition:
                has_queued_mask = self._queue.next_depth is depth
                colour = self._colour_images.find_nearest(
                    to_nanoseconds(depth.header.stamp), self._settings.current
                )
            lacks_colour = colour is None and self._inputs["colour"].has_publisher
            awaits_mask = pending.frame is self._frame and (has_queued_mask or now < pending.mask_deadline)
            if awaits_mask or (lacks_colour and now < pending.colour_deadline):
                return
            if lacks_colour:
                self._report("uncoloured", "no colour image is within max_stamp_difference of the depth")
            self._publish_frame(self._pending_frames.pop(0).frame, colour)

    def _publish_frame(self, frame: LabelledFrame, colour: Any | None) -> None:
        try:
            records = frame.pack_records(colour)
        except CompletionError as error:
            self._report("uncoloured", str(error))
            records = frame.pack_records()
        header = frame.depth_message.header
        if self._classes_publisher is not None and self._inputs["detections"].has_received:
            self._classes_publisher.publish(create_classes_message(header, frame.classes))
        self._cloud_publisher.publish(create_cloud_message(header, records))

    def _report(self, category: str, cause: str, count: int = 1) -> None:
        with self._condition:
            self._errors.add(category, cause, count)

    def _update_subscriptions(self) -> None:
        for subscription in self._inputs.values():
            if problem := subscription.update():
                self._report("not subscribed", problem)

    def _report_silence(self) -> None:
        inputs = self._inputs
        silent_topics = [
            " or ".join(inputs[topic].name for topic in alternatives)
            for alternatives in (["camera_info"], ["depth"], ["mask", "detections"])
            if not any(inputs[topic].has_received for topic in alternatives)
        ]
        if silent_topics:
            self.get_logger().warning(f"Nothing has come on {', '.join(silent_topics)} yet")
