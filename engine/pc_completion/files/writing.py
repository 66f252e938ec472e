"""Write completed objects to one cloud or mesh file."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pc_completion.atomic import write_atomically
from pc_completion.colours import CHANNEL_FIELDS, decode_packed_colours, unpack_colours
from pc_completion.errors import CompletionError
from pc_completion.files.cloud import is_lossless_in_float32
from pc_completion.files.meshes import MESH_SUFFIXES, encode_meshes
from pc_completion.files.pcd import encode_pcd
from pc_completion.files.ply import encode_ply
from pc_completion.files.text import encode_text
from pc_completion.records import AXES, NORMAL_FIELDS, pack_completions

if TYPE_CHECKING:
    from pc_completion.postprocessing.completion import Completion

CLOUD_SUFFIXES = (".ply", ".pcd", ".csv", ".xyz", ".txt", ".npy")
OUTPUT_SUFFIXES = (*CLOUD_SUFFIXES, *MESH_SUFFIXES)


def check_output_format(path: Path) -> None:
    """Check that `write_completions` supports the extension of `path`."""
    if path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise CompletionError(
            f"cannot write {path}: the extension is {path.suffix!r}, "
            f"expected one of {' '.join(OUTPUT_SUFFIXES)}"
        )


def write_completions(
    path: str | Path,
    completions: Sequence["Completion"],
    labels: Sequence[int] | None = None,
    *,
    normals: bool = False,
    colours: Sequence[np.ndarray] | None = None,
) -> None:
    """Write completed objects atomically, in their own frame and in metres.

    Args:
        path: The extension selects the content. PLY, PCD and CSV get the fields of `pack_completions`;
            XYZ, TXT and NPY only coordinates and normals; STL, OBJ and GLB the meshes.
        completions: The completed objects.
        labels: One label per completion. Defaults to 0, 1, 2...
        normals: Whether to add each point's or vertex's outward unit normal. STL always has face normals.
        colours: Per completion, (m,) uint32 0xRRGGBB for its `points`: see `compute_completion_colours`.

    Raises:
        CompletionError: The extension is not supported, or the file cannot be written.
    """
    path = Path(path)
    check_output_format(path)
    labels = range(len(completions)) if labels is None else labels
    if len(labels) != len(completions):
        raise CompletionError(f"labels has {len(labels)} entries for {len(completions)} completions")
    suffix = path.suffix.lower()
    encode = encode_meshes if suffix in MESH_SUFFIXES else _encode_cloud
    write_file(path, encode(suffix, labels, completions, normals, colours))


def write_file(path: Path, content: bytes) -> None:
    """Write a file atomically, or raise a `CompletionError` with its path and the cause."""
    try:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    except OSError as error:
        raise CompletionError(f"cannot write {path}: {error.strerror}") from error


def _encode_cloud(
    suffix: str,
    labels: Sequence[int],
    completions: Sequence["Completion"],
    normals: bool,
    colours: Sequence[np.ndarray] | None,
) -> bytes:
    # PCL's point types are float32, so a PCD file is float64 only where it has to be.
    float64 = any(
        completion.points.dtype == np.float64
        and not (suffix == ".pcd" and is_lossless_in_float32(completion.points))
        for completion in completions
    )
    records = pack_completions(labels, completions, normals=normals, colours=colours, float64=float64)
    columns = {name: records[name] for name in records.dtype.names or ()}
    if suffix == ".pcd":
        return encode_pcd(_merge_columns(columns))
    if "rgb" in columns:
        channels = unpack_colours(decode_packed_colours(columns.pop("rgb")))
        columns |= dict(zip(CHANNEL_FIELDS, channels.T, strict=True))
    if suffix == ".ply":
        return encode_ply(_merge_columns(columns))
    if suffix == ".csv":
        return encode_text(_merge_columns(columns), ",", header=True)
    columns = {name: values for name, values in columns.items() if name in (*AXES, *NORMAL_FIELDS)}
    if suffix == ".npy":
        # Writing to a file, NumPy reports a full disk with no error number.
        buffer = io.BytesIO()
        np.save(buffer, np.stack(list(columns.values()), axis=1))
        return buffer.getvalue()
    return encode_text(_merge_columns(columns))


def _merge_columns(columns: dict[str, np.ndarray]) -> np.ndarray:
    """Interleave (n,) arrays into records without padding."""
    records = np.empty(len(columns["x"]), [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        records[name] = values
    return records
