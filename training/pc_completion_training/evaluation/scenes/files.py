"""Reader for evaluation scenes: one NPZ file per depth frame, and a directory of ground-truth meshes."""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from pc_completion.errors import CompletionError
from pc_completion.images.camera import CameraModel, deproject_depth
from pc_completion_training.metrics.scan import compute_true_diagonal
from pc_completion_training.metrics.solids import TriangleMesh

LAYOUT = "scenes/*.npz, and optionally meshes/NAME.ply"
# The uncompressed size of one file. A 4K frame needs under a tenth of this.
MAX_SCENE_BYTES = 2**30
# In true diagonals. A larger offset from the observed points indicates another unit or frame.
MAX_TRUTH_OFFSET = 10.0


@dataclass(frozen=True)
class SceneObject:
    """One labelled object, in metres in the camera's optical frame.

    Attributes:
        label: Its value in the label image.
        name: Its mesh's name, or "".
        partial: (N, 3) points of its pixels that have depth. N is 0 if it is not visible.
        ground_truth: (M, 3) points of its true surface.
        true_mesh: Its posed mesh, or None if the data set has no meshes.
    """

    label: int
    name: str
    partial: np.ndarray
    ground_truth: np.ndarray
    true_mesh: TriangleMesh | None


@dataclass(frozen=True)
class LabelledScene:
    """One depth frame with ground truth, in metres in the camera's optical frame.

    Attributes:
        name: The file's name without its extension.
        cloud: (H, W, 3) organised points, NaN for no return.
        labels: (H, W) object labels, 0 for the background.
        objects: In ascending order of label.
        up: (3,) unit vector, or None.
        support_plane: (4,) unit normal n and offset d, with n . p + d > 0 above the plane, or None.
    """

    name: str
    cloud: np.ndarray
    labels: np.ndarray
    objects: list[SceneObject]
    up: np.ndarray | None
    support_plane: np.ndarray | None

    @property
    def background(self) -> np.ndarray:
        """(K, 3) points of the background pixels that have depth."""
        return self.cloud[(self.labels == 0) & np.isfinite(self.cloud[..., 2])]


# Reads a ground-truth mesh by name.
_MeshReader = Callable[[str], TriangleMesh]


def find_scene_files(path: Path) -> list[Path]:
    """Return the sorted NPZ files in `path`/scenes, or else in `path`, or `path` itself if it is one."""
    candidates = (
        [path] if path.is_file() else (path / "scenes" if (path / "scenes").is_dir() else path).glob("*")
    )
    return sorted(file for file in candidates if file.suffix.lower() == ".npz" and file.name[0] != ".")


def _read_mesh(path: Path) -> TriangleMesh:
    import trimesh

    if not path.is_file():
        raise CompletionError(f"the ground-truth mesh {path} is missing")
    try:
        mesh = trimesh.load_mesh(path, skip_materials=True)
    except Exception as error:  # trimesh's parsers raise many exception types.
        raise CompletionError(f"cannot read the ground-truth mesh {path}: {error}") from error
    if not len(getattr(mesh, "faces", ())):
        raise CompletionError(f"the ground-truth mesh {path} has no faces")
    if not mesh.is_winding_consistent:
        trimesh.repair.fix_winding(mesh)
    return np.asarray(mesh.vertices), np.asarray(mesh.faces)


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            byte_count = sum(member.file_size for member in archive.infolist())
        if byte_count > MAX_SCENE_BYTES:
            raise CompletionError(
                f"the arrays have {byte_count:,} bytes, and the limit is {MAX_SCENE_BYTES:,}"
            )
        with np.load(path, allow_pickle=False) as arrays:
            return {key: np.asarray(array) for key, array in arrays.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, MemoryError) as error:
        raise CompletionError(f"not a valid NPZ file: {error}") from error


def _require_array(arrays: dict[str, np.ndarray], key: str) -> np.ndarray:
    if key not in arrays:
        raise CompletionError(f"array '{key}' is missing; the file has: {', '.join(arrays)}")
    return arrays[key]


def _get_numbers(arrays: dict[str, np.ndarray], key: str, *shape: int | str) -> np.ndarray:
    """Return the finite array `key` as float64. A string in `shape` matches any positive length."""
    array = _require_array(arrays, key)
    has_shape = array.ndim == len(shape) and all(
        length > 0 if isinstance(expected, str) else length == expected
        for length, expected in zip(array.shape, shape, strict=True)
    )
    if not has_shape or array.dtype.kind not in "fiu":
        raise CompletionError(
            f"'{key}' is {array.dtype} of shape {array.shape}, "
            f"expected numbers of shape ({', '.join(map(str, shape))})"
        )
    if not np.isfinite(array).all():
        raise CompletionError(f"'{key}' has {np.count_nonzero(~np.isfinite(array))} non-finite values")
    return array.astype(np.float64)


def _get_normalised(arrays: dict[str, np.ndarray], key: str, length: int) -> np.ndarray | None:
    """Return the optional vector `key`, scaled so that its first three values have unit norm."""
    if key not in arrays:
        return None
    vector = _get_numbers(arrays, key, length)
    if not vector[:3].any():
        raise CompletionError(f"'{key}' is {vector.tolist()}, expected a non-zero direction")
    return vector / np.linalg.norm(vector[:3])


def _deproject_frame(arrays: dict[str, np.ndarray]) -> np.ndarray:
    depth, intrinsics = _require_array(arrays, "depth"), _get_numbers(arrays, "intrinsics", 3, 3)
    if depth.ndim != 2 or depth.dtype.kind != "f":
        raise CompletionError(
            f"'depth' is {depth.dtype} of shape {depth.shape}, expected one (H, W) float image in metres"
        )
    if intrinsics[2].tolist() != [0, 0, 1]:
        raise CompletionError(f"the last row of 'intrinsics' is {intrinsics[2].tolist()}, expected [0, 0, 1]")
    (focal_x, _, centre_x), (_, focal_y, centre_y), _ = intrinsics.tolist()
    depth = np.where(np.isfinite(depth) & (depth > 0), depth, np.nan).astype(np.float32)
    return deproject_depth(depth, CameraModel((focal_x, focal_y), (centre_x, centre_y)))


def _parse_object(
    arrays: dict[str, np.ndarray], label: int, partial: np.ndarray, read_mesh: _MeshReader | None
) -> SceneObject:
    key = f"complete_{label}"
    ground_truth = _get_numbers(arrays, key, "M", 3)
    if not (diagonal := compute_true_diagonal(ground_truth)):
        raise CompletionError(f"all points of '{key}' are identical, expected a surface")

    def check_offset(points: np.ndarray, description: str) -> None:
        offset = float(np.linalg.norm(np.median(points, axis=0) - ground_truth.mean(axis=0)))
        if offset > MAX_TRUTH_OFFSET * diagonal:
            raise CompletionError(
                f"'{key}' is {offset:.3g} m from {description}; expected both in metres in the camera's frame"
            )

    if len(partial):
        check_offset(partial, f"the 'depth' points of label {label}")
    if read_mesh is None:
        return SceneObject(label, str(arrays.get(f"name_{label}", "")), partial, ground_truth, None)
    name, pose = (
        str(_require_array(arrays, f"name_{label}").astype(str)),
        _get_numbers(arrays, f"pose_{label}", 4, 4),
    )
    vertices, faces = read_mesh(name)
    vertices = vertices @ pose[:3, :3].T + pose[:3, 3]
    if not 0.5 < (scale := compute_true_diagonal(vertices) / diagonal) < 2:
        raise CompletionError(
            f"mesh '{name}' is {scale:.3g} times the size of '{key}'; expected both in metres"
        )
    check_offset(vertices, f"mesh '{name}' at 'pose_{label}'")
    return SceneObject(label, name, partial, ground_truth, (vertices, faces))


def _parse_scene(name: str, arrays: dict[str, np.ndarray], read_mesh: _MeshReader | None) -> LabelledScene:
    cloud = _deproject_frame(arrays)
    labels = _get_numbers(arrays, "labels", *cloud.shape[:2])
    pixel_labels = np.unique(labels)
    if len(invalid_labels := pixel_labels[(pixel_labels < 0) | (pixel_labels % 1 != 0)]):
        raise CompletionError(f"'labels' has the value {invalid_labels[0]:g}, expected 0, 1, 2, ...")
    truth_labels = {int(match[1]) for key in arrays if (match := re.fullmatch(r"complete_(\d+)", key))}
    labels, has_depth = labels.astype(np.int64), np.isfinite(cloud[..., 2])
    objects = [
        _parse_object(arrays, label, cloud[(labels == label) & has_depth], read_mesh)
        for label in sorted({*map(int, pixel_labels), *truth_labels} - {0})
    ]
    up, support_plane = _get_normalised(arrays, "up", 3), _get_normalised(arrays, "support_plane", 4)
    if support_plane is not None:
        # (n, d) and (-n, -d) are one plane. Without up, the camera is taken to be above it.
        is_inverted = support_plane[3] < 0 if up is None else support_plane[:3] @ up < 0
        support_plane = -support_plane if is_inverted else support_plane
    return LabelledScene(name, cloud, labels, objects, up, support_plane)


def read_scenes(path: Path) -> Iterator[LabelledScene]:
    """Yield the scenes at `path` in order of name.

    Args:
        path: A directory with the layout `LAYOUT`, its `scenes` subdirectory, or one NPZ file. The meshes
            are in `meshes`, inside or beside the directory of the NPZ files.

    Raises:
        CompletionError: Names the file and the array that is missing or invalid.
    """
    scene_paths = find_scene_files(path)
    if not scene_paths:
        raise CompletionError(f"{path}: no scenes to score; expected {LAYOUT}")
    scene_directory = scene_paths[0].parent.resolve()
    mesh_directories = [
        root / "meshes" for root in (scene_directory, scene_directory.parent) if (root / "meshes").is_dir()
    ]
    read_mesh = (
        cache(lambda name: _read_mesh(mesh_directories[0] / f"{name}.ply")) if mesh_directories else None
    )
    for scene_path in scene_paths:
        try:
            scene = _parse_scene(scene_path.stem, _read_arrays(scene_path), read_mesh)
        except CompletionError as error:
            raise CompletionError(f"{scene_path}: {error}") from error
        yield scene
