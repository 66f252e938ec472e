"""Reads a directory or tar archive of meshes."""

import csv
import logging
import lzma
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import trimesh

from pc_completion.errors import CompletionError
from pc_completion_training.processes import map_in_processes
from pc_completion_training.simulation.shapes import Shape, make_shape
from pc_completion_training.simulation.views import simulate_view

SUFFIXES = (".ply", ".obj", ".stl", ".off", ".glb", ".gltf")
Y_UP_SUFFIXES = (".glb", ".gltf")

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MeshEntry:
    """A shape with its `family`, which no split divides, and `tags`, which a recipe can weight."""

    shape: Shape
    family: str
    tags: tuple[str, ...] = ()


def _read_shape(path: Path, name: str) -> Shape:
    mesh = trimesh.load_mesh(path, process=False, skip_materials=True)
    x, y, z = np.asarray(mesh.vertices).reshape(-1, 3).T
    vertices = np.stack([x, -z, y] if path.suffix.lower() in Y_UP_SUFFIXES else [x, y, z], axis=1)
    shape = make_shape(name, vertices, np.asarray(mesh.faces), with_volume=True)
    if simulate_view(shape, np.random.default_rng(0)) is None:
        raise ValueError("the mesh is too thin to appear in a depth image")
    return shape


def _try_read_entry(file: tuple[Path, str, dict[str, str]]) -> MeshEntry | str:
    path, name, row = file
    name = row.get("file") or name
    try:
        shape = _read_shape(path, name)
    except Exception as error:  # trimesh's readers raise many exception types.
        return f"{name}: {error}"
    return MeshEntry(shape, row.get("family") or name, (row.get("source", ""), row.get("group", "")))


def _read_index(path: Path) -> list[dict[str, str]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file, restval=""))
    except (UnicodeDecodeError, csv.Error) as error:
        raise CompletionError(f"{path}: expected UTF-8 CSV: {error}") from error


def _read_directory(directory: Path) -> list[MeshEntry]:
    index_rows = {
        index_path.parent / row.get("file", ""): row
        for index_path in directory.rglob("index.csv")
        for row in _read_index(index_path)
    }
    paths = sorted(path for path in directory.rglob("*") if path.suffix.lower() in SUFFIXES)
    files = [(path, path.relative_to(directory).as_posix(), index_rows.get(path, {})) for path in paths]
    entries = []
    for result in map_in_processes(_try_read_entry, files, "Reading meshes"):
        if isinstance(result, MeshEntry):
            entries.append(result)
        else:
            _logger.warning("Skipped %s", result)
    return entries


def _unpack_archive(archive: tarfile.TarFile, directory: Path) -> None:
    """Write regular files only, and links as copies. Debian 12's Python has no safe `extractall`."""
    for member in archive:
        path = (directory / member.name.lstrip("/")).resolve()
        if not path.is_relative_to(directory.resolve()):
            raise tarfile.TarError(f"{member.name} lies outside the archive")
        try:
            contents = archive.extractfile(member)
        except KeyError:
            _logger.warning(
                "Skipped %s: its link target %s is not in the archive", member.name, member.linkname
            )
            continue
        if contents:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents.read())


def _read_archive(source: Path) -> list[MeshEntry]:
    with tempfile.TemporaryDirectory() as directory:
        try:
            with tarfile.open(source) as archive:
                _unpack_archive(archive, Path(directory))
        except (tarfile.TarError, EOFError, lzma.LZMAError) as error:
            raise CompletionError(f"{source}: cannot unpack the archive: {error}") from error
        return _read_directory(Path(directory))


def read_meshes(source: Path) -> list[MeshEntry]:
    """Read the meshes of the directory or tar archive `source`, and log and skip unreadable ones.

    Returns:
        One entry per mesh, with z up. glTF files are converted from y up.
    """
    if source.is_dir():
        entries = _read_directory(source)
    elif source.is_file() and tarfile.is_tarfile(source):
        entries = _read_archive(source)
    else:
        raise CompletionError(f"{source}: expected a directory or a tar archive of meshes")
    if not entries:
        raise CompletionError(f"{source}: no readable mesh ({', '.join(SUFFIXES)})")
    return entries
