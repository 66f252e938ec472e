"""Convert sensor_msgs/CameraInfo to the camera model of a depth image."""

import re
from typing import Any

import numpy as np

from pc_completion.images.camera import CameraModel, check_principal_point

# image_pipeline's image_rect and image_rect_raw, but not "direct" or "corrected".
_RECTIFIED_TOPIC_PATTERN = re.compile(r"(?<![a-z])(rect|rectified|undistorted)(?![a-z])")
_ASPECT_RATIO_TOLERANCE = 0.02


def is_rectified_topic(topic: str) -> bool:
    """Return whether the name of an image topic says that its images are rectified."""
    return bool(_RECTIFIED_TOPIC_PATTERN.search(topic.lower()))


def get_image_size(camera_info: Any, default_size: tuple[int, int]) -> tuple[float, float]:
    """Return the (width, height) of the images that a CameraInfo describes, after cropping and binning."""
    roi = camera_info.roi
    width, height = roi.width or camera_info.width, roi.height or camera_info.height
    if not (width and height):
        return default_size
    return width / (camera_info.binning_x or 1), height / (camera_info.binning_y or 1)


def read_camera_model(
    camera_info: Any, width: int, height: int, is_rectified: bool
) -> tuple[CameraModel, str | None]:
    """Scale and crop the intrinsics of a CameraInfo to an image of `width` x `height` pixels.

    Args:
        camera_info: The message.
        width: The image width.
        height: The image height.
        is_rectified: Whether lens distortion has been removed from the image.

    Returns:
        The model, and a warning if the intrinsics seem to be those of another resolution.

    Raises:
        CompletionError: The camera is not calibrated, or its principal point is outside the image.
    """
    distortion = () if is_rectified or not any(camera_info.d) else tuple(map(float, camera_info.d))
    # P describes the rectified image, and K the raw one.
    uses_projection = camera_info.p[0] and not (distortion and camera_info.k[0])
    matrix = np.reshape(camera_info.p if uses_projection else camera_info.k, (3, -1))
    focal_length, principal_point = matrix.diagonal()[:2], matrix[:2, 2]

    roi, sensor_size = camera_info.roi, (camera_info.width or width, camera_info.height or height)
    scale = np.divide((width, height), (roi.width or sensor_size[0], roi.height or sensor_size[1]))
    focal_x, focal_y = (focal_length * scale).tolist()
    centre_x, centre_y = ((principal_point - (roi.x_offset, roi.y_offset) + 0.5) * scale - 0.5).tolist()
    camera = CameraModel(
        (focal_x, focal_y), (centre_x, centre_y), distortion, camera_info.distortion_model or "plumb_bob"
    )
    warning = check_principal_point((principal_point[0], principal_point[1]), *sensor_size)
    binning_ratio = (camera_info.binning_x or 1) / (camera_info.binning_y or 1)
    if abs(scale[0] / scale[1] * binning_ratio - 1) > _ASPECT_RATIO_TOLERANCE:
        warning = (
            f"the CameraInfo is for {sensor_size[0]} x {sensor_size[1]} pixels, and its principal point does "
            f"not fit the depth image of {width} x {height} unless that is stretched"
        )
    return camera, warning
