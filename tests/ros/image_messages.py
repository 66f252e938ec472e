"""The tabletop scene as rclpy messages."""

import array

from scipy import ndimage
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from tests.engine.images.frames import DEPTH, LABELS
from tests.engine.tabletop import HEIGHT, INTRINSICS, WIDTH
from tests.ros.images import create_camera_info, create_image
from tests.ros.running import create_stamped_header

CLASS_NAMES = ("can", "bottle", "<b>tin</b> 100%")


def create_image_message(image, seconds):
    message_type = CompressedImage if hasattr(image, "format") else Image
    contents = {"header": create_stamped_header(seconds), "data": array.array("B", image.data)}
    return message_type(**vars(image) | contents)


def create_depth_message(seconds):
    return create_image_message(create_image(DEPTH, "32FC1"), seconds)


def create_camera_info_message():
    camera_info = create_camera_info(WIDTH, HEIGHT, *INTRINSICS)
    return CameraInfo(width=WIDTH, height=HEIGHT, k=camera_info.k, p=camera_info.p)


def create_detections_message(seconds):
    """Create a vision_msgs/Detection2DArray of the objects' bounding boxes."""
    from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesis, ObjectHypothesisWithPose

    message = Detection2DArray(header=create_stamped_header(seconds))
    for name, (rows, columns) in zip(CLASS_NAMES, ndimage.find_objects(LABELS), strict=True):
        hypotheses = [
            ObjectHypothesis(class_id="other", score=0.25),
            ObjectHypothesis(class_id=name, score=0.75),
        ]
        detection = Detection2D(results=[ObjectHypothesisWithPose(hypothesis=item) for item in hypotheses])
        box, centre = detection.bbox, detection.bbox.center.position
        centre.x, centre.y = (columns.start + columns.stop) / 2, (rows.start + rows.stop) / 2
        box.size_x, box.size_y = float(columns.stop - columns.start), float(rows.stop - rows.start)
        message.detections.append(detection)
    return message
