"""Readers of bare arrays: NumPy's NPY, and KITTI's headerless float32."""

from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np

from pc_completion.errors import CompletionError
from pc_completion.files.cloud import (
    Cloud,
    check_axis_fields,
    check_point_count,
    create_cloud_from_columns,
    create_cloud_from_table,
)
from pc_completion.records import AXES

KITTI_LAYOUT = "KITTI's layout of four float32 per point (x, y, z, reflectance)"
KITTI_POINT_BYTES = 16
# The row lengths that a headerless file is compared against, and their least common multiple.
CANDIDATE_ROW_LENGTHS, ROW_LENGTH_MULTIPLE = (3, 4, 5, 6), 60


def read_npy(path: Path, field_names: Sequence[str]) -> Cloud:
    try:
        # A memory map checks the header against the file size before allocating, and never unpickles.
        array = np.array(np.lib.format.open_memmap(path, mode="r"))
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise CompletionError(f"the file is not a complete NPY array of numbers ({error})") from error
    if array.dtype.names:
        check_point_count(array.size)
        names = {name.lower(): name for name in array.dtype.names if array.dtype[name].kind in "fiu"}
        check_axis_fields(list(names))
        columns = {name: array[names[name]].ravel() for name in (*AXES, *field_names) if name in names}
        return create_cloud_from_columns(columns, organised=array.squeeze().ndim == 2)
    if array.ndim > 2:
        array = array.squeeze()
    if array.ndim > 2:
        raise CompletionError(
            f"the shape {array.shape} could be one organised cloud or a batch of clouds: save each as (n, 3)"
        )
    return create_cloud_from_table(np.atleast_2d(array))


def read_kitti(path: Path, field_names: Sequence[str]) -> Cloud:
    with path.open("rb") as file:
        if file.read(3) == b"CCB":
            raise CompletionError("CloudCompare's BIN format is not supported: export the cloud as PLY")
    file_size = path.stat().st_size
    if file_size % KITTI_POINT_BYTES:
        raise CompletionError(f"the file's {file_size:,} bytes do not fit {KITTI_LAYOUT}")
    check_point_count(file_size // KITTI_POINT_BYTES)
    values = np.fromfile(path, "<f4")
    if not _has_kitti_layout(values):
        raise CompletionError(f"the values do not fit {KITTI_LAYOUT}: save the cloud as NPY or PLY")
    return Cloud(np.ascontiguousarray(values.reshape(-1, 4)[:, :3]))


def _has_kitti_layout(values: np.ndarray) -> bool:
    """Check for signs of float64 or of another row length, since the file does not state its layout."""
    sample = np.nan_to_num(values[: 1000 * ROW_LENGTH_MULTIPLE], posinf=0, neginf=0).astype(np.float64)
    if (sample[3::4] < 0).any() or np.abs(sample).max() > 1e10:
        return False
    block_count = len(sample) // ROW_LENGTH_MULTIPLE
    if block_count < 4:
        return True
    sample = sample[: block_count * ROW_LENGTH_MULTIPLE]
    # The true row length keeps different quantities in separate columns, which minimises their variance.
    variances = {length: sample.reshape(-1, length).var(axis=0).mean() for length in CANDIDATE_ROW_LENGTHS}
    return bool(min(variances.values()) >= 0.9 * variances[4])
