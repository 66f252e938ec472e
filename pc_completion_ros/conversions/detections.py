"""Bounding boxes as vision_msgs. Import this module only where that package is installed."""

from typing import TYPE_CHECKING

from vision_msgs.msg import BoundingBox3D, Detection3D, Detection3DArray, ObjectHypothesisWithPose

from pc_completion_ros.conversions.geometry import create_box_pose, create_box_size

if TYPE_CHECKING:
    from pc_completion_ros.pipeline import CompletionResponse


def create_detection_array(response: "CompletionResponse") -> Detection3DArray:
    """Create one detection for each track in `response`, under the input's header.

    The hypothesis holds the detector's class and score if there is one, and else the mean confidence.
    """
    header, detections = response.request.header, {}
    for label, tracked, box in zip(response.labels, response.tracked_objects, response.boxes, strict=True):
        pose, result = create_box_pose(box), ObjectHypothesisWithPose()
        result.pose.pose = pose
        if object_class := response.request.classes.get(label, tracked.object_class):
            result.hypothesis.class_id, result.hypothesis.score = object_class.name, float(object_class.score)
        else:
            result.hypothesis.score = float(tracked.completion.confidence.mean())
        bounding_box = BoundingBox3D(center=pose, size=create_box_size(box))
        detections[tracked.track_id] = Detection3D(
            header=header, id=str(tracked.track_id), bbox=bounding_box, results=[result]
        )
    return Detection3DArray(header=header, detections=list(detections.values()))
