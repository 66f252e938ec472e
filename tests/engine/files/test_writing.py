import resource
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pc_completion.colours import unpack_colours
from pc_completion.errors import CompletionError
from pc_completion.files import read_cloud, read_cloud_fields, write_completions
from tests.engine.files.samples import POINTS, UTM

SUFFIXES = [".ply", ".pcd", ".csv", ".xyz", ".txt", ".npy", ".NPY"]
NORMALS = np.eye(3, dtype=np.float32)[[0, 1, 2, 1, 0]]
COLOURS = np.uint32([0xFF0000, 0x80C020, 0x0000FF, 0xFFFFFF, 0x102030])


def create_completion(points):
    order = np.arange(len(points))
    return SimpleNamespace(
        points=points, observed=order < 2, confidence=order / np.float32(4), normals=NORMALS[order]
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("points", [POINTS.astype(np.float32) / 3, UTM + 1 / 3], ids=["float32", "map"])
def test_points_round_trip_exactly(tmp_path, suffix, points):
    path = tmp_path / "new directory" / f"größe{suffix}"
    write_completions(
        path, [create_completion(points[:3]), create_completion(points[:0]), create_completion(points[3:])]
    )
    assert_array_equal(read_cloud(path).astype(points.dtype), points)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".csv"])
def test_fields_round_trip(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    write_completions(
        path, [create_completion(POINTS[:3]), create_completion(POINTS[3:])], labels=[7, 4_000_000_000]
    )
    fields = read_cloud_fields(path, ["label", "confidence", "observed"]).fields
    assert {name: values.tolist() for name, values in fields.items()} == {
        "label": [7, 7, 7, 4_000_000_000, 4_000_000_000],
        "confidence": [0, 0.25, 0.5, 0, 0.25],
        "observed": [1, 1, 0, 1, 1],
    }


def test_pcd_is_float32_near_the_origin(tmp_path):
    write_completions(tmp_path / "near.pcd", [create_completion(POINTS)])
    assert b"SIZE 4 4 4 " in (tmp_path / "near.pcd").read_bytes()


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".xyz"])
def test_open3d_reads_the_output(tmp_path, suffix):
    open3d = pytest.importorskip("open3d")
    write_completions(tmp_path / f"out{suffix}", [create_completion(POINTS)])
    assert_array_equal(np.asarray(open3d.io.read_point_cloud(str(tmp_path / f"out{suffix}")).points), POINTS)


@pytest.mark.parametrize("suffix", [".ply", ".pcd"])
def test_open3d_reads_colours_and_normals(tmp_path, suffix):
    open3d = pytest.importorskip("open3d")
    write_completions(tmp_path / f"out{suffix}", [create_completion(POINTS)], normals=True, colours=[COLOURS])
    cloud = open3d.io.read_point_cloud(str(tmp_path / f"out{suffix}"))
    assert_array_equal(np.asarray(cloud.normals), NORMALS)
    assert_array_equal(np.rint(255 * np.asarray(cloud.colors)), unpack_colours(COLOURS))


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".csv"])
def test_colours_round_trip(tmp_path, suffix):
    write_completions(tmp_path / f"out{suffix}", [create_completion(POINTS)], colours=[COLOURS])
    assert_array_equal(read_cloud_fields(tmp_path / f"out{suffix}", ["rgb"]).fields["rgb"], COLOURS)


@pytest.mark.parametrize(("suffix", "load"), [(".xyz", np.loadtxt), (".npy", np.load)])
def test_bare_formats_append_normals_as_columns(tmp_path, suffix, load):
    write_completions(tmp_path / f"out{suffix}", [create_completion(POINTS)], normals=True, colours=[COLOURS])
    assert_array_equal(load(tmp_path / f"out{suffix}"), np.c_[POINTS, NORMALS])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_failure_names_the_cause_and_keeps_the_previous_output(tmp_path, suffix):
    """The file size limit makes the kernel fail a write part of the way through, as a full disk does."""
    path = tmp_path / f"out{suffix}"
    write_completions(path, [create_completion(POINTS)])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(CompletionError, match=f"cannot write .*out{suffix}: File too large"):
            write_completions(path, [create_completion(UTM)] * 200)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_array_equal(read_cloud(path), POINTS)
    assert list(tmp_path.iterdir()) == [path]
