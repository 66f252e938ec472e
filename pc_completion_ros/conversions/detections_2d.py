"""Read the boxes and polygons of vision_msgs/Detection2DArray and yolo_msgs/DetectionArray."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pc_completion.errors import CompletionError
from pc_completion.images.regions import Region
from pc_completion_ros.conversions.classes import ObjectClass, get_best_class

MAX_DETECTION_COUNT = 1000
_BOX_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
_MAX_ID_LENGTH = 9


def read_detections(
    message: Any, image_size: tuple[float, float], depth_size: tuple[int, int]
) -> tuple[dict[int, Region], dict[int, ObjectClass]]:
    """Convert a message of either type to image regions.

    Args:
        message: The detections.
        image_size: The (width, height) of the image that the boxes refer to. Polygons state their own.
        depth_size: The (width, height) of the depth image.

    Returns:
        The regions in the pixels of the depth image, and the classes. Both are keyed by label: the
        detections' ids if those are distinct positive integers, else their positions from 1.

    Raises:
        CompletionError: There are more than MAX_DETECTION_COUNT detections.
    """
    detections = message.detections
    if len(detections) > MAX_DETECTION_COUNT:
        raise CompletionError(
            f"there are {len(detections)} detections, expected at most {MAX_DETECTION_COUNT}"
        )
    regions, classes = {}, {}
    for label, detection in zip(_assign_labels(detections), detections, strict=True):
        is_yolo, box = hasattr(detection, "mask"), detection.bbox
        if is_yolo and len(detection.mask.data) >= 3:
            mask = detection.mask
            vertices = np.array([(point.x, point.y) for point in mask.data])
            scale = np.divide(depth_size, (mask.width or image_size[0], mask.height or image_size[1]))
            regions[label] = Region((vertices + 0.5) * scale - 0.5, is_box=False)
        else:
            size = (box.size.x, box.size.y) if is_yolo else (box.size_x, box.size_y)
            with np.errstate(invalid="ignore"):
                cos, sin = np.cos(box.center.theta), np.sin(box.center.theta)
                corners = (_BOX_CORNERS * size) @ [[cos, sin], [-sin, cos]]
                corners += (box.center.position.x, box.center.position.y)
            # Box coordinates count from the corner of the first pixel, not its centre.
            regions[label] = Region(corners * np.divide(depth_size, image_size) - 0.5, is_box=True)
        object_class = (
            ObjectClass(detection.class_name, detection.score) if is_yolo else get_best_class(detection)
        )
        if object_class is not None:
            classes[label] = object_class
    return regions, classes


def _assign_labels(detections: Sequence[Any]) -> list[int]:
    ids = [
        int(detection.id) if detection.id.isdecimal() and len(detection.id) <= _MAX_ID_LENGTH else 0
        for detection in detections
    ]
    return ids if all(ids) and len(set(ids)) == len(ids) else list(range(1, len(ids) + 1))
