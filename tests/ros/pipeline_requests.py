"""Pipeline requests that need no ROS."""

import numpy as np

from pc_completion.preprocessing.labels import split_by_label
from pc_completion.records import get_positions
from pc_completion_ros.pipeline import CompletionRequest
from pc_completion_ros.tf.viewpoint import Viewpoint
from tests.ros.images import create_header


def create_request(segments, seconds, frame="camera", viewpoint=None, received_at=0.0):
    viewpoint = viewpoint or Viewpoint(sensor=np.zeros(3))
    return CompletionRequest(create_header(seconds, frame), segments, viewpoint, received_at)


def create_view_request(camera, records, seconds, has_tf=True, frame="camera"):
    """Create the request for a rendering of `cli.scene`, whose world frame is `odom`."""
    segments = split_by_label(get_positions(records), records["label"], organised=True, label_field="label")
    viewpoint = Viewpoint(np.zeros(3), camera.axes[2], fixed_frame="odom", fixed_pose=camera.pose)
    return create_request(segments, seconds, frame, viewpoint if has_tf else None)
