"""The topology of a TF tree, and the interface that live and recorded transforms share. Needs no ROS."""

from typing import Any, Protocol

import numpy as np
from scipy.spatial.transform import Rotation


def get_frame_name(frame_id: str) -> str:
    """Return `frame_id` without the leading slash of ROS 1, which tf2 ignores."""
    return frame_id.lstrip("/")


def convert_transform(transform: Any) -> np.ndarray:
    """Convert a geometry_msgs/Transform to a (4, 4) matrix."""
    rotation, translation = transform.rotation, transform.translation
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat([rotation.x, rotation.y, rotation.z, rotation.w]).as_matrix()
    matrix[:3, 3] = translation.x, translation.y, translation.z
    return matrix


class FrameTree:
    """The parent of each frame, independent of time. One thread may write while others read."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}

    def add_edge(self, parent: str, child: str) -> None:
        """Set the parent of `child`, replacing any previous parent."""
        self._parents[child] = parent

    def get_parent(self, frame: str) -> str | None:
        """Return the parent of `frame`, or None for a root or an unknown frame."""
        return self._parents.get(frame)

    def get_root(self, frame: str) -> str:
        """Return the root of the tree that contains `frame`. In a cycle, return its first frame by name."""
        path = [frame]
        while (parent := self._parents.get(path[-1])) is not None:
            if parent in path:
                return min(path[path.index(parent) :])
            path.append(parent)
        return path[-1]

    def get_connected_frames(self, frame: str) -> set[str]:
        """Return every frame in the same tree as `frame`, including `frame`."""
        root = self.get_root(frame)
        return {frame, root, *(child for child in self._parents.copy() if self.get_root(child) == root)}


class TransformSource(Protocol):
    """A buffer of timestamped transforms."""

    tree: FrameTree

    def lookup_pose(self, frame: str, reference_frame: str, stamp: int) -> np.ndarray | None:
        """Look up the pose of one frame in another.

        Args:
            frame: The frame whose pose is requested.
            reference_frame: The frame in which the pose is expressed.
            stamp: The time in nanoseconds. 0 selects the latest common time, as in tf2.

        Returns:
            The (4, 4) matrix that maps `frame` coordinates to `reference_frame` coordinates, in metres, or
            None if the buffered transforms do not determine it at `stamp`.
        """
