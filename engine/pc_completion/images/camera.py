"""The pinhole camera model with lens distortion, and deprojection of depth images."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pc_completion.errors import CompletionError

# The names of sensor_msgs/CameraInfo, with the maximum number of coefficients.
DISTORTION_MODELS = {"plumb_bob": 8, "rational_polynomial": 8, "equidistant": 4}
_UNDISTORTION_ITERATIONS = 30
_MAX_REPROJECTION_ERROR_PIXELS = 0.5
# Offsets of the principal point from the image centre, as fractions of the image size.
_TYPICAL_PRINCIPAL_POINT_OFFSET = 0.12
_MAX_PRINCIPAL_POINT_OFFSET = 0.45


@dataclass(frozen=True)
class CameraModel:
    """Intrinsics in the pixels of one image size, with pixel centres at integer coordinates.

    Attributes:
        focal_length: (fx, fy) in pixels.
        principal_point: (cx, cy) in pixels.
        distortion: Coefficients in OpenCV's order. Empty or all zero for a rectified image.
        distortion_model: A key of `DISTORTION_MODELS`.
    """

    focal_length: tuple[float, float]
    principal_point: tuple[float, float]
    distortion: tuple[float, ...] = ()
    distortion_model: str = "plumb_bob"

    def __post_init__(self) -> None:
        values = (*self.focal_length, *self.principal_point, *self.distortion)
        if not (np.isfinite(values).all() and min(self.focal_length) > 0):
            raise CompletionError(
                f"the camera is not calibrated: its focal length is {self.focal_length} and its principal "
                f"point {self.principal_point}; expected finite intrinsics and a positive focal length"
            )
        if any(self.distortion[DISTORTION_MODELS.get(self.distortion_model, 0) :]):
            raise CompletionError(
                f"the distortion model {self.distortion_model!r} with {len(self.distortion)} coefficients is "
                f"not supported; expected a rectified image, or one of {', '.join(DISTORTION_MODELS)}"
            )


def check_principal_point(principal_point: tuple[float, float], width: int, height: int) -> str | None:
    """Check that intrinsics belong to an uncropped image of `width` x `height` pixels.

    Returns:
        A warning if `principal_point` is unusually far from the image centre, else None.

    Raises:
        CompletionError: `principal_point` is outside the image or at its border.
    """
    offset = np.abs((np.add(principal_point, 0.5) / (width, height)) - 0.5).max()
    message = (
        f"the principal point ({principal_point[0]:.1f}, {principal_point[1]:.1f}) does not fit the image "
        f"size {width} x {height}: the intrinsics are probably those of another resolution"
    )
    if offset > _MAX_PRINCIPAL_POINT_OFFSET:
        raise CompletionError(message)
    return message if offset > _TYPICAL_PRINCIPAL_POINT_OFFSET else None


def deproject_depth(depth: np.ndarray, camera: CameraModel) -> np.ndarray:
    """Convert a depth image to an organised cloud.

    Args:
        depth: (H, W) float32 distances along the optical axis in metres, NaN for no return.
        camera: The intrinsics of `depth`.

    Returns:
        (H, W, 3) float32 points in the optical frame (x right, y down, z forward), NaN for no return.
    """
    x, y = _compute_rays(camera, *depth.shape)
    return np.stack([x * depth, y * depth, depth], axis=-1)


@lru_cache(maxsize=4)
@np.errstate(all="ignore")
def _compute_rays(camera: CameraModel, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return x / z and y / z of each pixel. Both broadcast to (height, width)."""
    (focal_x, focal_y), (centre_x, centre_y) = camera.focal_length, camera.principal_point
    x = (np.arange(width)[None, :] - centre_x) / focal_x
    y = (np.arange(height)[:, None] - centre_y) / focal_y
    if any(camera.distortion):
        coefficients = np.zeros(DISTORTION_MODELS[camera.distortion_model])
        coefficients[: len(camera.distortion)] = camera.distortion[: len(coefficients)]
        is_fisheye = camera.distortion_model == "equidistant"
        x, y, error = (_undistort_equidistant if is_fisheye else _undistort_polynomial)(x, y, coefficients)
        # A calibration polynomial may have no inverse in the image corners.
        x = np.where(error * focal_x <= _MAX_REPROJECTION_ERROR_PIXELS, x, np.nan)
    return x.astype(np.float32), y.astype(np.float32)


def _undistort_polynomial(
    distorted_x: np.ndarray, distorted_y: np.ndarray, coefficients: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Invert the Brown-Conrady model by fixed-point iteration. Returns x, y and the residual."""
    k1, k2, p1, p2, k3, k4, k5, k6 = coefficients
    x, y = distorted_x, distorted_y
    for _ in range(_UNDISTORTION_ITERATIONS):
        r2 = x * x + y * y
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        error_x = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) - distorted_x
        error_y = y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y) - distorted_y
        x, y = x - error_x / radial, y - error_y / radial
    return x, y, np.hypot(error_x, error_y)


def _undistort_equidistant(
    distorted_x: np.ndarray, distorted_y: np.ndarray, coefficients: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Invert the Kannala-Brandt model by fixed-point iteration. Returns x, y and the residual."""
    k1, k2, k3, k4 = coefficients
    angle = distorted_angle = np.hypot(distorted_x, distorted_y)
    for _ in range(_UNDISTORTION_ITERATIONS):
        squared = angle * angle
        factor = 1 + squared * (k1 + squared * (k2 + squared * (k3 + squared * k4)))
        error = np.abs(angle * factor - distorted_angle)
        angle = distorted_angle / factor
    scale = np.where(distorted_angle > 0, np.tan(angle) / distorted_angle, 1.0)
    return distorted_x * scale, distorted_y * scale, np.where(angle < np.pi / 2, error, np.inf)
