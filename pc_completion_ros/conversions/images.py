"""Decode sensor_msgs/Image and CompressedImage to arrays."""

import io
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from pc_completion.errors import CompletionError

# Each encoding's dtype, and for colour the indices of red, green and blue and the channel count.
_Encoding = tuple[str, tuple[int, int, int] | None, int]
_DEPTH_ENCODINGS: dict[str, _Encoding] = {
    "16UC1": ("u2", None, 1),
    "mono16": ("u2", None, 1),
    "32FC1": ("f4", None, 1),
}
_COLOUR_ENCODINGS: dict[str, _Encoding] = {
    "rgb8": ("u1", (0, 1, 2), 3),
    "bgr8": ("u1", (2, 1, 0), 3),
    "rgba8": ("u1", (0, 1, 2), 4),
    "bgra8": ("u1", (2, 1, 0), 4),
    # OpenCV's channel order.
    "8UC3": ("u1", (2, 1, 0), 3),
    "mono8": ("u1", None, 1),
    "8UC1": ("u1", None, 1),
}
_MASK_ENCODINGS: dict[str, _Encoding] = {
    **_DEPTH_ENCODINGS,
    **_COLOUR_ENCODINGS,
    "8SC1": ("i1", None, 1),
    "16SC1": ("i2", None, 1),
    "32SC1": ("i4", None, 1),
    "32UC1": ("u4", None, 1),
}
# compressedDepth starts with a format enum, and the two parameters that quantise inverse float depth.
_COMPRESSED_DEPTH_HEADER = struct.Struct("<iff")
_RVL_HEADER = struct.Struct("<II")
MAX_COMPRESSED_PIXEL_COUNT = 4096 * 4096


def decode_depth_image(image: Any) -> np.ndarray:
    """Return (H, W) depth, in the message's unit, from an Image or a compressedDepth CompressedImage."""
    if not _is_compressed(image):
        return _decode_raw(image, _DEPTH_ENCODINGS, "depth image")
    encoding, _, codec = image.format.partition(";")
    data = bytes(image.data)
    if "compressedDepth" not in codec or len(data) <= _COMPRESSED_DEPTH_HEADER.size:
        raise CompletionError(
            f"the depth image has the format {image.format!r} and {len(data)} bytes, expected compressedDepth"
        )
    _, scale, offset = _COMPRESSED_DEPTH_HEADER.unpack_from(data)
    payload = data[_COMPRESSED_DEPTH_HEADER.size :]
    values = _decode_rvl(payload) if "rvl" in codec else _decode_compressed(payload, "depth image")
    if encoding.strip() != "32FC1":
        return values
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(values > 0, scale / (values.astype(np.float32) - offset), np.float32(np.nan))


def decode_mask_image(image: Any) -> np.ndarray:
    """Return (H, W) values or (H, W, 3) RGB from an Image or a CompressedImage."""
    if _is_compressed(image):
        return _decode_compressed(bytes(image.data), "mask", formats=("PNG",))
    return _decode_raw(image, _MASK_ENCODINGS, "mask")


def decode_colour_image(image: Any) -> np.ndarray:
    """Return (H, W, 3) uint8 RGB from an Image or a CompressedImage."""
    if _is_compressed(image):
        return _decode_compressed(bytes(image.data), "colour image", ("PNG", "JPEG"), mode="RGB")
    pixels = _decode_raw(image, _COLOUR_ENCODINGS, "colour image")
    return pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)


def _is_compressed(image: Any) -> bool:
    return hasattr(image, "format")


def _decode_raw(image: Any, encodings: Mapping[str, _Encoding], role: str) -> np.ndarray:
    if image.encoding not in encodings:
        raise CompletionError(f"the {role} is {image.encoding}, expected one of {', '.join(encodings)}")
    dtype_name, rgb_indices, channel_count = encodings[image.encoding]
    dtype = np.dtype(dtype_name).newbyteorder(">" if image.is_bigendian else "<")
    pixel_size = channel_count * dtype.itemsize
    row_size = image.width * pixel_size
    step = row_size if len(image.data) == row_size * image.height else image.step
    if (
        row_size * image.height == 0
        or step < row_size
        or len(image.data) < (image.height - 1) * step + row_size
    ):
        raise CompletionError(
            f"the {role} has {len(image.data)} bytes for {image.width} x {image.height} pixels "
            f"of {image.encoding}, step {image.step}"
        )
    shape, strides = (image.height, image.width, channel_count), (step, pixel_size, dtype.itemsize)
    pixels = np.ndarray(shape, dtype, image.data, 0, strides)
    return pixels[..., 0] if rgb_indices is None else pixels[..., rgb_indices]


def _check_pixel_count(width: int, height: int, role: str) -> None:
    if width * height > MAX_COMPRESSED_PIXEL_COUNT:
        raise CompletionError(
            f"the compressed {role} claims {width} x {height} pixels, expected at most "
            f"{MAX_COMPRESSED_PIXEL_COUNT}"
        )


def _decode_compressed(
    data: bytes, role: str, formats: tuple[str, ...] = ("PNG",), mode: str | None = None
) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(data), formats=formats) as image:
            _check_pixel_count(*image.size, role)
            return np.asarray(image.convert(mode) if mode else image)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise CompletionError(f"the compressed {role} is not a valid {' or '.join(formats)} image") from error


def _decode_rvl(data: bytes) -> np.ndarray:
    """Decode RVL: runs of zeros and of zigzag deltas, as variable-length integers of 3 bits per nibble."""
    error = CompletionError(f"the depth image's {len(data)} bytes are not valid RVL")
    if len(data) < _RVL_HEADER.size + 4:
        raise error
    width, height = _RVL_HEADER.unpack_from(data)
    _check_pixel_count(width, height, "depth image")
    words = np.frombuffer(data, "<u4", (len(data) - _RVL_HEADER.size) // 4, _RVL_HEADER.size)
    nibbles = (words[:, None] >> np.arange(28, -1, -4, dtype=np.uint32) & 15).ravel().astype(np.int64)
    # The high bit of a nibble says that the integer continues.
    starts = np.r_[0, np.flatnonzero(nibbles[:-1] < 8) + 1]
    positions = np.arange(len(nibbles)) - np.repeat(starts, np.diff(starts, append=len(nibbles)))
    integers = np.add.reduceat((nibbles & 7) << 3 * positions.clip(max=10), starts)

    is_delta, is_nonzero = np.zeros(len(integers), bool), np.zeros(width * height, bool)
    index = pixel = 0
    while pixel < len(is_nonzero):
        if index + 2 > len(integers):
            raise error
        pixel, run_length, index = pixel + int(integers[index]), int(integers[index + 1]), index + 2
        is_delta[index : index + run_length] = is_nonzero[pixel : pixel + run_length] = True
        index, pixel = index + run_length, pixel + run_length
    if pixel != len(is_nonzero) or index > len(integers):
        raise error
    depth, deltas = np.zeros(len(is_nonzero), np.uint16), integers[is_delta]
    depth[is_nonzero] = np.cumsum((deltas >> 1) ^ -(deltas & 1))
    return depth.reshape(height, width)
