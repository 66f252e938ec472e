"""The optional outputs of the running node."""

import numpy as np
import pytest
from rclpy.serialization import serialize_message
from sensor_msgs.msg import PointCloud2

from pc_completion.records import get_positions
from pc_completion_ros.conversions.classes import ObjectClass, create_classes_message
from pc_completion_ros.conversions.point_cloud import unpack_records
from tests.ros.cloud_bytes import ONE, TWO, XYZ, create_raw_cloud
from tests.ros.object_grid import combine_objects, create_object_grid
from tests.ros.running import create_message, group_points_by_label
from tests.ros.subscribers import MarkerDisplay, assert_box_fits, assert_mesh_fits, display_markers, to_array

LARGE_LABEL = 2**32 - 2
PAIR = combine_objects([ONE, TWO], [5, LARGE_LABEL])


def test_markers_show_objects_until_they_vanish(node):
    with display_markers(node) as display:
        response = node.publish_and_wait(create_message(PAIR))
        node.wait_until(lambda: len(display.markers) == 6, "two boxes, labels and meshes")
        box, mesh = display.markers["boxes", 5], display.markers["meshes", 5]
        points = group_points_by_label(response)[5]
        assert_box_fits(box.pose, to_array(box.scale), points)
        assert_mesh_fits(mesh.pose, mesh.points, points)
        assert display.markers["labels", -2].text == str(LARGE_LABEL)
        assert box.header.frame_id == response.header.frame_id and box.frame_locked

        node.publish_and_wait(create_message(combine_objects([ONE], [5])))
        node.wait_until(lambda: {key[1] for key in display.markers} == {5}, "one object to be removed")
        node.publish_and_wait(create_message(create_raw_cloud(ONE[:0])))
        node.wait_until(lambda: not display.markers, "both objects to be removed")
    for array in display.arrays:
        assert len({(marker.ns, marker.id) for marker in array.markers}) == len(array.markers)


def test_markers_take_under_a_megabyte_and_are_not_resent(node):
    cloud = combine_objects(create_object_grid(14, 600))
    with display_markers(node) as display:
        node.publish_and_wait(create_message(cloud))
        node.wait_until(lambda: len(display.get_ids("meshes")) == 14, "every mesh")
        assert sum(len(serialize_message(marker)) for marker in display.markers.values()) < 10**6
        array_count = len(display.arrays)
        for _ in range(8):
            node.publish_and_wait(create_message(cloud))
            node.get_status()
        assert len(display.arrays) == array_count


def test_late_subscriber_gets_all_markers_and_loses_stale_ones(node):
    node.publish_and_wait(create_message(PAIR))
    for _ in range(2):
        stale_display = MarkerDisplay()
        stale_display.markers["boxes", 77] = None
        with display_markers(node, stale_display) as display:
            node.wait_until(lambda: display.get_ids("meshes") == {5, -2}, "both meshes")
            assert display.get_ids() == {5, -2}


def test_box_stands_in_while_mesh_is_pending(faulty_node):
    with faulty_node.inject_fault("stall_meshing"), display_markers(faulty_node) as display:
        faulty_node.publish_and_wait(create_message(PAIR))
        faulty_node.wait_until(lambda: display.get_ids() == {5, -2}, "both boxes")
        faulty_node.publish_and_wait(create_message(PAIR))
        assert not display.get_ids("meshes")


def test_meshes_are_computed_only_for_subscribers(faulty_node):
    with faulty_node.inject_fault("fail_meshing"):
        fault_count = faulty_node.get_counts()["faults"]
        faulty_node.publish_and_wait(create_message())
        faulty_node.get_status()
        assert faulty_node.get_counts()["faults"] == fault_count
        with display_markers(faulty_node) as display:
            faulty_node.wait_for_status(lambda status, _: "injected meshing fault" in status.message)
            faulty_node.wait_until(display.get_ids, "the box")


def test_normals_point_outwards(node):
    with node.record_topic("completed_objects/normals", PointCloud2) as clouds:
        node.publish_until(lambda: clouds)
    records = unpack_records(clouds[0])
    points = get_positions(records)
    normals = np.stack([records[f"normal_{axis}"] for axis in "xyz"], axis=1)
    np.testing.assert_array_equal(points, group_points_by_label(node.wait_for_response(clouds[0]))[0])
    np.testing.assert_allclose(np.linalg.norm(normals, axis=1), 1, atol=1e-3)
    is_outward = np.sum(normals * (points - points.mean(axis=0)), axis=1) > 0
    assert np.mean(is_outward[records["observed"] == 1]) > 0.9


def test_colour_passes_through(node):
    colours = np.where(ONE[:, 0] < 0, 0xFF0000, 0x0000FF)
    cloud = create_raw_cloud(ONE, (*XYZ, ("rgb", 12, "u4")), rgb=colours)
    for _ in range(2):
        records = unpack_records(node.publish_and_wait(create_message(cloud)))
        is_checked = (records["observed"] == 1) | (np.abs(records["x"]) > 0.02)
        expected = np.where(records["x"] < 0, 0xFF0000, 0x0000FF)
        np.testing.assert_array_equal(
            (records["rgb"].view("u4") & 0xFFFFFF)[is_checked], expected[is_checked]
        )


def test_detections_follow_tracks(node):
    vision_msgs = pytest.importorskip("vision_msgs.msg")
    node.publish_and_wait(create_message(PAIR))
    with node.record_topic("completed_objects/detections", vision_msgs.Detection3DArray) as arrays:
        objects = group_points_by_label(node.publish_until(lambda: arrays, combine_objects([ONE, TWO])))
    assert [detection.id for detection in arrays[0].detections] == ["5", str(LARGE_LABEL)]
    for label, detection in enumerate(arrays[0].detections, 1):
        assert detection.header == arrays[0].header and 0 < detection.results[0].hypothesis.score <= 1
        assert_box_fits(detection.bbox.center, to_array(detection.bbox.size), objects[label])


def test_classes_pass_through_as_text(node):
    vision_msgs = pytest.importorskip("vision_msgs.msg")
    name = 'Tasse "{grün}" <b>%s</b>'
    publisher = node.create_publisher("segmented_objects/classes", vision_msgs.Detection2DArray)
    with (
        node.record_topic("completed_objects/detections", vision_msgs.Detection3DArray) as arrays,
        display_markers(node) as display,
    ):

        def publish_and_check():
            cloud = create_message(PAIR)
            publisher.publish(create_classes_message(cloud.header, {5: ObjectClass(name, 0.75)}))
            node.publish_and_wait(cloud)
            return arrays and arrays[-1].detections[0].results[0].hypothesis.class_id

        node.wait_until(publish_and_check, "the class")
        hypotheses = [detection.results[0].hypothesis for detection in arrays[-1].detections]
        assert (hypotheses[0].class_id, hypotheses[0].score, hypotheses[1].class_id) == (name, 0.75, "")
        node.wait_until(
            lambda: getattr(display.markers.get(("labels", 5)), "text", "") == f"5 {name} 0.75", "the text"
        )
    node.client.destroy_publisher(publisher)
