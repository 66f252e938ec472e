"""The running node against a stand-in for MoveIt's planning scene monitor, with the real moveit_msgs."""

import time

import numpy as np
import pytest

from pc_completion_ros.conversions.geometry import create_transform
from tests.ros.cloud_bytes import ONE, TWO, create_raw_cloud
from tests.ros.object_grid import combine_objects, create_object_grid
from tests.ros.running import (
    OPTICAL,
    RunningNode,
    create_message,
    create_stamped_header,
    group_points_by_label,
)
from tests.ros.subscribers import FakePlanningScene, assert_box_fits, assert_mesh_fits

moveit_msgs = pytest.importorskip("moveit_msgs.msg")
CollisionObject = moveit_msgs.CollisionObject


def get_name(node, track_id):
    return f"{node.namespace[1:]}_pc_completion_{track_id}"


def wait_for_world(node, scene, track_ids, other_names=()):
    expected_names = {*other_names, *(get_name(node, track_id) for track_id in track_ids)}
    node.wait_until(lambda: set(scene.world) == expected_names, f"the obstacles {expected_names}")


def wait_for_requests(node, scene, request_count):
    """Wait for further requests, of which an idle node sends one a second."""
    expected_count = scene.request_count + request_count
    node.wait_until(lambda: scene.request_count >= expected_count, "requests for the planning scene")


def test_obstacle_shapes_fit_and_are_not_resent(node):
    name, cloud = get_name(node, 5), combine_objects([ONE], [5])
    with FakePlanningScene(node) as scene:
        points = group_points_by_label(node.publish_and_wait(create_message(cloud)))[5]
        obstacle = node.wait_until(
            lambda: name in scene.world and scene.world[name].meshes and scene.world[name]
        )
        [mesh] = obstacle.meshes
        assert scene.messages[0].primitives and len(mesh.triangles) <= 500
        assert_mesh_fits(obstacle.pose, mesh.vertices, points)
        assert max(max(triangle.vertex_indices) for triangle in mesh.triangles) < len(mesh.vertices)

        with node.override_parameters(collision_shape="box"):
            node.wait_until(lambda: scene.world[name].primitives, "the box")
            assert_box_fits(scene.world[name].pose, scene.world[name].primitives[0].dimensions, points)
            wait_for_requests(node, scene, 2)
            message_count = len(scene.messages)
            for _ in range(5):
                node.publish_and_wait(create_message(cloud))
            wait_for_requests(node, scene, 2)
            assert len(scene.messages) == message_count
        node.publish_and_wait(create_message(create_raw_cloud(ONE[:0])))
        wait_for_world(node, scene, [])


@pytest.mark.parametrize(("has_service", "delay"), [(True, 0.04), (False, 0.005)])
def test_burst_of_obstacles_and_removals_arrives(node, has_service, delay):
    with (
        node.override_parameters(collision_shape="box"),
        FakePlanningScene(node, has_service=has_service, delay=delay) as scene,
    ):
        node.publish_and_wait(create_message(combine_objects(create_object_grid(100))))
        wait_for_world(node, scene, range(1, 101))
        node.clear_tracks()
        wait_for_world(node, scene, [])


def test_update_survives_locked_planning_scene(node):
    objects = create_object_grid(30)
    with node.override_parameters(collision_shape="box"), FakePlanningScene(node) as scene:
        node.publish_and_wait(create_message(combine_objects(objects)))
        wait_for_world(node, scene, range(1, 31))
        with scene.lock:
            moved_objects = [points + np.float32([0.04, 0, 0]) for points in objects]
            node.publish_and_wait(create_message(combine_objects(moved_objects)))
            time.sleep(1.5)

        def is_updated():
            positions = [scene.world[get_name(node, label)].pose.position.x for label in range(1, 31)]
            return np.allclose(positions, [points[:, 0].mean() for points in moved_objects], atol=0.02)

        node.wait_until(is_updated, "every obstacle to move")


def test_restarted_moveit_gets_scene_and_only_leftovers_are_removed(node):
    node.publish_and_wait(create_message(combine_objects([ONE, TWO])))
    user_names = ["table", "pc_completion_7", get_name(node, "fixture"), get_name(node, "2_7")]
    for _ in range(2):
        world = dict.fromkeys([*user_names, get_name(node, 1), get_name(node, 9)])
        with FakePlanningScene(node, world) as scene:
            wait_for_world(node, scene, [1, 2], user_names)
            assert get_name(node, 1) not in scene.removed_names
            scene.world = {}
            wait_for_world(node, scene, [1, 2])


@pytest.mark.parametrize("has_service", [True, False])
def test_attached_object_is_not_added_again(node, has_service):
    name = get_name(node, 1)
    attachment = moveit_msgs.AttachedCollisionObject(link_name="gripper", object=CollisionObject(id=name))
    publisher = node.create_publisher("attached_collision_object", moveit_msgs.AttachedCollisionObject)
    with (
        node.override_parameters(collision_shape="box"),
        FakePlanningScene(node, has_service=has_service) as scene,
    ):
        node.publish_and_wait(create_message(combine_objects([ONE])))
        wait_for_world(node, scene, [1])
        with scene.lock:
            obstacle, scene.world, scene.attached = scene.world[name], {}, {name: attachment}
        if not has_service:
            publisher.publish(attachment)
        time.sleep(0.5)
        message_count = len(scene.messages)
        for step in range(1, 4):
            node.publish_and_wait(
                create_message(combine_objects([ONE + np.float32([0, 0.02 * step, 0]), TWO]))
            )
        wait_for_world(node, scene, [2])
        assert name not in [message.id for message in scene.messages[message_count:]]

        # Another object that takes the attached object's id is still an obstacle.
        node.clear_tracks()
        node.publish_and_wait(create_message(combine_objects([TWO])))
        wait_for_world(node, scene, ["1_world"])

        node.clear_tracks()
        with scene.lock:
            scene.world, scene.attached = scene.world | {name: obstacle}, {}
        if not has_service:
            attachment.object.operation = CollisionObject.REMOVE
            publisher.publish(attachment)
        wait_for_world(node, scene, [])
    node.client.destroy_publisher(publisher)


def test_held_object_is_recognised_under_new_track(node):
    tf2_msgs = pytest.importorskip("tf2_msgs.msg")
    pytest.importorskip("tf2_ros")
    from shape_msgs.msg import SolidPrimitive

    frame, gripper_pose = f"arm/{OPTICAL}", np.eye(4)
    gripper_pose[:3, 3] = 0.0, 0.0, 0.8
    transforms = node.create_publisher("/tf", tf2_msgs.TFMessage)
    transform = create_transform(frame, create_stamped_header(3000, "arm/gripper"), gripper_pose)
    transforms.publish(tf2_msgs.TFMessage(transforms=[transform]))
    shape = SolidPrimitive(type=SolidPrimitive.BOX, dimensions=[0.1, 0.16, 0.08])
    held_object = CollisionObject(
        header=create_stamped_header(0, "arm/gripper"), id="cup", primitives=[shape]
    )
    with FakePlanningScene(node) as scene:
        scene.attached = {
            "cup": moveit_msgs.AttachedCollisionObject(link_name="arm/gripper", object=held_object)
        }
        wait_for_requests(node, scene, 2)
        node.publish_and_wait(create_message(combine_objects([ONE, TWO]), 3000, frame))
        wait_for_world(node, scene, [2])
        wait_for_requests(node, scene, 3)
        assert {message.id for message in scene.messages} == {get_name(node, 2)}
        scene.attached = {}
        wait_for_world(node, scene, [1, 2])
    node.client.destroy_publisher(transforms)


def test_deactivation_keeps_obstacles_and_cleanup_removes_them():
    with RunningNode({"collision_shape": "box"}) as node, FakePlanningScene(node) as scene:
        node.connect().clear_tracks()
        node.publish_and_wait(create_message(combine_objects(create_object_grid(30))))
        wait_for_world(node, scene, range(1, 31))
        assert node.change_state("deactivate")
        wait_for_requests(node, scene, 8)
        assert len(scene.world) == 30
        assert node.change_state("cleanup")
        wait_for_world(node, scene, [])
