"""What one view shows about a position: free, occupied, occluded or nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import minimum_filter

from pc_completion.geometry.range_image import RangeImage, compute_clearances, create_range_image
from pc_completion.geometry.selection import convert_to_kernel_input
from pc_completion.geometry.transform import SimilarityTransform, project_points
from pc_completion.geometry.vectors import IDENTITY_MATRIX, convert_to_vector
from pc_completion.preprocessing.validation import compute_valid_mask, select_points
from pc_completion.tracking.rigid import IDENTITY, RigidTransform

# A larger view is subsampled, which bounds the time and the memory of a range image.
MAX_RAY_COUNT = 48_000


@dataclass(frozen=True, eq=False)
class Visibility:
    """The range image of one view, placed in the tracker's frame.

    Attributes:
        range_image: The returns, in the view's uncorrected coordinates.
        pose: Maps the tracker's coordinates to those of the view.
    """

    range_image: RangeImage
    pose: RigidTransform = IDENTITY

    def transform(self, motion: RigidTransform) -> "Visibility":
        """Return this view after `motion` has been applied to its sensor and its returns."""
        return Visibility(self.range_image, self.pose @ motion.invert())

    def dilate(self, angle: float) -> "Visibility":
        """Return this view with each return widened by `angle` radians, to allow for a pose error."""
        image = self.range_image
        # Near the centre of the equal-area projection, one bearing unit is sqrt(2) radians.
        radius = min(round(angle / (math.sqrt(2) * image.pixel_size)), max(image.ranges.shape))
        ranges = np.where(np.isinf(image.ranges), image.ranges, minimum_filter(image.ranges, 2 * radius + 1))
        return Visibility(image._replace(ranges=ranges), self.pose)

    def compute_clearances(self, points: np.ndarray) -> np.ndarray:
        """Compute how far each point lies in front of the return on its ray.

        Args:
            points: (n, 3) float64 coordinates in the tracker's frame.

        Returns:
            (n,) metres: positive in free space, negative behind a surface, and -inf without a return.
        """
        frame = SimilarityTransform(self.pose.translation, self.pose.rotation, 1.0)
        return compute_clearances(self.range_image, frame, points)


def create_visibility(clouds: Sequence[np.ndarray], sensor: np.ndarray) -> Visibility | None:
    """Project a view's returns.

    Args:
        clouds: The (n, 3) points of the objects and the scene, which may include invalid points.
        sensor: (3,) position of the sensor.

    Returns:
        The view's visibility, or None if it has no valid point.
    """
    # An odd stride does not divide the usual image widths, so it leaves no empty columns.
    stride = math.ceil(sum(map(len, clouds)) / MAX_RAY_COUNT) | 1
    points = convert_to_kernel_input(
        np.concatenate(
            [
                np.empty((0, 3), np.float32),
                *(cloud.take(np.arange(0, len(cloud), stride), axis=0) for cloud in clouds),
            ]
        )
    )
    points = select_points(points, compute_valid_mask(points))
    if not len(points):
        return None
    position = convert_to_vector(sensor)
    return Visibility(
        create_range_image(project_points(points, position, IDENTITY_MATRIX), position, position)
    )
