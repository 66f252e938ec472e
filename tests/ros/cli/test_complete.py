import json
import subprocess
import sys

import numpy as np
import pytest
import trimesh
from PIL import Image

from pc_completion import Completer
from pc_completion.files import read_cloud, read_cloud_fields
from pc_completion.records import pack_objects
from pc_completion_ros.cli import app, main
from tests.engine.tabletop import CAMERA_AXES, CYLINDERS, INTRINSICS, render_tabletop, transform_to_table
from tests.ros.recordings import INPUT, write_bag

UP = ",".join(map(str, CAMERA_AXES[:, 2]))


def sample_hemisphere(centre=(0, 0, 1), point_count=600):
    directions = np.random.default_rng(0).normal(size=(point_count, 3))
    directions[:, 2] = -np.abs(directions[:, 2])
    return centre + 0.05 * directions / np.linalg.norm(directions, axis=1, keepdims=True)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """A function that runs the command beside scan.xyz, and returns its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    np.savetxt("scan.xyz", sample_hemisphere())

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["pc-completion", *arguments.split()])
        with pytest.raises(SystemExit) as raised:
            main()
        return raised.value.code or 0, *capsys.readouterr()

    return run


def save_labelled(name, labels, clouds, field="label"):
    rows = [np.c_[cloud, np.full(len(cloud), label)] for label, cloud in zip(labels, clouds, strict=True)]
    np.savetxt(name, np.concatenate(rows), delimiter=",", header=f"x,y,z,{field}", comments="")


def read_labels(name):
    return np.unique(read_cloud_fields(name, ["label"]).fields["label"]).tolist()


def test_scan_is_completed_and_plotted(run):
    status, output, _ = run(
        "complete scan.xyz -o completed.ply --sensor 0,0,0 --up 0,-1,0 --plot completed.png"
    )
    assert status == 0 and "scan.xyz: " in output and "inferred" in output
    completed = read_cloud_fields("completed.ply", ["observed"])
    observed = completed.fields["observed"].astype(bool)
    assert set(map(tuple, completed.points[observed])) <= set(map(tuple, sample_hemisphere()))
    assert observed.sum() > 550 and (~observed).sum() > 1000
    assert np.linalg.norm(completed.points - (0, 0, 1), axis=1).max() < 0.5
    red, _, blue = np.asarray(Image.open("completed.png").convert("RGB"), int).T
    assert (blue > red + 60).mean() > 0.02 and (red > blue + 60).mean() > 0.02


def test_map_coordinates_keep_full_precision(run):
    far = sample_hemisphere((500_000, 4_649_776, 100))
    np.save("far.npy", far)
    assert run("complete far.npy -o completed.pcd --sensor 500000,4649776,99")[0] == 0
    assert len(set(map(tuple, read_cloud("completed.pcd"))) & set(map(tuple, far))) > 550


def test_several_inputs_are_renumbered_and_skipped_object_is_written(run):
    np.savetxt("point.xyz", [[1, 2, 3]])
    status, output, _ = run("complete point.xyz scan.xyz -o both.csv --plot both.png")
    assert status == 0 and "point.xyz: 1 points, not completed: " in output
    labels = read_cloud_fields("both.csv", ["label"]).fields["label"]
    assert np.count_nonzero(labels == 0) == 1 and np.count_nonzero(labels == 1) > 1000


def test_labelled_file_is_split_by_label(run):
    save_labelled(
        "scene.csv",
        [3, 8, -1],
        [sample_hemisphere(), sample_hemisphere((1, 0, 1)), sample_hemisphere((2, 0, 1))],
    )
    assert run("complete scene.csv scan.xyz -o results")[0] == 0
    assert read_labels("results/scene.ply") == [3, 8] and read_labels("results/scan.ply") == [0]


def test_label_field_can_be_selected_or_ignored(run):
    save_labelled("parts.csv", [1, 2], np.split(sample_hemisphere(), 2), field="part")
    save_labelled("classes.csv", [1, 2], np.split(sample_hemisphere(), 2))
    assert run("complete parts.csv -o a.ply --label-field part")[0] == 0
    assert run("complete classes.csv -o b.ply --label-field none")[0] == 0
    assert read_labels("a.ply") == [1, 2] and read_labels("b.ply") == [0]


def save_view(name, points, **fields):
    columns = {"x": points[..., 0], "y": points[..., 1], "z": points[..., 2], **fields}
    np.save(name, np.rec.fromarrays(list(columns.values()), names=list(columns)))


@pytest.fixture
def scenes(monkeypatch):
    """The scenes that the command passes to the real Completer."""
    recorded, complete_scenes = [], Completer.complete_scenes

    def record_scenes(self, scenes):
        recorded.extend(scenes)
        return complete_scenes(self, scenes)

    monkeypatch.setattr(Completer, "complete_scenes", record_scenes)
    return recorded


def test_background_of_a_labelled_file_is_its_scene(run, scenes):
    points, labels = render_tabletop()
    save_view("view.npy", points, label=labels - 1)
    assert run("complete view.npy scan.xyz -o results --sensor 0,0,0 --ignore-label 2")[0] == 0
    assert read_labels("results/view.ply") == [0, 1]
    np.testing.assert_array_equal(scenes[-2].background, points[(labels == 0) | (labels == 3)])
    assert scenes[-1].background is None


def test_segment_finds_the_objects_and_uses_the_rest_as_the_scene(run, scenes):
    points, labels = render_tabletop()
    np.save("view.npy", points.reshape(-1, 3))
    status, _, errors = run("complete view.npy --segment --sensor 0,0,0 -o objects.ply")
    assert (status, errors, read_labels("objects.ply")) == (0, "", [1, 2, 3])
    expected_counts = np.bincount(labels.ravel())
    np.testing.assert_allclose(sorted(map(len, scenes[-1].objects)), sorted(expected_counts[1:]), rtol=0.15)
    assert len(scenes[-1].background) == pytest.approx(expected_counts[0], rel=0.01)


def test_warning_names_the_option_that_removes_it(run):
    points, labels = (values[::2, ::2] for values in render_tabletop())
    save_view("view.npy", points.reshape(-1, 3), instance=labels.ravel())
    status, _, errors = run("complete view.npy -o a.ply")
    assert status == 0 and errors.startswith("warning: view.npy: label 0") and "--label-zero" in errors
    status, _, errors = run("complete view.npy -o b.ply --label-zero background")
    assert (status, errors, read_labels("b.ply")) == (0, "", [1, 2, 3])


def test_depth_frame_gives_coloured_objects_meshes_and_json(run, tmp_path):
    points, labels = render_tabletop()
    colours = np.uint8([[9, 9, 9], [255, 0, 0], [0, 255, 0], [0, 0, 255]])
    Image.fromarray(np.rint(points[..., 2] * 10_000).astype(np.uint16)).save("depth.png")
    Image.fromarray(labels.astype(np.uint8)).save("mask.png")
    Image.fromarray(colours[labels]).save("colour.png")
    intrinsics = ",".join(map(str, INTRINSICS))
    command = f"complete depth.png --intrinsics {intrinsics} --depth-unit 0.0001 --mask mask.png --up {UP}"
    assert run(f"{command} --colour colour.png --normals -o objects.ply")[0] == 0
    fields = read_cloud_fields("objects.ply", ["label", "rgb", "nx", "ny", "nz"]).fields
    assert set(zip(fields["label"], fields["rgb"], strict=True)) == {(1, 0xFF0000), (2, 0xFF00), (3, 0xFF)}
    np.testing.assert_allclose(fields["nx"] ** 2 + fields["ny"] ** 2 + fields["nz"] ** 2, 1, atol=1e-4)

    assert run(f"{command} -o objects.glb --json objects.json")[0] == 0
    meshes = trimesh.load("objects.glb").geometry
    summaries = json.loads((tmp_path / "objects.json").read_text())["objects"]
    assert [(summary["source"], summary["label"]) for summary in summaries] == [
        ("depth.png", n) for n in (1, 2, 3)
    ]
    for summary, (x, y, _, height) in zip(summaries, CYLINDERS, strict=True):
        mesh = meshes[f"object_{summary['label']}"]
        assert mesh.is_watertight and mesh.volume == pytest.approx(summary["volume"], rel=1e-3)
        np.testing.assert_allclose(transform_to_table(summary["position"]), (x, y, height / 2), atol=0.02)
        assert 0 < summary["confidence"] <= 1


def test_likely_unit_and_segmentation_mistakes_are_printed(run):
    np.savetxt("millimetres.xyz", 1000 * sample_hemisphere())
    np.save("view.npy", render_tabletop()[0][::2, ::2].reshape(-1, 3))
    status, _, errors = run("complete millimetres.xyz view.npy -o results")
    unit_warning, view_warning = errors.splitlines()
    assert status == 0
    assert unit_warning.startswith("warning: millimetres.xyz: ") and "in millimetres" in unit_warning
    assert view_warning.startswith("warning: view.npy: ") and "--segment" in view_warning


def test_bag_is_completed_with_model_of_parameter_file(run, tmp_path):
    write_bag(tmp_path / "in", [(INPUT, 1, pack_objects([1], [sample_hemisphere()]))])
    (tmp_path / "node.yaml").write_text("pc_completion: {ros__parameters: {model: absent.safetensors}}")
    status, _, errors = run("complete in -o out --params-file node.yaml")
    assert status == 1 and "absent.safetensors" in errors
    assert run("complete in -o out --params-file node.yaml --model default")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("complete absent.pcd -o out.ply", "absent.pcd: No such file"),
        ("complete scan.xyz", "Missing option"),
        ("compelte", "No such command"),
        ("complete scan.xyz -o out.fbx", "extension is '.fbx', expected one of"),
        ("complete scan.xyz -o out.ply --plot out.doc", "expected .png"),
        ("complete scan.xyz -o out.ply --sensor 1,2", "--sensor is '1,2', expected three finite numbers"),
        ("complete scan.xyz -o out.ply --up 0,nan,1", "--up is '0,nan,1'"),
        ("complete scan.xyz -o out.ply --up 0,0,0", "up"),
        ("complete scan.xyz -o out.ply --topic /points", "--topic does not apply"),
        ("complete scan.xyz -o out.ply --label-field part", "no numeric field named part"),
        ("complete scan.xyz -o out.ply --model absent.safetensors", "absent.safetensors"),
        ("complete scan.xyz -o out.ply --backend abacus", "abacus"),
        ("complete scan.xyz -o scan.xyz/out.ply", "cannot write scan.xyz/out.ply"),
        ("complete scan.xyz -o scan.xyz", "would overwrite the input"),
        ("complete scan.xyz -o new/../scan.xyz", "would overwrite the input"),
        ("complete link.xyz -o scan.xyz", "would overwrite the input"),
        ("complete scan.xyz other/scan.xyz -o results", "two outputs"),
        ("complete scan.xyz -o out.ply --json scan.xyz", "would overwrite the input"),
        ("complete scan.xyz -o out.ply --label-zero table", "--label-zero is 'table'"),
        (
            "complete scan.xyz -o out.ply --segment --label-field id",
            "--label-field does not apply to --segment",
        ),
        ("complete scan.xyz -o out.ply --mask mask.png", "--mask does not apply to cloud files"),
        ("complete a.png b.png -o out.ply --mask mask.png", "--mask does not apply to more than one input"),
        ("complete a.png -o out.ply", "needs --intrinsics"),
        ("complete a.png -o out.ply --intrinsics 1,2,3", "--intrinsics is '1,2,3'"),
        ("complete a.png -o out.ply --intrinsics 1,1,2,2 --depth-unit 0", "--depth-unit is 0.0"),
        ("complete in.mcap -o out.mcap --normals", "--normals does not apply to a bag"),
        ("complete noise.csv -o out.ply", "every point is noise"),
        ("complete unique_labels.csv -o out.ply", "--label-field none"),
    ],
)
def test_failure_prints_one_line_and_writes_nothing(run, tmp_path, arguments, cause):
    (tmp_path / "link.xyz").symlink_to("scan.xyz")
    save_labelled("noise.csv", [-1], [sample_hemisphere()])
    save_labelled("unique_labels.csv", range(2000), sample_hemisphere(point_count=2000)[:, None])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, errors = run(arguments)
    assert status != 0
    assert errors.startswith("error: ") and errors.count("\n") == 1 and cause in errors
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "command", [info.name or info.callback.__name__.replace("_", "-") for info in app.registered_commands]
)
def test_command_has_help(run, command):
    status, output, _ = run(f"{command} --help")
    assert status == 0 and output.startswith(f"Usage: pc-completion {command} ")


def test_invalid_file_is_rejected_before_the_model_loads(tmp_path):
    (tmp_path / "broken.pcd").write_text("nothing")
    arguments = ["-X", "importtime", "-m", "pc_completion_ros.cli", "complete", "broken.pcd", "-o", "out.ply"]
    result = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 1 and "numpy" in imported
    assert imported.isdisjoint({"torch", "numba", "open3d", "matplotlib", "rosbags", "rclpy"})
