"""Subscribers that keep the state which RViz and MoveIt would derive from the node's messages."""

import threading
import time
from contextlib import contextmanager

import numpy as np
import rclpy
from rclpy.executors import SingleThreadedExecutor
from scipy.spatial.transform import Rotation
from visualization_msgs.msg import Marker, MarkerArray


def to_array(vector):
    return np.array([vector.x, vector.y, vector.z])


def to_rotation(pose):
    return Rotation.from_quat([*to_array(pose.orientation), pose.orientation.w])


def assert_box_fits(pose, size, points):
    local_points = to_rotation(pose).inv().apply(points - to_array(pose.position))
    relative_extents = np.abs(local_points) / (np.asarray(size) / 2)
    assert np.mean(relative_extents.max(axis=1) <= 1.05) > 0.9 and relative_extents.max(axis=0).min() > 0.8


def assert_mesh_fits(pose, vertices, points):
    vertices = to_rotation(pose).apply(list(map(to_array, vertices))) + to_array(pose.position)
    # A mesh excludes the few inferred points that are outliers.
    expected_bounds = np.percentile(points, [1, 99], axis=0)
    np.testing.assert_allclose([vertices.min(axis=0), vertices.max(axis=0)], expected_bounds, atol=0.03)


class MarkerDisplay:
    """`markers` maps (namespace, id) to each displayed marker. `removed_ids` lists every box removal."""

    def __init__(self):
        self.markers, self.removed_ids, self.arrays = {}, [], []

    def apply(self, array):
        markers = dict(self.markers)
        for marker in array.markers:
            if marker.action == Marker.DELETEALL:
                markers.clear()
            elif marker.action == Marker.DELETE:
                markers.pop((marker.ns, marker.id), None)
            else:
                markers[marker.ns, marker.id] = marker
        self.removed_ids += [key[1] for key in self.markers.keys() - markers.keys() if key[0] == "boxes"]
        self.markers = markers
        self.arrays.append(array)

    def get_ids(self, namespace="boxes"):
        return {marker_id for name, marker_id in self.markers if name == namespace}


@contextmanager
def display_markers(node, display=None):
    display = display or MarkerDisplay()
    subscription = node.subscribe(display.apply, "completed_objects/markers", MarkerArray)
    try:
        yield display
    finally:
        node.client.destroy_subscription(subscription)


class FakePlanningScene:
    """A stand-in for MoveIt's planning scene monitor: one thread, and a history of 10 collision objects.

    Args:
        node: The RunningNode whose namespace it joins.
        world: The initial objects by id.
        has_service: Whether it provides `get_planning_scene`.
        delay: The seconds that it spends on each message.
    """

    def __init__(self, node, world=(), has_service=True, delay=0.0):
        from moveit_msgs.msg import CollisionObject
        from moveit_msgs.srv import GetPlanningScene

        self.world, self.attached, self.messages, self.removed_names = dict(world), {}, [], []
        self.lock = threading.Lock()
        self.request_count, self._delay = 0, delay
        context = node.client.context
        self._node = rclpy.create_node("move_group", context=context, namespace=node.namespace)
        self._node.create_subscription(CollisionObject, "collision_object", self._apply, 10)
        if has_service:
            self._node.create_service(GetPlanningScene, "get_planning_scene", self._get_scene)
        self._executor = SingleThreadedExecutor(context=context)
        self._executor.add_node(self._node)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._spin)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        self._executor.shutdown()
        self._node.destroy_node()

    def _spin(self):
        while not self._stopping.is_set():
            self._executor.spin_once(0.05)

    def _apply(self, message):
        with self.lock:
            time.sleep(self._delay)
            self.messages.append(message)
            if message.operation == message.REMOVE:
                self.world = {name: value for name, value in self.world.items() if name != message.id}
                self.removed_names.append(message.id)
            else:
                self.world = self.world | {message.id: message}

    def _get_scene(self, request, response):
        from moveit_msgs.msg import CollisionObject

        with self.lock:
            response.scene.robot_state.attached_collision_objects = list(self.attached.values())
            if request.components.components & request.components.WORLD_OBJECT_NAMES:
                response.scene.world.collision_objects = [CollisionObject(id=name) for name in self.world]
            self.request_count += 1
        return response
