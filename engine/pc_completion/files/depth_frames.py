"""Read an RGB-D frame that is stored as image files and camera intrinsics."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from PIL import Image

from pc_completion.colours import pack_colours
from pc_completion.errors import CompletionError
from pc_completion.files.cloud import MAX_POINTS, Cloud
from pc_completion.files.reading import check_input_file, report_read_errors
from pc_completion.images.camera import CameraModel
from pc_completion.images.masks import resize_nearest
from pc_completion.images.view import deproject_view

# Pillow's modes of one channel of 16 or 32 bits.
DEPTH_MODES = ("I;16", "I;16B", "I;16L", "I", "F")
# The keys of the row-major camera matrix in a CameraInfo, a calibration file and a BOP camera.
MATRIX_KEYS = ("k", "camera_matrix", "cam_k")
DISTORTION_KEYS = ("d", "distortion_coefficients")
PINHOLE_KEYS = ("fx", "fy", "cx", "cy")
MAX_ASPECT_RATIO_DIFFERENCE = 0.02


@dataclass(frozen=True)
class DepthFrame:
    """An organised cloud in the camera's optical frame, and likely mistakes in its input files."""

    cloud: Cloud
    warnings: tuple[str, ...]


def read_depth_frame(
    depth_path: Path,
    camera: CameraModel,
    mask_path: Path | None = None,
    colour_path: Path | None = None,
    depth_unit: float = 0.001,
) -> DepthFrame:
    """Deproject a depth image file.

    Args:
        depth_path: A 16-bit PNG, or a TIFF of 16-bit integers or of float32 metres.
        camera: The depth image's intrinsics.
        mask_path: A grey, palette or colour image of instance ids, in which 0 is the background.
        colour_path: A colour image that is aligned with the depth image.
        depth_unit: Metres per step of an integer depth image.

    Returns:
        H x W points, NaN for no return, with the fields "label" for a mask and "rgb" for a colour image.
    """
    with report_read_errors(depth_path):
        depth_image = _load_image(depth_path)
        if depth_image.mode not in DEPTH_MODES:
            raise CompletionError(
                f"the pixel format is {depth_image.mode}, expected one 16-bit or float channel"
            )
    depth = np.asarray(depth_image)
    if depth_image.mode == "I" and 0 <= depth.min() <= depth.max() < 2**16:
        # Before version 10.3, Pillow widens a 16-bit PNG to int32.
        depth = depth.astype(np.uint16)
    mask = None if mask_path is None else _read_mask(mask_path)
    with report_read_errors(depth_path):
        view = deproject_view(depth, camera, mask, depth_unit)
        if not np.isfinite(view.points).any():
            raise CompletionError("no pixel has a valid depth")
    fields = {} if view.labels is None else {"label": view.labels.reshape(-1)}
    if colour_path is not None:
        fields["rgb"] = _read_colours(colour_path, *depth.shape).reshape(-1)
    return DepthFrame(Cloud(view.points.reshape(-1, 3), fields, organised=True), view.warnings)


def read_camera_model(path: Path) -> CameraModel:
    """Read intrinsics from a file.

    Args:
        path: YAML or JSON with a CameraInfo, a ROS calibration, Open3D's intrinsics, a matrix under one of
            `MATRIX_KEYS`, or fx, fy, cx and cy; or a 3 x 3 matrix as text.
    """
    with report_read_errors(path):
        check_input_file(path)
        try:
            if path.suffix.lower() not in (".json", ".yaml", ".yml"):
                return _create_camera_model(path.read_text("utf-8-sig").replace(",", " ").split())
            # `ros2 topic echo` ends each message with a document separator.
            document = next(yaml.safe_load_all(path.read_text("utf-8-sig").expandtabs()))
            return _parse_camera_document(document)
        except (yaml.YAMLError, ValueError, TypeError, KeyError, StopIteration) as error:
            raise CompletionError(
                f"expected a 3 x 3 camera matrix, alone or under the key {', '.join(MATRIX_KEYS)} or "
                f"intrinsic_matrix, or the keys {', '.join(PINHOLE_KEYS)}"
            ) from error


def _parse_camera_document(document: Any) -> CameraModel:
    if not isinstance(document, dict):
        return _create_camera_model(document)
    # A ROS calibration file stores a matrix as {rows, cols, data}.
    values: dict[str, Any] = {
        str(key).lower(): value.get("data") if isinstance(value, dict) else value
        for key, value in document.items()
    }
    if "intrinsic_matrix" in values:
        # Open3D's matrix is column-major.
        matrix: Any = np.reshape(values["intrinsic_matrix"], (3, 3)).T
    elif (matrix := next((values[key] for key in MATRIX_KEYS if key in values), None)) is None:
        fx, fy, cx, cy = (values[key] for key in PINHOLE_KEYS)
        matrix = [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]
    distortion = next((values[key] for key in DISTORTION_KEYS if key in values), ())
    return _create_camera_model(matrix, distortion, values.get("distortion_model") or "plumb_bob")


def _create_camera_model(
    matrix: Any, distortion: Any = (), distortion_model: str = "plumb_bob"
) -> CameraModel:
    (fx, _, cx), (_, fy, cy), last_row = np.asarray(matrix, np.float64).reshape(3, 3).tolist()
    if last_row != [0, 0, 1]:
        raise CompletionError(f"the camera matrix's last row is {last_row}, expected [0, 0, 1]")
    return CameraModel((fx, fy), (cx, cy), tuple(map(float, distortion)), distortion_model)


def _load_image(path: Path) -> Image.Image:
    check_input_file(path)
    try:
        with warnings.catch_warnings():
            # The limit below is lower than Pillow's.
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(path) as image:
                if image.width * image.height > MAX_POINTS:
                    raise CompletionError(
                        f"the image has {image.width} x {image.height} pixels; the limit is {MAX_POINTS:,}"
                    )
                return image.copy()
    except (SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise CompletionError(f"the image is corrupt or too large ({error})") from error


def _read_mask(path: Path) -> np.ndarray:
    with report_read_errors(path):
        image = _load_image(path)
    # A palette image keeps its indices, which are the ids.
    mode = {"1": "L", "LA": "L", "RGBA": "RGB", "CMYK": "RGB"}.get(image.mode)
    return np.asarray(image.convert(mode) if mode else image)


def _read_colours(path: Path, height: int, width: int) -> np.ndarray:
    with report_read_errors(path):
        image = _load_image(path)
        if abs(image.width * height / (image.height * width) - 1) > MAX_ASPECT_RATIO_DIFFERENCE:
            raise CompletionError(
                f"the image is {image.width} x {image.height}, expected the aspect ratio of the depth "
                f"image, {width} x {height}"
            )
    return pack_colours(resize_nearest(np.asarray(image.convert("RGB")), (height, width)))
