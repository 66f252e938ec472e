"""Convert one stored RGB-D frame to an organised labelled cloud."""

from dataclasses import dataclass

import numpy as np

from pc_completion.images.camera import CameraModel, check_principal_point, deproject_depth
from pc_completion.images.depth import convert_depth_to_metres
from pc_completion.images.masks import MaskAligner, decode_mask
from pc_completion.images.regions import refine_box_masks


@dataclass(frozen=True)
class LabelledView:
    """An organised cloud in the camera's optical frame, with the sensor at the origin.

    Attributes:
        points: (H, W, 3) float32 metres, NaN for no return.
        labels: (H, W) uint32 with 0 for background, or None without a mask.
        warnings: Likely mistakes in the input, one sentence each.
    """

    points: np.ndarray
    labels: np.ndarray | None
    warnings: tuple[str, ...]


def deproject_view(
    depth: np.ndarray, camera: CameraModel, mask: np.ndarray | None = None, depth_unit: float = 0.001
) -> LabelledView:
    """Deproject a depth image, and label its points from a mask.

    Args:
        depth: (H, W) image, as for `convert_depth_to_metres`.
        camera: The intrinsics of `depth`.
        mask: An image of the same field of view at any resolution, as for `decode_mask`. A filled box
            selects the foreground object inside it.
        depth_unit: Metres per step of an integer depth image.

    Raises:
        CompletionError: The images are malformed, or do not match each other or `camera`.
    """
    depth, unit_warning = convert_depth_to_metres(depth, depth_unit)
    camera_warning = check_principal_point(camera.principal_point, depth.shape[1], depth.shape[0])
    points = deproject_depth(depth, camera)
    labels = None if mask is None else refine_box_masks(MaskAligner().align(decode_mask(mask), depth), points)
    return LabelledView(points, labels, tuple(filter(None, [unit_warning, camera_warning])))
