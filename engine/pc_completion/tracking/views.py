"""The tracker's input: validation of a view, and the grouping of its parts."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from pc_completion.errors import CompletionError
from pc_completion.geometry.selection import convert_to_kernel_input
from pc_completion.geometry.subsampling import subsample_rows
from pc_completion.preprocessing import validation
from pc_completion.preprocessing.scene_points import MAX_SCENE_POINT_COUNT
from pc_completion.tracking.rigid import IDENTITY, RigidTransform
from pc_completion.tracking.samples import Samples, remove_outliers
from pc_completion.tracking.visibility import Visibility, create_visibility

# Consecutive calls whose timestamps differ by at most this many seconds are parts of one view.
MAX_PART_INTERVAL_SECONDS = 0.005
DETECTION_SAMPLE_COUNT = 384
# The distance within which two measurements of a surface agree: the larger of these fractions of the
# object's diagonal and of its range.
TOLERANCE_PER_DIAGONAL = 0.02
TOLERANCE_PER_RANGE = 0.005
# In metres: depth noise sets this lower limit, unless it exceeds the given fraction of the diagonal.
MIN_TOLERANCE = 0.003
MAX_NOISE_PER_DIAGONAL = 0.06
# The largest displacement that is attributed to an error in the sensor's pose: the smaller of these
# multiples of the range and of the distance that the sensor has moved.
POSE_ERROR_PER_RANGE = 0.06
POSE_ERROR_PER_TRAVEL = 4.0


@dataclass(frozen=True, eq=False)
class View:
    """One view or a part of one, for `Tracker.update_views`. The fields are `Tracker.update`'s arguments."""

    objects: Iterable[ArrayLike]
    timestamp: float
    sensor: ArrayLike | None = None
    up: ArrayLike | None = None
    scene: ArrayLike | None = None
    labels: Iterable[Hashable] | None = None
    source: Hashable = None
    fixed_frame: bool = True


@dataclass(frozen=True, eq=False)
class Detection:
    """The points of one object in one view.

    Attributes:
        points: (n, 3) valid points, in the input's coordinates and precision.
        samples: A subsample without outliers, in the tracker's frame. None if there are no points.
        label: The input's label, or None.
    """

    points: np.ndarray
    samples: Samples | None
    label: Hashable


@dataclass(frozen=True, eq=False)
class ValidView:
    """A validated view. `sensor`, `visibility` and the detections' samples have `correction` applied.

    Attributes:
        correction: Maps the input's coordinates to the tracker's frame, removing the sensor's pose error.
        is_pose_verified: Whether several static objects agree with the corrected pose.
    """

    detections: list[Detection]
    timestamp: float
    sensor: np.ndarray | None
    up: np.ndarray | None
    scene: np.ndarray | None
    source: Hashable
    fixed_frame: bool
    correction: RigidTransform = IDENTITY
    is_pose_verified: bool = False

    @property
    def can_observe_free_space(self) -> bool:
        """Whether this view can show that a position in a fixed frame is empty."""
        return self.fixed_frame and self.scene is not None and self.sensor is not None

    @cached_property
    def visibility(self) -> Visibility | None:
        """The returns of the objects and the scene. None without a sensor or without any return."""
        if self.sensor is None:
            return None
        clouds = [detection.points for detection in self.detections]
        input_sensor = self.correction.invert().apply(self.sensor[None])[0]
        visibility = create_visibility(clouds if self.scene is None else [*clouds, self.scene], input_sensor)
        return visibility and visibility.transform(self.correction)

    def compute_range(self, samples: Samples) -> float:
        """Return the distance from the sensor to `samples` in metres, or 0 without a sensor."""
        return 0.0 if self.sensor is None else math.dist(self.sensor.tolist(), samples.centre.tolist())

    def compute_tolerance(self, samples: Samples) -> float:
        """Return the distance in metres within which two measurements of the object `samples` agree."""
        return max(
            TOLERANCE_PER_DIAGONAL * samples.diagonal,
            TOLERANCE_PER_RANGE * self.compute_range(samples),
            min(MIN_TOLERANCE, MAX_NOISE_PER_DIAGONAL * samples.diagonal),
        )

    def compute_max_pose_error(self, samples: Samples, previous_sensor: np.ndarray | None) -> float:
        """Return how far, in metres, a pose error since `previous_sensor` could displace `samples`."""
        if self.sensor is None or previous_sensor is None:
            return 0.0
        travel = math.dist(self.sensor.tolist(), previous_sensor.tolist())
        return min(POSE_ERROR_PER_RANGE * self.compute_range(samples), POSE_ERROR_PER_TRAVEL * travel)

    def create_detection(self, points: np.ndarray, label: Hashable) -> Detection:
        """Create a detection from valid (n, 3) `points` in the input's coordinates."""
        if not len(points):
            return Detection(points, None, label)
        samples = self.correction.apply(subsample_rows(points, DETECTION_SAMPLE_COUNT).astype(np.float64))
        return Detection(points, Samples(remove_outliers(samples, self.sensor, self.up)), label)

    def apply_correction(self, correction: RigidTransform, is_pose_verified: bool) -> "ValidView":
        """Return this uncorrected view with `correction` applied."""
        if correction is IDENTITY or self.sensor is None:
            return replace(self, is_pose_verified=is_pose_verified)
        detections = [
            replace(
                detection, samples=detection.samples and Samples(correction.apply(detection.samples.points))
            )
            for detection in self.detections
        ]
        sensor = correction.apply(self.sensor[None])[0]
        return replace(
            self,
            detections=detections,
            sensor=sensor,
            correction=correction,
            is_pose_verified=is_pose_verified,
        )


def is_same_view(timestamp: float, previous_timestamp: float) -> bool:
    """Return whether consecutive calls of one source, with these timestamps, are parts of one view."""
    # The slack covers the rounding of Unix time in float64.
    return abs(timestamp - previous_timestamp) <= MAX_PART_INTERVAL_SECONDS + 1e-6


def _validate_labels(labels: Iterable[Hashable] | None, object_count: int) -> list[Hashable]:
    if labels is None:
        return [None] * object_count
    values = [
        label.item() if getattr(label, "ndim", None) == 0 else label
        for label in validation.validate_list(labels, "labels")
    ]
    if len(values) != object_count:
        raise CompletionError(f"labels has {len(values)} entries, expected one per object: {object_count}")
    for index, label in enumerate(values):
        if not isinstance(label, Hashable):
            raise CompletionError(f"labels[{index}] is {label!r}, expected an integer, a string or None")
    return values


def validate_view(view: View) -> ValidView:
    """Check a view's arguments, and remove the objects' invalid points.

    Args:
        view: The caller's arguments.

    Returns:
        The view, which shares no object's array with the caller.

    Raises:
        CompletionError: An argument has the wrong shape or type.
    """
    if not isinstance(view.timestamp, Real) or not math.isfinite(view.timestamp):
        raise CompletionError(f"timestamp is {view.timestamp!r}, expected a finite number of seconds")
    if not isinstance(view.source, Hashable):
        raise CompletionError(f"source is {view.source!r}, expected a hashable value such as a frame id")
    scene = None if view.scene is None else validation.validate_cloud(view.scene, "scene")
    if scene is not None and len(scene) > MAX_SCENE_POINT_COUNT:
        raise CompletionError(f"scene has {len(scene):,} points, expected at most {MAX_SCENE_POINT_COUNT:,}")
    objects = validation.validate_list(view.objects, "objects")
    empty_view = ValidView(
        [],
        float(view.timestamp),
        validation.validate_position(view.sensor, "sensor"),
        validation.validate_direction(view.up, "up"),
        scene,
        view.source,
        bool(view.fixed_frame),
    )
    detections = []
    for index, (value, label) in enumerate(
        zip(objects, _validate_labels(view.labels, len(objects)), strict=True)
    ):
        cloud = validation.validate_cloud(value, f"object {index}")
        points = convert_to_kernel_input(np.array(cloud, order="C"))
        points = validation.select_points(points, validation.compute_valid_mask(points))
        detections.append(empty_view.create_detection(points, label))
    return replace(empty_view, detections=detections)


def _is_equal(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    if first is None or second is None:
        return first is second
    return np.array_equal(first, second)


def group_parts(views: Sequence[View]) -> Iterator[list[ValidView]]:
    """Validate `views`, and group the consecutive parts of a view that can be processed as one call."""
    parts: list[ValidView] = []
    for index, view in enumerate(map(validate_view, views)):
        if parts and not (
            is_same_view(view.timestamp, parts[-1].timestamp)
            and (view.source, view.fixed_frame) == (parts[-1].source, parts[-1].fixed_frame)
            and views[index].scene is views[index - 1].scene
            and _is_equal(view.sensor, parts[-1].sensor)
            and _is_equal(view.up, parts[-1].up)
        ):
            yield parts
            parts = []
        parts.append(view)
    if parts:
        yield parts
