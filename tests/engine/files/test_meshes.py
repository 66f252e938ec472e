from types import SimpleNamespace

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose

from pc_completion.errors import CompletionError
from pc_completion.files import write_completions
from pc_completion.files.summary import summarise_completion

SIZE = np.array([0.1, 0.2, 0.3])
QUARTER_TURN = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])
CENTRES = {"camera": np.array([0.5, 0, 1]), "map": np.array([500_000.25, 4_649_776.125, 100])}


def create_box_completion(centre, skipped=None):
    box = trimesh.creation.box(SIZE)
    vertices = box.vertices @ QUARTER_TURN.T + centre
    return SimpleNamespace(
        points=vertices,
        observed=np.arange(8) < (8 if skipped else 6),
        confidence=np.r_[np.ones(6), 0.25, 0.75],
        skipped=skipped,
        box=SimpleNamespace(centre=centre, rotation=QUARTER_TURN, size=SIZE),
        mesh=None if skipped else SimpleNamespace(vertices=vertices, faces=box.faces),
    )


def load_meshes(path):
    if path.suffix == ".stl":
        return trimesh.load(path, force="mesh").split()
    return trimesh.load(path, force="scene", split_objects=True, group_material=False).dump()


@pytest.mark.parametrize("suffix", [".stl", ".obj", ".glb"])
@pytest.mark.parametrize("frame", CENTRES)
def test_meshes_keep_their_pose_and_a_skipped_object_is_its_box(tmp_path, suffix, frame):
    centres = [CENTRES[frame], CENTRES[frame] + 1]
    completions = [create_box_completion(centres[0]), create_box_completion(centres[1], "too few points")]
    write_completions(tmp_path / f"out{suffix}", completions, [7, 12], normals=True)
    meshes = sorted(load_meshes(tmp_path / f"out{suffix}"), key=lambda mesh: mesh.bounds[0, 0])
    for mesh, centre in zip(meshes, centres, strict=True):
        mesh.vertices -= centre
        assert_allclose(mesh.bounds, [(-0.1, -0.05, -0.15), (0.1, 0.05, 0.15)], atol=1e-6)
        assert mesh.is_watertight and mesh.volume == pytest.approx(0.006, rel=1e-4)


@pytest.mark.parametrize("suffix", [".obj", ".glb"])
def test_meshes_have_names_and_colours(tmp_path, suffix):
    completions = [create_box_completion(CENTRES["camera"] + index) for index in range(2)]
    colours = [np.full(8, colour, np.uint32) for colour in (0xFF0020, 0x10C000)]
    write_completions(tmp_path / f"out{suffix}", completions, [7, 12], colours=colours)
    scene = trimesh.load(tmp_path / f"out{suffix}", split_objects=True, group_material=False)
    assert {name: mesh.visual.main_color[:3].tolist() for name, mesh in scene.geometry.items()} == {
        "object_7": [255, 0, 32],
        "object_12": [16, 192, 0],
    }


def test_mesh_file_without_objects_is_rejected(tmp_path):
    with pytest.raises(CompletionError, match="at least one mesh"):
        write_completions(tmp_path / "out.stl", [])


@pytest.mark.parametrize("frame", CENTRES)
def test_summary_of_a_box(frame):
    assert summarise_completion(create_box_completion(CENTRES[frame])) == {
        "position": CENTRES[frame].tolist(),
        "orientation": pytest.approx({"x": 0, "y": 0, "z": 0.5**0.5, "w": 0.5**0.5}),
        "size": [0.1, 0.2, 0.3],
        "volume": pytest.approx(0.006),
        "confidence": 0.5,
        "observed_point_count": 6,
        "inferred_point_count": 2,
        "skipped": None,
    }


def test_summary_of_a_skipped_object_has_no_volume_or_confidence():
    summary = summarise_completion(create_box_completion(CENTRES["camera"], "too few points"))
    assert (summary["volume"], summary["confidence"], summary["skipped"]) == (None, None, "too few points")
