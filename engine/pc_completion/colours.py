"""Per-point colour, held as uint32 0xRRGGBB: the bits of PCL's `rgb` field without alpha."""

import numpy as np

COLOUR_FIELDS = ("rgb", "rgba")
CHANNEL_FIELDS = ("red", "green", "blue")
RGB_MASK = np.uint32(0xFFFFFF)
OPAQUE_ALPHA = np.uint32(0xFF000000)


def decode_packed_colours(values: np.ndarray) -> np.ndarray:
    """Read the colours in the values of an `rgb` or `rgba` field.

    Args:
        values: Integers, or floats whose float32 bits hold the colour, in either byte order. Whole float64
            values, which a text table gives, count as integers.

    Returns:
        uint32 0xRRGGBB, in the shape of `values`.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        if values.dtype.kind == "f" and not (values.itemsize == 8 and _is_32_bit_integer(values).all()):
            return values.astype(np.float32).view(np.uint32) & RGB_MASK
        return values.astype(np.int64).astype(np.uint32) & RGB_MASK


def _is_32_bit_integer(values: np.ndarray) -> np.ndarray:
    return (values % 1 == 0) & (np.abs(values) < 2**32)


def pack_colours(channels: np.ndarray) -> np.ndarray:
    """Convert (..., 3) uint8 red, green and blue to (...) uint32 0xRRGGBB."""
    red, green, blue = (channels[..., index].astype(np.uint32) for index in range(3))
    return red << 16 | green << 8 | blue


def unpack_colours(colours: np.ndarray) -> np.ndarray:
    """Convert (...) uint32 0xRRGGBB to (..., 3) uint8 red, green and blue."""
    return np.stack([(colours >> shift).astype(np.uint8) for shift in (16, 8, 0)], axis=-1)


def transfer_colours(source_points: np.ndarray, source_colours: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Give each point the colour of the nearest source point.

    Args:
        source_points: (N, 3) finite coordinates.
        source_colours: (N,) uint32 0xRRGGBB.
        points: (M, 3) finite coordinates in the same frame.

    Returns:
        (M,) uint32 0xRRGGBB; black if there are no source points.
    """
    # Numba is slow to import, and reading a file does not need it.
    from pc_completion_plugins.nearest_neighbours.cpu_pruned import search_cloud

    if np.array_equal(source_points, points):
        return source_colours
    if len(source_points) == 0 or len(points) == 0:
        return np.zeros(len(points), np.uint32)
    # The search is in float32, which is too coarse for map coordinates unless they are centred.
    query, support = (
        np.ascontiguousarray(cloud - source_points[0], np.float32) for cloud in (points, source_points)
    )
    indices = np.zeros((len(points), 1), np.int32)
    search_cloud(query, support, indices)
    return source_colours[indices[:, 0]]


def warm_up_colour_transfer() -> None:
    """Compile the nearest-neighbour search, so that the first cloud with colour is not delayed."""
    transfer_colours(np.zeros((1, 3)), np.zeros(1, np.uint32), np.ones((1, 3)))
