"""Recover the published bounding boxes from a bag's markers."""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pc_completion.postprocessing.bounding_box import Box
from pc_completion_ros.conversions.markers import MarkerAction
from pc_completion_ros.tf.tree import get_frame_name
from pc_completion_ros.tf.viewpoint import Viewpoint


class RecordedBoxes:
    """The latest box marker of each track."""

    def __init__(self) -> None:
        self._markers: dict[int, Any] = {}

    def add_markers(self, marker_array: Any) -> None:
        """Apply a visualization_msgs/MarkerArray."""
        for marker in marker_array.markers:
            if marker.ns == "boxes" and marker.action == MarkerAction.ADD:
                # Track ids are unsigned, and marker ids are signed.
                self._markers[marker.id % 2**32] = marker

    def find_box(self, track_id: int | None, frame: str, viewpoint: Viewpoint) -> Box | None:
        """Return a track's box in `frame`, the frame of the cloud that has `viewpoint`, or None."""
        if track_id is None or (marker := self._markers.get(track_id)) is None:
            return None
        marker_frame = get_frame_name(marker.header.frame_id)
        pose = np.eye(4) if marker_frame == frame else viewpoint.fixed_pose
        if pose is None or marker_frame not in (frame, viewpoint.fixed_frame):
            return None
        position, orientation, scale = marker.pose.position, marker.pose.orientation, marker.scale
        rotation = Rotation.from_quat(
            [orientation.x, orientation.y, orientation.z, orientation.w]
        ).as_matrix()
        return Box(
            centre=((position.x, position.y, position.z) - pose[:3, 3]) @ pose[:3, :3],
            rotation=pose[:3, :3].T @ rotation,
            size=np.array([scale.x, scale.y, scale.z]),
        )
