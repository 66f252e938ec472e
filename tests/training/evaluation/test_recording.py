"""Tests of the report on a recording: accuracy, latency, drops, id switches and box jitter."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pc_completion import Box
from pc_completion.records import pack_objects
from pc_completion_ros.bags import INPUT_TOPIC, RESULT_TOPIC, TRUTH_TOPIC
from pc_completion_training.evaluation.recording import RecordingScorer
from tests.ros.recordings import write_bag
from tests.training.evaluation.commands import run_command

# A lattice of 20 mm spacing whose diagonal is 300 mm.
LATTICE = np.indices((11, 11, 6)).reshape(3, -1).T * 0.02 + (0, 0, 1)
SIZE = np.array([0.2, 0.1, 0.05])


def evaluate_recording(directory, entries):
    bag, json_path, plot_path = (
        write_bag(directory / "bag", entries),
        directory / "out.json",
        directory / "out.png",
    )
    output_text = run_command("evaluate", bag, "--json", json_path, "--plot", plot_path)
    assert plot_path.read_bytes().startswith(b"\x89PNG")
    return json.loads(json_path.read_text()), " ".join(output_text.split())


def test_recording_with_ground_truth(tmp_path):
    objects = pack_objects([1, 2], [LATTICE, LATTICE + 1])
    results, output_text = evaluate_recording(
        tmp_path,
        [
            *[(topic, stamp, objects) for stamp in (10, 20, 30) for topic in (INPUT_TOPIC, TRUTH_TOPIC)],
            # An offset of 9 mm is 3% of the diagonal, which is beyond the F-score's threshold.
            (RESULT_TOPIC, 10, pack_objects([2, 1], [LATTICE + 1, LATTICE + np.array([0.009, 0, 0])]), 10.25),
            (RESULT_TOPIC, 30, pack_objects([1, 9], [LATTICE, LATTICE + 2]), 30.75),
        ],
    )
    assert (results["messages"], results["missed_messages"]) == (3, 1)
    assert (results["objects"], results["missed_objects"], results["objects_without_truth"]) == (3, 3, 1)
    assert (results["chamfer_percent"], results["f_score"]) == pytest.approx((1, 2 / 3), rel=1e-4)
    assert results["labels"]["1"] == pytest.approx(
        {"objects": 2, "chamfer_percent": 1.5, "f_score": 0.5}, rel=1e-4
    )
    assert {"stamp_ns": 30 * 10**9, "label": 1, "chamfer_percent": 0, "f_score": 1} in results["scores"]
    assert (results["latency_ms"]["median"], results["latency_ms"]["max"]) == (500, 750)
    assert "missed messages 1 of 3" in output_text


def test_recording_without_ground_truth(tmp_path):
    entries = [(INPUT_TOPIC, stamp, pack_objects([1], [LATTICE])) for stamp in (1, 2, 3, 4)]
    for stamp, track_id, scale in ((1, 7, 1), (2, 7, 1), (4, 8, 1.02)):
        points = (LATTICE - LATTICE.mean(axis=0)) * scale + 1
        records = pack_objects([1], [points], track_id=("<u4", [np.full(len(points), track_id)]))
        entries.append((RESULT_TOPIC, stamp, records, stamp + 0.125))
    results, output_text = evaluate_recording(tmp_path, sorted(entries, key=lambda entry: entry[1]))
    assert (results["objects"], results["chamfer_percent"], results["objects_without_truth"]) == (0, None, 3)
    assert (results["missed_messages"], results["latency_ms"]["median"], results["id_switches"]) == (
        1,
        125,
        1,
    )
    assert results["box_jitter"]["size_mm"]["max"] == pytest.approx(4, abs=0.5)
    assert "id switches 1 of 2 steps" in output_text


def create_result(seconds, track_id, x, *, yaw=0, size=SIZE, camera_x=0, true_label=None):
    """Return a result at `x` in the fixed frame, expressed in the frame of a camera at `camera_x`."""
    pose, centre = np.eye(4), np.array([x - camera_x, 0, 1.0])
    pose[0, 3] = camera_x
    points = centre + np.array([-SIZE, SIZE]) / 2
    return SimpleNamespace(
        stamp_ns=round(seconds * 1e9),
        frame_id="camera",
        label=true_label or 1,
        track_id=track_id,
        points=points,
        ground_truth=None if true_label is None else points,
        pose=pose,
        up=None,
        box=Box(centre, size, Rotation.from_euler("z", yaw, degrees=True).as_matrix()),
    )


def summarise_results(results):
    scorer = RecordingScorer()
    for result in results:
        scorer.add_object(result)
    summary = SimpleNamespace(
        message_count=1, missed_message_count=0, missed_object_count=0, latencies=[], notes=[]
    )
    return scorer.create_report(summary).results


@pytest.mark.parametrize(
    ("rows", "switch_count", "step_count"),
    [
        pytest.param([(0, 1, 0), (0, 2, 1), (1, 2, 1), (1, 1, 0)], 0, 2, id="reordered"),
        pytest.param([(0, 1, 0), (0, 2, 1), (1, 2, 0), (1, 1, 1)], 2, 2, id="ids swapped"),
        pytest.param([(0, 1, 0), (1, 1, 3)], 0, 1, id="moved with its id"),
        pytest.param([(0, 1, 0), (1, 2, 3)], 0, 0, id="another object"),
        pytest.param([(0, 1, 0), (0, 2, 1), (1, 2, 1), (2, 3, 0)], 1, 2, id="new id after occlusion"),
        pytest.param([(0, 1, 0), (9, 2, 1), (10, 3, 0)], 0, 0, id="new object after long absence"),
        pytest.param(
            [(0, 1, 0), (0.001, 2, 0.05), (0.1, 1, 0), (0.101, 2, 0.05)], 0, 2, id="message per object"
        ),
        pytest.param([(5, 1, 0), (9, 1, 0), (5, 2, 0), (9, 2, 0)], 0, 2, id="looped recording"),
    ],
)
def test_id_switches_without_ground_truth(rows, switch_count, step_count):
    results = summarise_results(create_result(*row) for row in rows)
    assert (results["id_switches"], results["box_jitter"]["steps"]) == (switch_count, step_count)


def test_id_switches_with_ground_truth_follow_position_then_label():
    relabelled = [create_result(0, 1, 0, true_label=1), create_result(0, 2, 1, true_label=2)]
    relabelled += [create_result(1, 1, 0, true_label=2), create_result(1, 2, 1, true_label=1)]
    assert summarise_results(relabelled)["id_switches"] == 0
    moved = [create_result(0, 1, 0, true_label=1), create_result(1, 2, 3, true_label=1)]
    assert summarise_results(moved)["id_switches"] == 1


def test_box_jitter_is_measured_in_fixed_frame():
    jitter = summarise_results(
        [
            create_result(0, 1, 0),
            create_result(1, 1, 0.002, yaw=3, size=SIZE + np.array([0, 0.005, 0]), camera_x=0.5),
            create_result(2, 1, 0.002, yaw=93, size=np.array([0.105, 0.2, 0.05]), camera_x=1),
        ]
    )["box_jitter"]
    assert (jitter["steps"], jitter["axis_flips"]) == (2, 1)
    maxima = [jitter[key]["max"] for key in ("centre_mm", "size_mm", "rotation_degrees")]
    assert maxima == pytest.approx([2, 5, 90])
