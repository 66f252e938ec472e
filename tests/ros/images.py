"""Image and CameraInfo messages without ROS, and the points that they describe."""

import io
from types import SimpleNamespace

import numpy as np
from PIL import Image

DTYPES = {"mono16": "u2", "16UC1": "u2", "32SC1": "i4", "32FC1": "f4"}


def create_header(seconds, frame="camera_optical_frame"):
    sec, nanosec = divmod(round(seconds * 1e9), 10**9)
    return SimpleNamespace(stamp=SimpleNamespace(sec=sec, nanosec=nanosec), frame_id=frame)


def create_image(pixels, encoding, padding=0, big_endian=False):
    dtype = (">" if big_endian else "<") + DTYPES.get(encoding, "u1")
    rows = np.ascontiguousarray(pixels, dtype).reshape(len(pixels), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=9)
    return SimpleNamespace(
        header=create_header(1),
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding=encoding,
        is_bigendian=int(big_endian),
        step=rows.shape[1],
        data=rows.tobytes(),
    )


def create_png_image(pixels, format_name="png", prefix=b""):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return SimpleNamespace(header=create_header(1), format=format_name, data=prefix + buffer.getvalue())


def create_camera_info(width, height, focal_x, focal_y, centre_x, centre_y):
    return SimpleNamespace(
        width=width,
        height=height,
        distortion_model="plumb_bob",
        d=[0.0] * 5,
        k=[focal_x, 0.0, centre_x, 0.0, focal_y, centre_y, 0.0, 0.0, 1.0],
        p=[focal_x, 0.0, centre_x, 0.0, 0.0, focal_y, centre_y, 0.0, 0.0, 0.0, 1.0, 0.0],
        binning_x=0,
        binning_y=0,
        roi=SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
    )


CAMERA_INFO = create_camera_info(64, 48, 60.0, 50.0, 30.5, 22.5)
DEPTH = 1 + np.arange(48 * 64).reshape(48, 64) % 5 / 8
DEPTH[12, 10:14] = 0
MASK = np.zeros((48, 64), int)
MASK[10:20, 8:16], MASK[30:40, 40:60] = 3, 255
# x, y, z and label of every pixel.
EXPECTED_POINTS = np.array(
    [
        [(column - 30.5) / 60 * z, (row - 22.5) / 50 * z, z, MASK[row, column]]
        for (row, column), z in np.ndenumerate(np.where(DEPTH, DEPTH, np.nan))
    ]
)
