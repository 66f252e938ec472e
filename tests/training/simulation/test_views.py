import logging
import tarfile

import numpy as np
import pytest
import trimesh
from scipy.spatial import Delaunay, KDTree

from pc_completion import CompletionError
from pc_completion_training.metrics.scan import compute_true_diagonal
from pc_completion_training.simulation import masks, sensor
from pc_completion_training.simulation.dataset import ViewSettings, create_simulated_datasets, split_by_family
from pc_completion_training.simulation.meshes import MeshEntry, read_meshes
from pc_completion_training.simulation.procedural import generators
from pc_completion_training.simulation.render import deproject_depth, render_depth
from pc_completion_training.simulation.shapes import make_shape
from pc_completion_training.simulation.views import simulate_view

CARTON = trimesh.creation.box((0.1, 0.2, 0.3))


@pytest.mark.parametrize("winding", [1, -1])
def test_render_depth_returns_near_side_of_sphere(winding):
    sphere = trimesh.creation.icosphere(4)
    depth = render_depth(sphere.vertices + np.array([0, 0, 4]), sphere.faces[:, ::winding], 100, (60, 80))
    points = deproject_depth(depth, 100, np.isfinite(depth))
    np.testing.assert_allclose(np.linalg.norm(points - (0, 0, 4), axis=1), 1, atol=0.003)
    assert points[:, 2].max() < 3.76
    assert len(points) == pytest.approx(np.pi * 100**2 / 15, rel=0.01)


def test_ground_truth_excludes_inner_faces():
    both = trimesh.util.concatenate([trimesh.creation.box((1, 1, 1)), trimesh.creation.box((0.8, 0.8, 0.8))])
    shape = make_shape("nested", both.vertices, both.faces)
    surface = shape.surface * shape.size
    np.testing.assert_allclose(np.abs(surface).max(axis=1), 0.5, atol=1e-5)
    for side in (surface > 0.4999, surface < -0.4999):
        np.testing.assert_allclose(side.mean(axis=0), 1 / 6, atol=0.02)


@pytest.mark.parametrize("generate", dict.fromkeys(generators.GENERATORS))
def test_views_lie_on_their_ground_truth_and_miss_part_of_it(generate):
    rng = np.random.default_rng(1)
    shape = make_shape("shape", *generate(rng))
    for _ in range(10):
        view = simulate_view(shape, rng)
        diagonal = compute_true_diagonal(view.complete)
        assert np.median(KDTree(view.complete).query(view.partial)[0]) < 0.02 * diagonal
        assert KDTree(view.partial).query(view.complete)[0].max() > 0.03 * diagonal
        assert np.linalg.norm(view.up) == pytest.approx(1) and view.up[2] < 0.2


def test_noise_grows_with_range():
    depth = np.tile(np.linspace(2, 6, 400), (100, 1))
    errors = [
        np.abs(sensor.measure_depth(depth, depth > 0, 100, np.random.default_rng(seed))[0] - depth)
        for seed in range(9)
    ]
    assert np.mean(errors, axis=(0, 1))[-50:].mean() > 3 * np.mean(errors, axis=(0, 1))[:50].mean()


def test_lidar_keeps_evenly_spaced_rows():
    rows = np.flatnonzero(
        sensor.select_lidar_rows(np.ones((100, 9), bool), np.random.default_rng(0)).any(axis=1)
    )
    assert 5 <= len(rows) <= 20 and len(set(np.diff(rows))) == 1


@pytest.mark.parametrize("seed", range(8))
def test_half_plane_removes_one_side(seed):
    rows, columns = np.indices((60, 60)) - 29.5
    disc = np.hypot(rows, columns) < 28
    retained = disc & masks.sample_half_plane(disc, np.random.default_rng(seed))
    assert 0.44 < retained.sum() / disc.sum() < 0.93 and not (retained & ~disc).any()
    assert Delaunay(np.argwhere(retained)).find_simplex(np.argwhere(disc & ~retained)).max() < 0


def test_conditions_apply_to_training_only(tmp_path):
    CARTON.export(tmp_path / "carton.stl")

    def count_points(**conditions):
        sets = create_simulated_datasets(tmp_path, ViewSettings(**conditions), 64, 40, 0)
        return [
            np.median([len(views.simulate_input(index).view.partial) for index in range(40)])
            for views in sets
        ]

    default, sharp, cut = (
        count_points(),
        count_points(pixels_across=(150, 160)),
        count_points(cut_off_share=1.0),
    )
    coarse = count_points(coarse_share=1.0)
    assert cut[0] < 0.9 * default[0] and sharp[0] > 2 * default[0] and coarse[0] != default[0]
    assert default[1] == sharp[1] == cut[1] == coarse[1]


def test_read_meshes_normalises_formats_and_logs_failures(tmp_path, caplog):
    directory = tmp_path / "pièces"
    directory.mkdir()
    for suffix in ("ply", "obj", "STL", "off"):
        CARTON.export(directory / f"carton.{suffix}", suffix.lower())
    trimesh.creation.box((0.1, 0.3, 0.2)).export(directory / "carton.glb")
    (directory / "broken.ply").write_text("not a mesh")
    trimesh.PointCloud(CARTON.vertices).export(directory / "cloud.ply")
    with tarfile.open(tmp_path / "all.tar.xz", "w:xz") as archive:
        archive.add(directory, "parts")
    for source in (directory, tmp_path / "all.tar.xz"):
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            shapes = [entry.shape for entry in read_meshes(source)]
        assert "broken.ply" in caplog.text and "cloud.ply" in caplog.text
        sizes = [np.ptp(shape.vertices, axis=0) * shape.size for shape in shapes]
        np.testing.assert_allclose(sizes, [(0.1, 0.2, 0.3)] * 5, atol=1e-5)


def create_archive(path, carton, links=()):
    CARTON.export(path.parent / "carton.stl")
    with tarfile.open(path, "w:xz") as archive:
        archive.add(path.parent / "carton.stl", carton)
        for name, kind, target in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, target
            archive.addfile(link)
    return path


def test_links_in_an_archive_are_followed_only_within_it(tmp_path, caplog):
    links = [
        ("parts/soft.stl", tarfile.SYMTYPE, "a.stl"),
        ("parts/hard.stl", tarfile.LNKTYPE, "parts/a.stl"),
        ("parts/away.stl", tarfile.SYMTYPE, str(tmp_path / "carton.stl")),
    ]
    entries = read_meshes(create_archive(tmp_path / "all.tar.xz", "parts/a.stl", links))
    assert [entry.shape.name for entry in entries] == ["parts/a.stl", "parts/hard.stl", "parts/soft.stl"]
    assert "away.stl" in caplog.text


def test_archive_path_traversal_is_rejected(tmp_path):
    escaped = tmp_path / "escaped.stl"
    with pytest.raises(CompletionError, match=r"escaped\.stl lies outside"):
        read_meshes(create_archive(tmp_path / "all.tar.xz", "../" * 20 + str(escaped)))
    assert not escaped.exists()


def test_truncated_archive_raises(tmp_path):
    trimesh.creation.icosphere(5).export(tmp_path / "ball.stl")
    with tarfile.open(tmp_path / "all.tar.xz", "w:xz") as archive:
        archive.add(tmp_path / "ball.stl", "ball.stl")
    contents = (tmp_path / "all.tar.xz").read_bytes()
    (tmp_path / "all.tar.xz").write_bytes(contents[: len(contents) // 2])
    with pytest.raises(CompletionError, match="cannot unpack"):
        read_meshes(tmp_path / "all.tar.xz")


def test_index_that_is_not_utf_8_raises(tmp_path):
    CARTON.export(tmp_path / "carton.stl")
    (tmp_path / "index.csv").write_text("file,family\ncarton.stl,pièces\n", "cp1252")
    with pytest.raises(CompletionError, match=r"index\.csv: expected UTF-8 CSV"):
        read_meshes(tmp_path)


def test_directory_without_meshes_raises(tmp_path):
    with pytest.raises(CompletionError, match="no readable mesh"):
        read_meshes(tmp_path)


def test_split_keeps_families_together():
    training, validation = split_by_family([MeshEntry(None, f"family {i // 3}") for i in range(900)], 0.1)
    assert 45 < len(validation) < 135 and len(training) + len(validation) == 900
    assert not {entry.family for entry in training} & {entry.family for entry in validation}


def test_sample_depends_only_on_seed_and_index(tmp_path):
    CARTON.export(tmp_path / "carton.stl")
    first, again, other = (
        create_simulated_datasets(tmp_path, ViewSettings(), 256, 99, seed)[0] for seed in (0, 0, 1)
    )
    again[3]
    np.testing.assert_array_equal(first[7]["partial"], again[7]["partial"])
    assert not np.array_equal(first[7]["partial"], other[7]["partial"])
