"""Select a reader by the file's extension, and name the file in every error."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from pc_completion.colours import CHANNEL_FIELDS, COLOUR_FIELDS, decode_packed_colours, pack_colours
from pc_completion.errors import CompletionError
from pc_completion.files.arrays import read_kitti, read_npy
from pc_completion.files.cloud import MAX_FILE_BYTES, Cloud
from pc_completion.files.las import read_las
from pc_completion.files.pcd import read_pcd
from pc_completion.files.ply import read_ply
from pc_completion.files.text import read_text
from pc_completion.preprocessing.validation import compute_valid_mask

READERS: dict[str, Callable[[Path, Sequence[str]], Cloud]] = {
    ".pcd": read_pcd,
    ".ply": read_ply,
    ".npy": read_npy,
    ".bin": read_kitti,
    **dict.fromkeys((".las", ".laz"), read_las),
    **dict.fromkeys((".xyz", ".csv", ".tsv", ".txt", ".asc", ".pts", ".xyzn", ".xyzrgb"), read_text),
}
CHANNEL_NAME_SETS = (CHANNEL_FIELDS, ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue"))
COLOUR_SOURCE_FIELDS = (*COLOUR_FIELDS, *(name for names in CHANNEL_NAME_SETS for name in names))


def read_cloud(path: str | Path) -> np.ndarray:
    """Read the valid points of a cloud file.

    Args:
        path: A file whose extension is a key of `READERS`, in either case.

    Returns:
        (n, 3) coordinates in metres, float32 or float64 as the file has them.

    Raises:
        CompletionError: The file is unreadable, malformed, ambiguous or too large, or has no valid point.
    """
    return read_cloud_fields(path, ()).points


def read_cloud_fields(path: str | Path, field_names: Sequence[str], *, keep_invalid: bool = False) -> Cloud:
    """Read a cloud file's points, as `read_cloud` does, with some of its fields.

    Args:
        path: As for `read_cloud`.
        field_names: Lower-case names. Those that the file lacks are absent from the result. "rgb" and
            "rgba" give uint32 0xRRGGBB, whether the file packs its colours or has a field per channel.
        keep_invalid: Whether to keep the invalid points too, and with them an organised cloud's grid.
    """
    path = Path(path)
    colour_names = [name for name in field_names if name in COLOUR_FIELDS]
    source_names = list(dict.fromkeys([*field_names, *(COLOUR_SOURCE_FIELDS if colour_names else ())]))
    with report_read_errors(path):
        check_input_file(path)
        if path.suffix.lower() not in READERS:
            raise CompletionError(f"the extension is {path.suffix!r}, expected one of {' '.join(READERS)}")
        cloud = READERS[path.suffix.lower()](path, source_names)
        is_valid = compute_valid_mask(cloud.points)
        if not is_valid.any():
            raise CompletionError("the file has no valid points")
    fields = {name: cloud.fields[name] for name in field_names if name in cloud.fields}
    if colour_names and (colours := _decode_colours(cloud.fields)) is not None:
        fields |= dict.fromkeys(colour_names, colours)
    if keep_invalid or is_valid.all():
        return replace(cloud, fields=fields)
    fields = {name: values[is_valid] for name, values in fields.items()}
    return replace(cloud, points=cloud.points.compress(is_valid, axis=0), fields=fields)


@contextmanager
def report_read_errors(path: Path) -> Iterator[None]:
    """Raise any `CompletionError` or `OSError` of the block as a `CompletionError` that names `path`."""
    try:
        yield
    except CompletionError as error:
        raise CompletionError(f"cannot read {path}: {error}") from error
    except OSError as error:
        raise CompletionError(f"cannot read {path}: {error.strerror or error}") from error


def check_input_file(path: Path) -> None:
    """Check that `path` is a regular file of 1 to `MAX_FILE_BYTES` bytes."""
    file_size = path.stat().st_size
    if not path.is_file():
        raise CompletionError("the path is not a regular file")
    if file_size == 0:
        raise CompletionError("the file is empty")
    if file_size > MAX_FILE_BYTES:
        raise CompletionError(f"the file has {file_size:,} bytes; the limit is {MAX_FILE_BYTES:,}")


def _decode_colours(fields: Mapping[str, np.ndarray]) -> np.ndarray | None:
    for name in COLOUR_FIELDS:
        if name in fields:
            return decode_packed_colours(fields[name])
    for names in CHANNEL_NAME_SETS:
        if all(name in fields for name in names):
            channels = np.nan_to_num(np.stack([fields[name] for name in names], axis=1), posinf=0, neginf=0)
            # No format states the channels' range: floats reach 1, most integers 255, and LAS's 65535.
            is_normalised = channels.dtype.kind == "f" and channels.max() <= 1
            full_scale = 1 if is_normalised else 255 if channels.max() <= 255 else 65535
            return pack_colours(np.rint(channels * (255 / full_scale)).clip(0, 255).astype(np.uint8))
    return None
