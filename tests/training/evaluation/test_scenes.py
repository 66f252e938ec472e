"""Tests of `pc-completion evaluate` on scenes, with two rendered boxes on a table."""

import json
import shutil

import numpy as np
import pytest
import trimesh

from pc_completion import CompletionError
from pc_completion_training.evaluation.scenes.files import read_scenes
from pc_completion_training.evaluation.scenes.run import evaluate_scenes
from pc_completion_training.evaluation.scenes.scoring import Estimate, score_estimates
from pc_completion_training.simulation.render import compute_camera_axes, render_depth
from tests.training.evaluation.commands import run_command

BOX = trimesh.creation.box((0.1, 0.1, 0.1))
# In a z-up world. The boxes are 20 mm apart.
BOX_CENTRES = {1: (-0.06, 0, 0.05), 2: (0.06, 0, 0.05)}
CAMERA_POSITION = np.array([0.2, -0.6, 0.45])
CAMERA_AXES = compute_camera_axes(CAMERA_POSITION, np.zeros(3))
FOCAL_LENGTH, IMAGE_SHAPE = 300.0, (120, 160)


def transform_to_camera(points):
    return (points - CAMERA_POSITION) @ CAMERA_AXES


@pytest.fixture(scope="module")
def arrays():
    table = np.array([[-0.4, -0.4, 0], [0.4, -0.4, 0], [0.4, 0.4, 0], [-0.4, 0.4, 0]])
    depths = [
        render_depth(transform_to_camera(table), np.array([[0, 1, 2], [0, 2, 3]]), FOCAL_LENGTH, IMAGE_SHAPE)
    ]
    arrays = {
        "intrinsics": np.array([[FOCAL_LENGTH, 0, 79.5], [0, FOCAL_LENGTH, 59.5], [0, 0, 1]]),
        "up": CAMERA_AXES[2],
        "support_plane": np.append(CAMERA_AXES[2], CAMERA_POSITION[2]),
    }
    for label, centre in BOX_CENTRES.items():
        depths.append(
            render_depth(
                transform_to_camera(BOX.vertices + centre), np.array(BOX.faces), FOCAL_LENGTH, IMAGE_SHAPE
            )
        )
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = CAMERA_AXES.T, transform_to_camera(centre)
        surface = transform_to_camera(trimesh.sample.sample_surface(BOX, 8192, seed=0)[0] + centre)
        arrays |= {f"complete_{label}": surface, f"name_{label}": "box", f"pose_{label}": pose}
    depth = np.nan_to_num(np.min(depths, axis=0), posinf=0).astype(np.float32)
    return arrays | {"depth": depth, "labels": np.argmin(depths, axis=0).astype(np.uint16)}


def write_scene(directory, arrays):
    for name in ("scenes", "meshes"):
        (directory / name).mkdir()
    BOX.export(directory / "meshes" / "box.ply")
    np.savez(
        directory / "scenes" / "frame.npz",
        **{key: value for key, value in arrays.items() if value is not None},
    )
    return directory


def create_estimate(label, offset=(0, 0, 0), collision_scale=1):
    def create_mesh(scale):
        return transform_to_camera(scale * np.array(BOX.vertices) + BOX_CENTRES[label] + offset), np.array(
            BOX.faces
        )

    return Estimate(create_mesh(1)[0], create_mesh(1), create_mesh(collision_scale))


def test_reader_deprojects_objects_and_background(arrays, tmp_path):
    (scene,) = read_scenes(write_scene(tmp_path, arrays | {"support_plane": -2 * arrays["support_plane"]}))
    np.testing.assert_allclose(scene.support_plane, arrays["support_plane"])
    np.testing.assert_allclose(scene.background @ scene.up, -CAMERA_POSITION[2], atol=1e-5)
    for scene_object in scene.objects:
        offsets = scene_object.partial @ CAMERA_AXES.T + CAMERA_POSITION - BOX_CENTRES[scene_object.label]
        np.testing.assert_allclose(np.abs(offsets).max(axis=1), 0.05, atol=1e-5)
    for path in (tmp_path / "scenes", tmp_path / "scenes" / "frame.npz"):
        assert next(read_scenes(path)).objects[0].true_mesh is not None


def test_metrics_of_displaced_boxes(arrays, tmp_path):
    (scene,) = read_scenes(write_scene(tmp_path, arrays))
    estimates = [create_estimate(1, (0, 0, -0.02), collision_scale=1.5), create_estimate(2)]
    lowered, exact = score_estimates(scene, scene.objects, estimates)
    assert (lowered["volume_iou"], exact["volume_iou"]) == pytest.approx((0.08 / 0.12, 1), abs=0.02)
    assert (lowered["under_table"], exact["under_table"], lowered["into_neighbour"]) == (1, 0, 0)
    # The top face, and the top 15 mm of the four sides.
    assert lowered["outside_mesh"] == pytest.approx((1 + 4 * 0.15) / 6, abs=0.02)
    assert (lowered["outside_collision_mesh"], lowered["hollow"]) == (0, 0)
    assert (lowered["volume_ratio"], lowered["collision_volume_ratio"]) == pytest.approx((1, 3.375))


@pytest.mark.parametrize(
    ("depth", "under_table", "into_neighbour"), [(0.004, 0, 0), (0.009, 0, 1), (0.011, 1, 1)]
)
def test_penetration_tolerances(arrays, tmp_path, depth, under_table, into_neighbour):
    (scene,) = read_scenes(write_scene(tmp_path, arrays))
    estimates = [create_estimate(1, (0.02 + depth, 0.03, -depth)), create_estimate(2, (0, 0, 0.03))]
    metrics, _ = score_estimates(scene, scene.objects, estimates)
    assert (metrics["under_table"], metrics["into_neighbour"]) == (under_table, into_neighbour)


def test_command_scores_all_methods_and_plots(arrays, tmp_path):
    write_scene(tmp_path, arrays)
    output_text = run_command(
        "evaluate", tmp_path, "--json", tmp_path / "out.json", "--plot", tmp_path / "out.png"
    )
    results = json.loads((tmp_path / "out.json").read_text())
    methods = results["methods"]
    assert list(methods) == ["model", "without_scene", "input", "convex_hull", "completed_hull"]
    assert results["chamfer"] == methods["model"]["chamfer"] < methods["input"]["chamfer"]
    assert list(results["objects"]) == ["frame/1 box", "frame/2 box"]
    assert list(results["calibration"]["model"]) == ["confidence", "occupancy", "occupancy_by_range"]
    assert "volume IoU" in output_text and results["notes"] == []
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_optional_data_and_hidden_objects_are_noted(arrays, tmp_path, completer):
    labels = np.where(arrays["labels"] == 2, 0, arrays["labels"])
    labels[60, 100:103] = 2
    changes = {"labels": labels, "up": None, "support_plane": None, "complete_3": arrays["complete_2"]}
    shutil.rmtree(write_scene(tmp_path, arrays | changes) / "meshes")
    report = evaluate_scenes(read_scenes(tmp_path), completer)
    results, notes = report.results, "\n".join(report.results["notes"])
    assert results["object_count"] == 2 and not {"volume_iou", "under_table"} & results.keys()
    assert results["objects"]["frame/2 box"]["model"]["outside_collision_mesh"] == 1
    assert all(text in notes for text in ("'up'", "'support_plane'", "'meshes'", "label 3", "with no mesh"))
    report.save_figure(tmp_path / "out.png")


@pytest.mark.parametrize(
    ("key", "corrupt_array", "message"),
    [
        ("depth", lambda _: None, "array 'depth' is missing; the file has: intrinsics"),
        ("depth", lambda depth: (1000 * depth).astype(np.uint16), "'depth' is uint16.*in metres"),
        ("depth", lambda depth: 1000 * depth, "'complete_1' is .* m from the 'depth' points.*in metres"),
        ("depth", lambda depth: np.stack([depth] * 8), r"shape \(8, 120, 160\), expected one \(H, W\)"),
        ("labels", lambda labels: labels.T, r"'labels' .* \(160, 120\), expected .* \(120, 160\)"),
        ("labels", lambda labels: labels - 1.0, "'labels' has the value -1"),
        ("intrinsics", np.transpose, "the last row of 'intrinsics'"),
        ("complete_2", lambda _: None, "array 'complete_2' is missing"),
        ("complete_2", lambda points: points * np.nan, "'complete_2' has 24576 non-finite values"),
        ("name_1", lambda _: "crate", r"crate\.ply is missing"),
        ("pose_1", lambda pose: 1000 * pose, "mesh 'box' is .*e.03 times the size"),
        ("up", np.zeros_like, "'up' is .*expected a non-zero direction"),
        ("up", lambda _: np.array([None]), "not a valid NPZ file"),
    ],
)
def test_invalid_scene_is_rejected_by_file_and_array(arrays, tmp_path, key, corrupt_array, message):
    write_scene(tmp_path, arrays | {key: corrupt_array(arrays[key])})
    with pytest.raises(CompletionError, match=rf"frame\.npz: .*{message}"):
        list(read_scenes(tmp_path))


@pytest.mark.parametrize(
    ("name", "message"), [("scenes/frame.npz", "not a valid NPZ"), ("meshes/box.ply", "box.ply")]
)
def test_truncated_file_is_rejected(arrays, tmp_path, name, message):
    path = write_scene(tmp_path, arrays) / name
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(CompletionError, match=message):
        list(read_scenes(tmp_path))


def test_directory_with_nothing_to_score_is_rejected(arrays, tmp_path, completer):
    with pytest.raises(CompletionError, match="does not exist"):
        run_command("evaluate", tmp_path / "absent")
    with pytest.raises(CompletionError, match=r"nothing to score.*scenes/\*\.npz.*NAME\.partial"):
        run_command("evaluate", tmp_path)
    write_scene(tmp_path, arrays | {"labels": np.zeros(IMAGE_SHAPE, int)})
    with pytest.raises(CompletionError, match="no scene has an object to score"):
        evaluate_scenes(read_scenes(tmp_path), completer)
