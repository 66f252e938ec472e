"""Clouds of every kind, through the running node."""

import numpy as np
import psutil
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.serialization import serialize_message

from pc_completion.records import get_positions
from pc_completion_ros.cli.scene import Camera, create_tabletop, sample_outer_surface
from pc_completion_ros.conversions.point_cloud import create_cloud_message, unpack_records
from pc_completion_training.metrics.scan import compute_scan_score
from pc_completion_training.simulation.procedural import furniture, household, solids
from tests.ros.cloud_bytes import (
    BOTH,
    CLEAN,
    EMPTY,
    LABELLED,
    MALFORMED,
    ONE,
    SAME_AS_CLEAN,
    TWO,
    create_labelled_cloud,
    create_raw_cloud,
)
from tests.ros.running import OPTICAL, create_message, create_stamped_header, group_points_by_label

FLOAT64 = (("x", 0, "f8"), ("y", 8, "f8"), ("z", 16, "f8"))


def test_response_matches_library_and_keeps_header(node, completer):
    cloud = create_message(create_labelled_cloud(BOTH, np.repeat([7, 3], len(ONE))))
    response = node.publish_and_wait(cloud)
    records = unpack_records(response)
    assert response.header == cloud.header
    assert [(name, records.dtype[name].str) for name in records.dtype.names] == [
        *[(axis, "<f4") for axis in "xyz"],
        ("label", "<u4"),
        ("confidence", "<f4"),
        ("track_id", "<u4"),
        ("observed", "|u1"),
    ]
    assert len(response.data) == response.row_step == response.width * response.point_step
    for label, expected in zip((3, 7), completer.complete([TWO, ONE], sensor=(0, 0, 0)), strict=True):
        rows = records[records["label"] == label]
        np.testing.assert_allclose(get_positions(rows), expected.points, atol=1e-4)
        np.testing.assert_allclose(rows["confidence"], expected.confidence, atol=1e-3)
        np.testing.assert_array_equal(rows["observed"], expected.observed)


def test_layout_does_not_affect_response(node):
    clean = group_points_by_label(node.publish_and_wait(create_message(CLEAN)))
    assert list(clean) == [0]
    for name, raw in SAME_AS_CLEAN.items():
        node.clear_tracks()
        np.testing.assert_allclose(
            group_points_by_label(node.publish_and_wait(create_message(raw)))[0],
            clean[0],
            atol=1e-6,
            err_msg=name,
        )


@pytest.mark.parametrize("name", EMPTY)
def test_empty_cloud_gets_empty_response(node, name):
    response = node.publish_and_wait(create_message(EMPTY[name]))
    assert (response.width, len(response.data), len(response.fields)) == (0, 0, 7)


def test_labels_are_preserved_and_label_zero_is_logged_once(node):
    for name, (raw, labels) in LABELLED.items():
        assert set(group_points_by_label(node.publish_and_wait(create_message(raw)))) == set(labels) - {
            None
        }, name
    assert node.log.count("Label 0 is taken as object") == 1
    assert node.log.count("Label 0 is taken as background") == 1
    with node.override_parameters(label_zero="background", label_field="track"):
        assert list(
            group_points_by_label(
                node.publish_and_wait(
                    create_message(create_labelled_cloud(BOTH, np.repeat([0, 5], len(ONE)), "track"))
                )
            )
        ) == [5]


def test_malformed_clouds_are_refused_with_throttled_logging(node):
    previous_counts = node.get_counts()
    for raw, _ in [*MALFORMED.values(), *[MALFORMED["no xyz"]] * 50]:
        node.input.publish(create_message(raw))
    node.publish_and_wait(create_message())
    _, values = node.get_status()
    assert len(node.responses) == 1
    assert int(values["refused"]) - previous_counts["refused"] == len(MALFORMED) + 50
    for _, cause in MALFORMED.values():
        assert cause in node.log
    assert node.log.count("no field y, z") < 10
    assert int(values["refused: the cloud has no field y, z; expected x, y and z"]) >= 51


def test_oversized_clouds_are_refused_within_memory_and_time_limits(node):
    process = psutil.Process(node.process.pid)
    limits, refused = process.rlimit(psutil.RLIMIT_AS), node.get_counts()["refused"]
    seconds = sum(process.cpu_times()[:2])
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2**29, limits[1]))
    try:
        for name in ("billions of points", "a label for every point"):
            node.input.publish(create_message(MALFORMED[name][0]))
        node.publish_and_wait(create_message(EMPTY["no points"]))
    finally:
        process.rlimit(psutil.RLIMIT_AS, limits)
    # Processor time, so that a busy machine does not matter.
    assert sum(process.cpu_times()[:2]) - seconds < 5
    counts = node.get_counts()
    assert counts["refused"] == refused + 2 and not any("MemoryError" in cause for cause in counts)


def test_corrupt_serialisation_does_not_stop_node(node):
    serialised = serialize_message(create_message())
    for corrupt in (serialised[:40], serialised[:-100], serialised[:4] + b"\xff" * 60):
        node.input.publish(corrupt)
    assert node.publish_and_wait(create_message()).width > len(ONE)


def test_skipped_object_is_returned_as_observed(node):
    response = node.publish_and_wait(
        create_message(create_labelled_cloud(np.concatenate([ONE, TWO[:2]]), [1] * len(ONE) + [2, 2]))
    )
    objects = group_points_by_label(response)
    assert len(objects[1]) > len(ONE)
    assert sorted(objects[2].tolist()) == sorted(TWO[:2].tolist())
    assert any(key.startswith("skipped: ") for key in node.get_counts())


def test_cloud_in_millimetres_raises_level(node):
    node.publish_and_wait(create_message(create_raw_cloud(ONE * 1000)))
    status, values = node.get_status()
    assert int(values["suspect input"]) > 0
    assert status.level == DiagnosticStatus.WARN and "millimetres" in status.message


def test_unsegmented_view_raises_level(node):
    records = Camera.from_orbit().render_cloud(create_tabletop(), 320, 240)[["x", "y", "z"]]
    node.publish_and_wait(create_cloud_message(create_stamped_header(), records))
    status, _ = node.get_status()
    assert status.level == DiagnosticStatus.WARN and "segment" in status.message


def test_map_coordinates_keep_precision(node):
    offset = np.array([500_000.0, 5_400_000.0, 30.0])
    near = node.publish_and_wait(create_message(create_raw_cloud(ONE, FLOAT64), frame="map"))
    far = node.publish_and_wait(create_message(create_raw_cloud(ONE + offset, FLOAT64), frame="map"))
    assert (unpack_records(near).dtype["x"], unpack_records(far).dtype["x"]) == (np.float32, np.float64)
    assert compute_scan_score(group_points_by_label(far)[0] - offset, group_points_by_label(near)[0])[0] < 0.3


def test_sensor_msgs_py_reads_output(node):
    point_cloud2 = pytest.importorskip("sensor_msgs_py.point_cloud2")
    for cloud in (create_message(), create_message(create_raw_cloud(ONE + np.float64(1e6), FLOAT64))):
        response = node.publish_and_wait(cloud)
        actual, expected = point_cloud2.read_points(response, skip_nans=True), unpack_records(response)
        for name in expected.dtype.names:
            np.testing.assert_array_equal(actual[name], expected[name])


def generate_van(rng):
    body, cabin = (
        solids.create_cuboid(0, 0, 0.3, 4.6, 1.8, 0.8),
        solids.create_cuboid(-0.4, 0, 1.1, 3.0, 1.7, 0.7),
    )
    wheels = [solids.create_cuboid(x, y, 0, 0.65, 0.25, 0.4) for x in (-1.4, 1.4) for y in (-0.78, 0.78)]
    return solids.merge_meshes(body, cabin, *wheels)


@pytest.mark.parametrize("pitch", [10, 35, 60, 88])
def test_optical_frame_needs_no_tf_at_any_pitch(node, pitch):
    ratios = []
    for generate in (
        household.generate_mug,
        household.generate_box,
        household.generate_bottle,
        furniture.generate_chair,
        generate_van,
    ):
        node.clear_tracks()
        mesh = generate(np.random.default_rng(2024))
        low, high = mesh[0].min(axis=0), mesh[0].max(axis=0)
        elevation = np.radians(pitch)
        direction = np.array([0.6 * np.cos(elevation), -0.8 * np.cos(elevation), np.sin(elevation)])
        camera = Camera.from_target((low + high) / 2, direction * 2 * np.linalg.norm(high - low))
        records, ground_truth = (
            camera.render_cloud([mesh], 240, 180),
            camera.from_world(sample_outer_surface(mesh)),
        )
        completed = group_points_by_label(
            node.publish_and_wait(create_cloud_message(create_stamped_header(frame=OPTICAL), records))
        )[1]
        ratios.append(
            compute_scan_score(completed, ground_truth)[0]
            / compute_scan_score(get_positions(records[records["label"] == 1]), ground_truth)[0]
        )
    assert np.mean(ratios) < 0.75, ratios
