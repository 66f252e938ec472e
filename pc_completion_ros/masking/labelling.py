"""Combine a depth image with its masks, detections and colour image into one organised cloud."""

from typing import Any

import numpy as np

from pc_completion.colours import OPAQUE_ALPHA, pack_colours
from pc_completion.errors import CompletionError
from pc_completion.images.camera import deproject_depth
from pc_completion.images.depth import convert_depth_to_metres
from pc_completion.images.masks import MaskAligner, decode_mask, resize_nearest
from pc_completion.images.regions import label_regions, refine_box_masks
from pc_completion_ros.conversions.camera_info import get_image_size, read_camera_model
from pc_completion_ros.conversions.classes import ObjectClass
from pc_completion_ros.conversions.detections_2d import read_detections
from pc_completion_ros.conversions.images import decode_colour_image, decode_depth_image, decode_mask_image
from pc_completion_ros.conversions.point_cloud import create_labelled_records
from pc_completion_ros.sensor_settings import MaskSettings
from pc_completion_ros.tf.tree import get_frame_name

# Two masks of one depth image with the same value are one object if they overlap by this IoU.
_MIN_SAME_OBJECT_IOU = 0.5


class LabelledFrame:
    """One depth image, and the instances that have been assigned to its pixels.

    Args:
        depth_message: An Image, or a CompressedImage in the compressedDepth format.
        camera_info: The CameraInfo of the depth image.
        settings: The mask node's parameters.
        is_rectified: Whether lens distortion has been removed from the depth image.

    Attributes:
        depth_message: As passed.
        classes: The class of each label that came from a detection.
        warnings: Likely mistakes in the input, one sentence each.

    Raises:
        CompletionError: A message is malformed, or does not match the others. So do the methods.
    """

    def __init__(
        self, depth_message: Any, camera_info: Any, settings: MaskSettings, is_rectified: bool
    ) -> None:
        self.depth_message, self._settings = depth_message, settings
        self._depth, unit_warning = convert_depth_to_metres(
            decode_depth_image(depth_message), settings.depth_unit, settings.float_depth
        )
        self._depth_size = self._depth.shape[1], self._depth.shape[0]
        self._image_size = get_image_size(camera_info, self._depth_size)
        camera, camera_warning = read_camera_model(camera_info, *self._depth_size, is_rectified)
        self._points = deproject_depth(self._depth, camera)
        self._labels = np.zeros(self._depth.shape, np.uint32)
        self._used_labels: set[int] = set()
        self.classes: dict[int, ObjectClass] = {}
        self.warnings = list(filter(None, [unit_warning, camera_warning]))

    def add_mask(self, mask_message: Any, aligner: MaskAligner) -> int:
        """Add the instances of an Image or CompressedImage, and return how many it has."""
        self._check_frame(mask_message, "mask")
        labels = aligner.align(decode_mask(decode_mask_image(mask_message)), self._depth)
        return len(self._merge_labels(refine_box_masks(labels, self._points)))

    def add_detections(self, detections_message: Any) -> None:
        """Add the boxes and polygons of a vision_msgs/Detection2DArray or a yolo_msgs/DetectionArray."""
        self._check_frame(detections_message, "detections")
        regions, classes = read_detections(detections_message, self._image_size, self._depth_size)
        for label, merged_label in self._merge_labels(label_regions(regions, self._points)).items():
            if label in classes:
                self.classes[merged_label] = classes[label]

    def pack_records(self, colour_message: Any | None = None) -> np.ndarray:
        """Return (H, W) records of x, y, z, label and, with a colour image, rgb. Background is label 0."""
        if colour_message is None:
            return create_labelled_records(self._points, self._labels)
        self._check_frame(colour_message, "colour image")
        colours = pack_colours(resize_nearest(decode_colour_image(colour_message), self._depth.shape))
        return create_labelled_records(self._points, self._labels, colours | OPAQUE_ALPHA)

    def _check_frame(self, message: Any, role: str) -> None:
        depth_frame, frame = (get_frame_name(item.header.frame_id) for item in (self.depth_message, message))
        if self._settings.require_same_frame and depth_frame and frame and depth_frame != frame:
            raise CompletionError(
                f"the depth image is in {depth_frame} and the {role} in {frame}: use depth that is aligned "
                "to the colour image, or set require_same_frame to false if it is"
            )

    def _merge_labels(self, labels: np.ndarray) -> dict[int, int]:
        """Overlay (H, W) `labels`, and return the label that each got: a new one if another object has it."""
        is_object = labels > 0
        values, indices = np.unique(labels[is_object], return_inverse=True)
        mapping = {label: label for label in values.tolist()}
        conflicts = sorted(self._used_labels & mapping.keys())
        self._used_labels |= mapping.keys()
        for label in conflicts:
            new_pixels, old_pixels = labels == label, self._labels == label
            if (new_pixels & old_pixels).sum() < _MIN_SAME_OBJECT_IOU * (new_pixels | old_pixels).sum():
                mapping[label] = self._allocate_label(label)
        self._labels[is_object] = np.array(list(mapping.values()), np.uint32)[indices]
        return mapping

    def _allocate_label(self, label: int) -> int:
        """Reserve the first unused label after `label`, wrapping before the maximum, which marks noise."""
        while label in self._used_labels:
            label = label % (2**32 - 2) + 1
        self._used_labels.add(label)
        return label
