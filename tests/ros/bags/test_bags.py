"""Reading, writing and completing bags."""

import resource
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import yaml
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer

from pc_completion.errors import CompletionError
from pc_completion.records import get_positions, pack_objects
from pc_completion_ros.bags import complete_bag, is_bag
from pc_completion_ros.bags.messages import CLOUD_TYPE, MARKERS_TYPE, decode_message, encode_cloud
from pc_completion_ros.bags.parameter_file import read_parameter_file
from pc_completion_ros.bags.writing import add_topic
from pc_completion_ros.cli.scene import create_tabletop, simulate_sequence
from pc_completion_ros.conversions.point_cloud import unpack_records
from tests.ros.cloud_bytes import ONE, TWO
from tests.ros.images import create_header
from tests.ros.recordings import INPUT, RESULT, read_bag_clouds, read_bag_messages, write_bag

OBJECT = pack_objects([1], [ONE])


def write_compressed_bag(path, mode, storage):
    """Return the bag's storage file."""
    writer = Writer(path, version=8, storage_plugin=StoragePlugin[storage])
    writer.set_compression(CompressionMode[mode], CompressionFormat.ZSTD)
    with writer:
        writer.write(add_topic(writer, INPUT, CLOUD_TYPE), 1, encode_cloud(create_header(1), OBJECT))
    return next(child for child in path.iterdir() if child.name != "metadata.yaml")


@pytest.mark.parametrize("name", ["directory", "single.mcap", "single.db3"])
def test_output_has_all_input_messages_and_one_result_per_cloud(sample, completer, tmp_path, name):
    summary = complete_bag(sample, tmp_path / name, completer)
    assert [path.name for path in tmp_path.iterdir()] == [name] and is_bag(tmp_path / name)
    copies = [message for message in read_bag_messages(tmp_path / name) if message[0] != RESULT]
    assert sorted(copies) == sorted(read_bag_messages(sample))
    results = read_bag_clouds(tmp_path / name, RESULT)
    assert [result.header for result in results] == [cloud.header for cloud in read_bag_clouds(sample, INPUT)]
    assert all(set(unpack_records(result)["label"]) == {1, 2, 3, 4, 5} for result in results)
    assert "4 x sensor: frame convention (camera_optical_frame); up: TF (odom)" in str(summary)


def test_sample_bag_metadata_is_playable_on_humble(sample):
    metadata = yaml.safe_load((sample / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    assert (metadata["version"], metadata["storage_identifier"]) == (8, "sqlite3")
    assert isinstance(metadata["custom_data"], dict)
    qos_profiles = {
        entry["topic_metadata"]["name"]: entry["topic_metadata"]["offered_qos_profiles"]
        for entry in metadata["topics_with_message_count"]
    }
    transient_local = 1
    assert yaml.safe_load(qos_profiles["/tf_static"])[0]["durability"] == transient_local


def test_sample_sequence_has_occlusion_and_moved_object():
    views = list(simulate_sequence(14))
    pixel_counts = np.array([np.bincount(view.records["label"].ravel(), minlength=6) for view in views])
    bottle_counts = pixel_counts[:, 2]
    assert 0 < bottle_counts[7] < bottle_counts[6] < bottle_counts[5] and bottle_counts[8] == 0
    assert bottle_counts[11] > 0.5 * bottle_counts[5] and pixel_counts[:, [1, 3, 4, 5]].min() > 100
    can_centres = [
        view.camera.axes @ get_positions(view.records[view.records["label"] == 4]).mean(axis=0)
        + view.camera.position
        for view in views[-2:]
    ]
    assert np.linalg.norm(can_centres[1] - can_centres[0]) > 0.25


def test_objects_are_tracked_and_markers_are_in_fixed_frame(sample, completer, tmp_path):
    complete_bag(sample, tmp_path / "out", completer, markers=True)
    for result in read_bag_clouds(tmp_path / "out", RESULT):
        np.testing.assert_array_equal(unpack_records(result)["track_id"], unpack_records(result)["label"])
    markers = {
        (marker.ns, marker.id): marker
        for topic, _, data in read_bag_messages(tmp_path / "out")
        if topic == f"{RESULT}/markers"
        for marker in decode_message(data, MARKERS_TYPE).markers
    }
    assert set(markers) == {(name, label) for name in ("boxes", "labels", "meshes") for label in range(1, 6)}
    assert {(marker.header.frame_id, marker.action) for marker in markers.values()} == {("odom", 0)}
    for label, (vertices, _) in enumerate(create_tabletop(), 1):
        position, true_centre = markers["boxes", label].pose.position, (vertices.min(0) + vertices.max(0)) / 2
        np.testing.assert_allclose([position.x, position.y, position.z], true_centre, atol=0.03)
        assert len(markers["meshes", label].points) > 36


def test_scene_topic_is_matched_by_stamp(completer, tmp_path):
    entries = [
        ("/scene", 1, pack_objects([0], [ONE[:9]])),
        ("/scene", 2, pack_objects([0], [TWO]), 2.6),
        # One message per object, recorded before its scene. The last is 8 ms from the scene's stamp.
        *[("/clusters", 2 + offset, OBJECT, 2.1 + offset) for offset in (0, 0.004, 0.008)],
        ("/clusters", 5, OBJECT),
    ]
    responses = []
    summary = complete_bag(
        write_bag(tmp_path / "in", entries), tmp_path / "out", completer, on_response=responses.append
    )
    np.testing.assert_equal([response.request.scene for response in responses], [TWO, TWO, TWO, None])
    assert "1 x missing scenes: /scene: no scene" in str(summary)


def test_latest_scene_is_used_where_stamps_do_not_advance(completer, tmp_path):
    entries = [
        ("/scene", 0, pack_objects([0], [ONE[:9]]), 1),
        (INPUT, 0, OBJECT, 1.1),
        ("/scene", 0, pack_objects([0], [TWO]), 2),
        (INPUT, 0, OBJECT, 2.1),
    ]
    responses = []
    complete_bag(
        write_bag(tmp_path / "in", entries), tmp_path / "out", completer, on_response=responses.append
    )
    np.testing.assert_equal([response.request.scene for response in responses], [ONE[:9], TWO])


def test_humble_bag_with_namespace_unknown_type_and_malformed_message(completer, tmp_path):
    topic = "/arm/segmented_objects"
    entries = [
        (topic, 1, OBJECT),
        (topic, 2, b"\0\1\0\0junk"),
        (topic, 3, OBJECT[:0]),
        ("/custom", 4, b"abc"),
    ]
    source = write_bag(tmp_path / "old.db3", entries)
    with closing(sqlite3.connect(source)) as database:
        database.executescript(
            "UPDATE schema SET schema_version = 3; DROP TABLE message_definitions;"
            "UPDATE topics SET type = 'custom_msgs/msg/Custom' WHERE name = '/custom';"
        )
    summary = complete_bag(source, tmp_path / "new", completer, sensor=(0, 0, 0), up=(0, -1, 0))
    assert "1 x refused: the message is not a valid PointCloud2" in str(summary)
    assert (tmp_path / "new" / "new.db3").exists()
    assert ("/custom", 4 * 10**9, b"abc") in read_bag_messages(tmp_path / "new")
    result, empty_result = read_bag_clouds(tmp_path / "new", "/arm/completed_objects")
    expected = completer.complete([ONE], sensor=(0, 0, 0), up=(0, -1, 0))[0].points
    np.testing.assert_array_equal(get_positions(unpack_records(result)), expected)
    assert empty_result.width == 0


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_topic_with_unknown_schema_encoding_is_copied(completer, tmp_path, storage):
    with Writer(tmp_path / "in", version=9, storage_plugin=StoragePlugin[storage]) as writer:
        gripper = writer.add_connection("/gripper", "robot/msg/Gripper", msgdef="", rihs01="RIHS01_0")
        writer.write(gripper, 1, b"abc")
        writer.write(add_topic(writer, INPUT, CLOUD_TYPE), 2, encode_cloud(create_header(1), OBJECT))
    [path] = (tmp_path / "in").glob("in.*")
    if storage == "MCAP":
        data = path.read_bytes()
        path.write_bytes(data.replace(b"Gripper\7\0\0\0ros2msg", b"Gripper\7\0\0\0unknown"))
        assert path.read_bytes() != data
    else:
        with closing(sqlite3.connect(path)) as database:
            database.executescript("UPDATE message_definitions SET encoding = 'unknown' WHERE id = 1")
    for index, source in enumerate([path, path.parent]):
        assert complete_bag(source, tmp_path / f"out{index}", completer).object_count == 1
        assert ("/gripper", 1, b"abc") in read_bag_messages(tmp_path / f"out{index}")


def test_parameter_file_applies(completer, tmp_path):
    source = write_bag(tmp_path / "in", [("/clusters", 1, pack_objects([0, 1], [ONE, ONE + 1]))])
    parameters = tmp_path / "parameters.yaml"
    parameters.write_text(
        "arm: {pc_completion: {ros__parameters: {label_zero: background, use_sim_time: true}}}\n"
        "/**: {ros__parameters: {wheel_radius: 0.1}}"
    )
    assert complete_bag(source, tmp_path / "out", completer, parameters=parameters).object_count == 1


@pytest.mark.parametrize(
    ("node", "key", "message"),
    [
        (
            "pc_completion",
            "lable_zero",
            "lable_zero is not a parameter of pc_completion; did you mean label_z",
        ),
        ("/**", "lable_zero", "lable_zero is not a parameter"),
        ("/**/pc_completion", "wheel_radius", "wheel_radius is not a parameter"),
        ("pc_completion", "max_wait", "parameters.yaml: max_wait is 'object'"),
    ],
)
def test_invalid_parameter_is_rejected_by_name(tmp_path, node, key, message):
    (path := tmp_path / "parameters.yaml").write_text(f"{node}: {{ros__parameters: {{{key}: object}}}}")
    with pytest.raises(CompletionError, match=message):
        read_parameter_file(path)


def test_unreadable_bags_are_rejected_and_leave_no_files(sample, completer, tmp_path):
    write_bag(tmp_path / "two", [("/left", 1, OBJECT), ("/right", 1, OBJECT)])
    write_bag(tmp_path / "junk", [(INPUT, 1, b"junk")])
    truncated = write_bag(tmp_path / "truncated.mcap", [(INPUT, 1, OBJECT)])
    truncated.write_bytes(truncated.read_bytes()[:-1000])
    corrupt = write_compressed_bag(tmp_path / "corrupt", "STORAGE", "MCAP")
    corrupt.write_bytes(corrupt.read_bytes().replace(b"\x28\xb5\x2f\xfd", b"junk"))
    (tmp_path / "interrupted").mkdir()
    shutil.copy(truncated, tmp_path / "interrupted")
    (tmp_path / "text.db3").write_text("not a database")
    (tmp_path / "old.bag").write_text("#ROSBAG V2.0\n")
    cases = [
        ("two", "out", "name one of its topics: /left, /right"),
        ("junk", "out", "every message on /segmented_objects"),
        (truncated, "out", "cannot read the bag .*truncated.mcap.*`mcap recover`"),
        (corrupt, "out", "cannot read the bag .*corrupt.mcap.*`mcap recover`"),
        ("interrupted", "out", "no metadata.yaml.*`mcap recover`"),
        ("text.db3", "out", "cannot read the bag"),
        ("old.bag", "out", "ROS 1 bag: convert it with `rosbags-convert"),
        (write_compressed_bag(tmp_path / "a", "MESSAGE", "SQLITE3"), "out", "name its directory, .*/a$"),
        (write_compressed_bag(tmp_path / "b", "FILE", "MCAP"), "out", "name its directory, .*/b$"),
        (sample, "two", "exists already"),
    ]
    expected_paths = sorted(tmp_path.rglob("*"))
    for source, destination, message in cases:
        assert is_bag(tmp_path / source)
        with pytest.raises(CompletionError, match=message):
            complete_bag(tmp_path / source, tmp_path / destination, completer)
    assert sorted(tmp_path.rglob("*")) == expected_paths
    assert complete_bag(tmp_path / "a", tmp_path / "out", completer).object_count == 1


@pytest.mark.parametrize("name", ["out.mcap", "out.db3"])
def test_write_error_names_destination_and_leaves_no_files(tmp_path, name):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        with pytest.raises(CompletionError, match=f"cannot write {tmp_path / name}: "):
            write_bag(tmp_path / name, [(INPUT, second, bytes(1_000_000)) for second in range(5)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == []
