"""The result type and the limits that all file readers share."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from pc_completion.errors import CompletionError
from pc_completion.records import AXES

MAX_FILE_BYTES = 1 << 30
MAX_POINTS = 30_000_000
# A wider table with no column names is an image, or has one point per column.
MAX_UNNAMED_COLUMNS = 32
# Within this many metres of the origin, float32 rounds by less than 0.01 mm.
FLOAT32_LOSSLESS_RANGE = 256.0
# No terrestrial coordinate in metres is this large, but a Unix time is.
MIN_TIMESTAMP = 1e8


@dataclass(frozen=True)
class Cloud:
    """The content of a cloud file.

    Attributes:
        points: (n, 3) float32 or float64 coordinates in metres.
        fields: (n,) values for each requested field that the file has.
        organised: Whether the file stores the points as an image grid.
    """

    points: np.ndarray
    fields: dict[str, np.ndarray] = field(default_factory=dict)
    organised: bool = False


def check_point_count(point_count: int) -> None:
    if not 0 <= point_count <= MAX_POINTS:
        raise CompletionError(f"the point count is {point_count:,}, expected 0 to {MAX_POINTS:,}")


def check_decompressed_size(byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise CompletionError(
            f"the data would decompress to {byte_count:,} bytes; the limit is {MAX_FILE_BYTES:,}"
        )


def check_axis_fields(field_names: list[str]) -> None:
    if any(field_names.count(axis) != 1 for axis in AXES):
        raise CompletionError(
            f"expected one field each named x, y and z, found: {' '.join(field_names[:20])}"
        )


def is_lossless_in_float32(points: np.ndarray) -> bool:
    return not (np.abs(points) > FLOAT32_LOSSLESS_RANGE).any(where=np.isfinite(points))


def create_cloud_from_columns(columns: Mapping[str, np.ndarray], organised: bool = False) -> Cloud:
    """Create a cloud from (n,) arrays by field name, which include x, y and z."""
    points = _convert_coordinates(np.stack([columns[axis] for axis in AXES], axis=1))
    return Cloud(points, {name: values for name, values in columns.items() if name not in AXES}, organised)


def create_cloud_from_table(table: np.ndarray) -> Cloud:
    """Create a cloud from a 2D array with no column names, in which x, y and z come first."""
    if len(table) == 3 and table.shape[1] > MAX_UNNAMED_COLUMNS:
        table = table.T
    row_count, column_count = table.shape
    if not 3 <= column_count <= MAX_UNNAMED_COLUMNS:
        raise CompletionError(
            f"the table is {row_count} x {column_count}, expected one x, y, z row per point"
        )
    check_point_count(row_count)
    points = _convert_coordinates(table[:, :3])
    if column_count > 3 and row_count > 3 and _is_index_or_time(points[:, 0], column_count):
        raise CompletionError(
            "the first column is ambiguous: it could be x, a row number or a time. "
            "Remove it, or name the x, y and z columns"
        )
    return Cloud(points)


def _convert_coordinates(values: np.ndarray) -> np.ndarray:
    """Return the values as a contiguous array of the narrower of float32 and float64 that holds them."""
    if values.dtype.kind not in "fiu":
        raise CompletionError(f"the coordinates have dtype {values.dtype}, expected real numbers")
    return np.ascontiguousarray(values, np.float32 if np.can_cast(values.dtype, np.float32) else np.float64)


def _is_index_or_time(column: np.ndarray, column_count: int) -> bool:
    column = column[np.isfinite(column)]
    if len(column) < 2:
        return False
    steps = np.diff(column)
    # A LiDAR gives one time to several points. With six columns or more, repeated values more likely come
    # from a grid, sorted by x, with colours or normals.
    is_increasing = (steps > 0).all() or (column_count < 6 and (steps >= 0).all() and steps.any())
    return bool(is_increasing or column.min() > MIN_TIMESTAMP)
