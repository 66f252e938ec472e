"""The parameters of the nodes that produce `segmented_objects`."""

from dataclasses import dataclass

from pc_completion.images.depth import FLOAT_DEPTH_CHOICES
from pc_completion_ros.settings import ValidatedSettings, define_parameter


@dataclass(frozen=True)
class MaskSettings(ValidatedSettings):
    """The mask node's parameters."""

    depth_unit: float = define_parameter(
        0.001, "Metres per step of a 16-bit depth image.", limits=(0.000001, 1.0)
    )
    float_depth: str = define_parameter(
        "auto",
        "The unit of a float depth image. With auto, metres unless nearly all values exceed 60.",
        choices=FLOAT_DEPTH_CHOICES,
    )
    distortion: str = define_parameter(
        "auto",
        "Whether to apply CameraInfo's distortion. With auto, unless the depth topic is named rectified.",
        choices=("auto", "undistort", "ignore"),
    )
    max_mask_delay: float = define_parameter(
        3.0, "Seconds of depth and colour images to buffer for late masks and detections.", limits=(0.0, 60.0)
    )
    max_stamp_difference: float = define_parameter(
        0.02, "The maximum difference between the stamps of paired messages, in seconds.", limits=(0.0, 10.0)
    )
    max_wait: float = define_parameter(
        0.5, "Seconds that a frame may wait before the node skips to the latest one.", limits=(0.0, 3600.0)
    )
    require_same_frame: bool = define_parameter(
        True, "Reject a mask in another frame than the depth image's, since their pixels would not align."
    )


@dataclass(frozen=True)
class SegmenterSettings(ValidatedSettings):
    """The segmenter node's parameters."""

    sensor_frame: str = define_parameter("", "As for the completion node.")
    gravity_frame: str = define_parameter("", "As for the completion node.")
    tf_timeout: float = define_parameter(0.2, "As for the completion node.", limits=(0.0, 60.0))
    max_points: int = define_parameter(10_000_000, "As for the completion node.", limits=(1, 1_000_000_000))
