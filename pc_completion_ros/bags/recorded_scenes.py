"""Match the messages of a bag's `scene` topic to its input clouds, by stamp."""

from collections import deque
from typing import Any

import numpy as np
from rosbags.rosbag2 import Reader

from pc_completion.errors import CompletionError
from pc_completion.preprocessing.validation import compute_valid_mask, select_points
from pc_completion_ros.bags.messages import decode_message
from pc_completion_ros.bags.reading import iterate_messages
from pc_completion_ros.bags.recorded_transforms import RecordedTransforms
from pc_completion_ros.bags.topics import get_connections
from pc_completion_ros.conversions.point_cloud import read_points
from pc_completion_ros.conversions.stamps import is_same_frame, to_nanoseconds
from pc_completion_ros.pipeline import transform_scene
from pc_completion_ros.settings import Settings
from pc_completion_ros.tf.tree import get_frame_name
from pc_completion_ros.tf.viewpoint import find_scene_pose

# Two seconds at 30 Hz, for a segmenter's latency.
_MAX_BUFFERED_SCENE_COUNT = 60


class RecordedScenes:
    """Reads scenes just as far as each cloud needs.

    Args:
        reader: A reader that is not iterated elsewhere.
        topic: The scene topic.
        transforms: The bag's TF.
        settings: The node's parameters.
    """

    def __init__(
        self, reader: Reader, topic: str, transforms: RecordedTransforms, settings: Settings
    ) -> None:
        self._transforms, self._settings = transforms, settings
        self._messages = iterate_messages(reader, get_connections(reader, topic))
        self._next_message = next(self._messages, None)
        self._scenes: deque[Any] = deque(maxlen=_MAX_BUFFERED_SCENE_COUNT)
        # The frame, stamp and scene points of the previous cloud that had a scene.
        self._previous_match: tuple[str, int, np.ndarray] | None = None

    def find_scene(self, header: Any, sensor: np.ndarray | None, recording_time: int) -> np.ndarray:
        """Return the (n, 3) valid scene points for a cloud, in its frame.

        Args:
            header: The cloud's header.
            sensor: (3,) sensor position in the cloud's frame, if known.
            recording_time: The cloud's recording time in nanoseconds.

        Raises:
            CompletionError: No scene from the cloud's sensor has its stamp, or a scene is malformed.
        """
        frame, stamp = get_frame_name(header.frame_id), to_nanoseconds(header.stamp)
        has_new_scenes = False
        while self._read_next(recording_time):
            has_new_scenes = True
        # A new scene replaces the previous one even where the stamps do not advance.
        points = self._decode_match(frame, stamp, sensor) if has_new_scenes else None
        previous = self._previous_match
        # With one message per object, the stamps of one view drift away from that of its scene.
        if points is None and previous and previous[0] == frame and is_same_frame(stamp, previous[1]):
            points = previous[2]
        while points is None:
            points = self._decode_match(frame, stamp, sensor)
            if points is None and not self._read_next(recording_time + self._transforms.lookahead):
                raise CompletionError("no scene from the cloud's sensor has the cloud's stamp")
        self._previous_match = frame, stamp, points
        return points

    def _read_next(self, deadline: int) -> bool:
        if self._next_message is None or self._next_message[1] > deadline:
            return False
        data, self._next_message = self._next_message[2], next(self._messages, None)
        self._scenes.append(decode_message(data))
        return True

    def _decode_match(self, frame: str, stamp: int, sensor: np.ndarray | None) -> np.ndarray | None:
        scenes = [scene for scene in self._scenes if is_same_frame(stamp, to_nanoseconds(scene.header.stamp))]
        scenes.sort(key=lambda scene: get_frame_name(scene.header.frame_id) == frame)
        for scene in reversed(scenes):
            pose = find_scene_pose(scene.header, frame, sensor, self._settings, self._transforms)
            if pose is not None:
                points = read_points(scene, self._settings.max_points)
                return transform_scene(select_points(points, compute_valid_mask(points)), pose)
        return None
