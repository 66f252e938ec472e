"""Replay a bag's TF into pytransform3d, with the lookup rules of tf2. Needs no ROS."""

import math
from bisect import bisect_left
from typing import Any

import numpy as np
from pytransform3d.transform_manager import TemporalTransformManager, TimeVaryingTransform
from rosbags.rosbag2 import Reader
from scipy.spatial.transform import Rotation, Slerp

from pc_completion.errors import CompletionError
from pc_completion_ros.bags.messages import TF_TYPE, decode_message
from pc_completion_ros.bags.reading import iterate_messages
from pc_completion_ros.conversions.stamps import SECOND, is_time_jump, to_nanoseconds
from pc_completion_ros.settings import Settings
from pc_completion_ros.tf.tree import FrameTree, convert_transform, get_frame_name
from pc_completion_ros.tf.viewpoint import Viewpoint, find_viewpoint

# Offline, waiting for a late transform costs nothing.
_MIN_LOOKAHEAD_SECONDS = 1.0
# The defaults of tf2.
_CACHE_SECONDS = 10
_QUATERNION_NORM_TOLERANCE = 0.01


class _TransformHistory(TimeVaryingTransform):
    """The samples of one edge. Interpolation is linear and slerp, as in tf2; pytransform3d's is ScLERP."""

    def __init__(self, is_static: bool) -> None:
        self.is_static = is_static
        self.stamps: list[int] = []
        self._transforms: list[Any] = []

    def add(self, stamp: int, transform: Any, retention: int) -> None:
        if self.is_static:
            self.clear()
        index = bisect_left(self.stamps, stamp)
        self.stamps.insert(index, stamp)
        self._transforms.insert(index, transform)
        expired_count = bisect_left(self.stamps, self.stamps[-1] - retention)
        del self.stamps[:expired_count], self._transforms[:expired_count]

    def clear(self) -> None:
        self.stamps, self._transforms = [], []

    def as_matrix(self, query_time: Any) -> np.ndarray:
        if self.stamps and (self.is_static or query_time == 0):
            return convert_transform(self._transforms[-1])
        if not self.stamps or not self.stamps[0] <= query_time <= self.stamps[-1]:
            raise LookupError(query_time)
        index = bisect_left(self.stamps, query_time)
        pose = convert_transform(self._transforms[index])
        if self.stamps[index] != query_time:
            previous_pose = convert_transform(self._transforms[index - 1])
            fraction = (query_time - self.stamps[index - 1]) / (self.stamps[index] - self.stamps[index - 1])
            rotations = Rotation.from_matrix([previous_pose[:3, :3], pose[:3, :3]])
            pose = previous_pose + fraction * (pose - previous_pose)
            pose[:3, :3] = Slerp([0, 1], rotations)(fraction).as_matrix()
        return pose

    def check_transforms(self) -> "_TransformHistory":
        return self


class RecordedTransforms:
    """A `TransformSource` that reads a bag's TF just as far as each cloud needs.

    Args:
        reader: A reader that is not iterated elsewhere, because this one reads ahead of the clouds.
        settings: The node's frame and timeout parameters.

    Attributes:
        lookahead: How many nanoseconds after a cloud its transforms may have been recorded.
    """

    def __init__(self, reader: Reader, settings: Settings) -> None:
        self.tree = FrameTree()
        self._settings = settings
        self.lookahead = int(max(settings.tf_timeout, _MIN_LOOKAHEAD_SECONDS) * SECOND)
        self._manager = TemporalTransformManager(check=False)
        self._histories: dict[str, _TransformHistory] = {}
        connections = [
            connection
            for connection in reader.connections
            if connection.msgtype == TF_TYPE and connection.topic.endswith(("/tf", "/tf_static"))
        ]
        self._messages = iterate_messages(reader, connections)
        self._next_message = next(self._messages, None)
        # The recorder discovers topics in any order, so the first clouds may precede the tree.
        while self._replay_next(reader.start_time + self.lookahead):
            pass

    def find_viewpoint(self, header: Any, recording_time: int) -> Viewpoint:
        """Look up the viewpoint of a cloud that was recorded at `recording_time`, in nanoseconds."""
        while self._replay_next(recording_time):
            pass
        deadline = recording_time + self.lookahead
        return find_viewpoint(header, self._settings, self, lambda: self._replay_next(deadline))

    def lookup_pose(self, frame: str, reference_frame: str, stamp: int) -> np.ndarray | None:
        """See `TransformSource.lookup_pose`."""
        if self.tree.get_root(frame) != self.tree.get_root(reference_frame):
            return None
        try:
            return self._manager.get_transform_at_time(frame, reference_frame, max(stamp, 0))
        except LookupError:
            return None

    def _replay_next(self, deadline: int) -> bool:
        """Add the next TF message if it was recorded by `deadline`, and return whether it was."""
        if self._next_message is None or self._next_message[1] > deadline:
            return False
        connection, _, data = self._next_message
        try:
            message = decode_message(data, TF_TYPE)
        except CompletionError as error:
            raise CompletionError(f"cannot read {connection.topic}: {error}") from error
        for stamped in message.transforms:
            self._add_transform(stamped, connection.topic.endswith("/tf_static"))
        self._next_message = next(self._messages, None)
        return True

    def _add_transform(self, stamped: Any, is_static: bool) -> None:
        parent, child = get_frame_name(stamped.header.frame_id), get_frame_name(stamped.child_frame_id)
        if not (parent and child and parent != child and _is_valid(stamped.transform)):
            return
        stamp, previous_parent = to_nanoseconds(stamped.header.stamp), self.tree.get_parent(child)
        if previous_parent != parent or self._histories[child].is_static != is_static:
            if previous_parent is not None:
                self._manager.remove_transform(child, previous_parent)
            self._histories[child] = _TransformHistory(is_static)
            self._manager.add_transform(child, parent, self._histories[child])
            self.tree.add_edge(parent, child)
        stamps = self._histories[child].stamps
        if not is_static and stamps and is_time_jump(stamp, stamps[-1]):
            for history in self._histories.values():
                if not history.is_static:
                    history.clear()
        self._histories[child].add(stamp, stamped.transform, _CACHE_SECONDS * SECOND + self.lookahead)


def _is_valid(transform: Any) -> bool:
    """Return whether tf2 accepts a geometry_msgs/Transform."""
    rotation, translation = transform.rotation, transform.translation
    norm = math.hypot(rotation.x, rotation.y, rotation.z, rotation.w)
    is_finite = math.isfinite(translation.x + translation.y + translation.z)
    return is_finite and abs(norm * norm - 1) < _QUATERNION_NORM_TOLERANCE
