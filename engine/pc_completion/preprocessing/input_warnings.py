"""Recognise inputs that are probably not one object in metres: a whole view, a sweep, or millimetres."""

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from pc_completion.geometry.subsampling import subsample_rows
from pc_completion.preprocessing.label_separation import compute_rays

MIN_VIEW_POINT_COUNT, SAMPLE_POINT_COUNT = 200, 2048
# Bounding-box diagonals in metres. The first is longer than a lorry.
MAX_OBJECT_DIAGONAL, MIN_SWEEP_DIAGONAL = 30.0, 8.0
# A sweep's height is under this fraction of its width.
MAX_SWEEP_ASPECT_RATIO = 0.5
# A camera's view is a rectangle on the image plane at unit distance: 0.27 in area for a narrow lens.
MIN_VIEW_AREA, MIN_VIEW_DIAGONAL = 0.12, 0.6
# The area of the points' convex hull over that of the rectangle round it. The lower limit applies if the
# rectangle is centred on an axis of the frame, as in the camera's frame.
MIN_RECTANGULARITY, MIN_CENTRED_RECTANGULARITY = 0.96, 0.85
MIN_CENTRED_COSINE = np.cos(np.radians(3))
ROLL_ANGLES = np.radians(np.arange(90))
# All points of a camera's view are within 70 degrees of its axis.
MIN_VIEW_COSINE = 0.34

MILLIMETRES_WARNING = (
    f"an object is over {MAX_OBJECT_DIAGONAL:.0f} m across, so the cloud is probably in millimetres: "
    "convert it to metres"
)
UNSEGMENTED_WARNING = (
    "the cloud is probably an unsegmented camera view or LiDAR sweep, and is completed as one object: "
    "segment it with cloud:=TOPIC (launch) or --segment (complete)"
)
BACKGROUND_WARNING = (
    "label 0 fills the sensor's view, so it is probably the background, but is completed as an object: "
    "set label_zero (--label-zero) to background"
)


def is_oversized(points: np.ndarray) -> bool:
    """Return whether (n, 3) points, less their outliers, span more than `MAX_OBJECT_DIAGONAL`."""
    samples = subsample_rows(points, 64)
    if np.ptp(samples) < MAX_OBJECT_DIAGONAL / 2:
        return False
    lower, upper = _compute_robust_bounds(subsample_rows(points, SAMPLE_POINT_COUNT))
    return bool(np.linalg.norm(upper - lower) > MAX_OBJECT_DIAGONAL)


def is_unsegmented(points: np.ndarray, sensor: np.ndarray) -> bool:
    """Return whether (n, 3) points surround the (3,) `sensor` as a sweep does, or fill a camera's view."""
    samples = subsample_rows(points, SAMPLE_POINT_COUNT) - sensor
    directions, _ = compute_rays(samples)
    axis = directions.mean(axis=0)
    mean_cosine = np.linalg.norm(axis)
    if len(samples) < MIN_VIEW_POINT_COUNT:
        return False
    # Directions that fill a cone of solid angle A have a mean cosine of 1 - A / (4 pi).
    if mean_cosine > 1 - MIN_VIEW_AREA / (8 * np.pi):
        return False
    lower, upper = _compute_robust_bounds(samples)
    diagonal = np.linalg.norm(upper - lower)
    if (directions @ axis).min() > MIN_VIEW_COSINE * mean_cosine:
        return bool(diagonal > MIN_VIEW_DIAGONAL) and _is_rectangular_view(directions, axis / mean_cosine)
    height, width, _ = np.sort(upper - lower)
    # A LiDAR with a narrow field of view, or one above all its returns, surrounds the sensor on fewer axes.
    surrounds_sensor = np.count_nonzero((lower < 0) & (upper > 0)) >= 2
    return bool(
        surrounds_sensor and diagonal > MIN_SWEEP_DIAGONAL and height < MAX_SWEEP_ASPECT_RATIO * width
    )


def _is_rectangular_view(directions: np.ndarray, axis: np.ndarray) -> bool:
    """Return whether (n, 3) unit directions about a unit `axis` have the outline of an image."""
    tangents = np.linalg.svd(axis[None])[2][1:]
    pixels = directions @ tangents.T / (directions @ axis)[:, None]
    try:
        hull = ConvexHull(pixels)
    except QhullError:
        return False
    # The outline at each roll angle, as (vertices, angles) complex numbers.
    rotations = np.exp(1j * ROLL_ANGLES)
    outlines = (pixels[hull.vertices] @ (1, 1j))[:, None] * rotations
    areas = np.ptp(outlines.real, axis=0) * np.ptp(outlines.imag, axis=0)
    outline, rotation = outlines[:, areas.argmin()], rotations[areas.argmin()]
    centre = complex(*((part.min() + part.max()) / 2 for part in (outline.real, outline.imag))) / rotation
    centre_direction = axis + np.array([centre.real, centre.imag]) @ tangents
    is_centred = np.abs(centre_direction).max() > MIN_CENTRED_COSINE * np.linalg.norm(centre_direction)
    min_rectangularity = MIN_CENTRED_RECTANGULARITY if is_centred else MIN_RECTANGULARITY
    return bool(hull.volume > max(MIN_VIEW_AREA, min_rectangularity * areas.min()))


def _compute_robust_bounds(points: np.ndarray) -> np.ndarray:
    return np.quantile(points, (0.02, 0.98), axis=0)
