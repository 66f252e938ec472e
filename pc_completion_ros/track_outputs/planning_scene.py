"""The `collision_object` topic. Import this module only where moveit_msgs is installed."""

import re
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from moveit_msgs.msg import AttachedCollisionObject, CollisionObject
from rclpy.node import Node

from pc_completion_ros.conversions.collision_objects import create_collision_object, create_removal
from pc_completion_ros.settings import Settings
from pc_completion_ros.tf.tree import TransformSource
from pc_completion_ros.track_outputs.attached_objects import AttachedObjects
from pc_completion_ros.track_outputs.base import TrackOutput
from pc_completion_ros.track_outputs.moveit_client import (
    MESSAGE_INTERVAL_SECONDS,
    MoveItClient,
    PlanningSceneReply,
)
from pc_completion_ros.tracked_object import TrackedObject

_TOPIC = "collision_object"
_ATTACHED_TOPIC_DEPTH = 100
# Appended to the name of an obstacle whose id belongs to another, attached object.
_COLLISION_SUFFIX = "_world"
# MoveIt is expected to have applied a message that was published this long before a request.
_SETTLING_SECONDS = 0.5
_MAX_RECENT_REMOVAL_COUNT = 256


@dataclass
class _Obstacle:
    """What MoveIt has under one name.

    Attributes:
        tracked: The object that was sent last, or None if this process sent none.
        shape: "mesh" or "box", or None if MoveIt may not have it.
        time: The monotonic time of the last message.
    """

    tracked: TrackedObject | None = None
    shape: str | None = None
    time: float = 0.0


class PlanningSceneOutput(TrackOutput):
    """Keeps the obstacles with this node's prefix in MoveIt's planning scene equal to the tracks.

    Args:
        node: The publishing node.
        get_settings: Returns the current parameters.
        transforms: The TF buffer, if tf2_ros is installed.
        has_input: Returns whether the tracks reflect the input yet. Until then, the obstacles of an earlier
            process stay.
    """

    def __init__(
        self,
        node: Node,
        get_settings: Callable[[], Settings],
        transforms: TransformSource | None,
        has_input: Callable[[], bool],
    ) -> None:
        super().__init__(node, CollisionObject, _TOPIC)
        self._get_settings, self._has_input = get_settings, has_input
        self._prefix = node.get_fully_qualified_name()[1:].replace("/", "_")
        self._name_pattern = re.compile(rf"{re.escape(self._prefix)}_\d+({_COLLISION_SUFFIX})?")
        self._obstacles: dict[str, _Obstacle] = {}
        self._recent_removals: deque[tuple[float, str]] = deque(maxlen=_MAX_RECENT_REMOVAL_COUNT)
        self._attached = AttachedObjects(
            transforms, lambda name: self._obstacles.get(name, _Obstacle()).tracked
        )
        self._attached_messages: deque[Any] = deque(maxlen=_ATTACHED_TOPIC_DEPTH)
        # MoveIt's other interfaces are in the namespace of its topic. Any other topic is not MoveIt's.
        namespace, _, base_name = self._publisher.topic_name.rpartition("/")
        self._moveit = MoveItClient(node, f"{namespace}/get_planning_scene" if base_name == _TOPIC else None)
        self._attached_subscription = node.create_subscription(
            AttachedCollisionObject,
            f"{namespace}/attached_collision_object",
            lambda message: self._attached_messages.append(message),
            _ATTACHED_TOPIC_DEPTH,
        )
        self._expected: dict[str, TrackedObject] = {}

    def reset(self) -> None:
        for obstacle in self._obstacles.values():
            obstacle.shape = None

    def publish_boxes(self, objects: Mapping[int, TrackedObject]) -> bool:
        self._read_feedback()
        published_serials = {
            obstacle.tracked.serial for obstacle in self._obstacles.values() if obstacle.tracked
        }
        self._expected = {
            self._get_name(tracked): tracked
            for tracked in self._attached.select_free_objects(objects, published_serials)
        }
        absent_names, moved_names = [], []
        for name, tracked in self._expected.items():
            obstacle = self._obstacles.get(name)
            if not (obstacle and obstacle.shape and obstacle.tracked):
                absent_names.append(name)
            elif obstacle.tracked is not tracked and not obstacle.tracked.covers(tracked):
                moved_names.append(name)
        removed_names = [
            name
            for name in self._obstacles
            if name not in self._expected and name not in self._attached.names
        ]
        # Additions precede removals, so that a planner never sees a gap where an object changed its id.
        other_names = sorted(moved_names + removed_names, key=lambda name: self._obstacles[name].time)
        for name in absent_names + other_names:
            if not self._moveit.try_acquire():
                return True
            if name in self._expected:
                self._publish_obstacle(name, self._expected[name], "box")
            else:
                del self._obstacles[name]
                self._publish_removal(name)
        return self._moveit.is_waiting

    def list_outdated(self, objects: Mapping[int, TrackedObject]) -> list[TrackedObject]:
        shape = self._get_settings().collision_shape
        return [
            tracked
            for name, tracked in self._expected.items()
            if (obstacle := self._obstacles.get(name))
            and obstacle.shape
            and (obstacle.tracked is not tracked or obstacle.shape != shape)
        ]

    def publish_mesh(self, tracked: TrackedObject) -> bool:
        if not self._moveit.try_acquire():
            return False
        self._publish_obstacle(self._get_name(tracked), tracked, self._get_settings().collision_shape)
        return True

    def close(self) -> None:
        # The executor is running a lifecycle transition, so no reply can arrive.
        self._moveit.close()
        self._node.destroy_subscription(self._attached_subscription)
        while self.publish_boxes({}):
            time.sleep(MESSAGE_INTERVAL_SECONDS)
        super().close()

    def _get_name(self, tracked: TrackedObject) -> str:
        name = f"{self._prefix}_{tracked.track_id}"
        return name + _COLLISION_SUFFIX if name in self._attached.names else name

    def _publish_obstacle(self, name: str, tracked: TrackedObject, shape: str) -> None:
        # This comes first so that an object whose meshing fails is not attempted again.
        self._obstacles[name] = _Obstacle(tracked, shape, time.monotonic())
        mesh = tracked.completion.collision_mesh if shape == "mesh" else None
        self._publisher.publish(create_collision_object(name, tracked, mesh))
        self._obstacles[name].time = time.monotonic()

    def _publish_removal(self, name: str) -> None:
        self._publisher.publish(create_removal(name))
        self._recent_removals.append((time.monotonic(), name))

    def _read_feedback(self) -> None:
        previously_attached = set(self._attached.names)
        while self._attached_messages:
            self._attached.apply_message(self._attached_messages.popleft())
        if reply := self._moveit.poll():
            self._attached.apply_reply(reply.attached_objects, reply.request_time)
        for name in filter(
            self._name_pattern.fullmatch, previously_attached.difference(self._attached.names)
        ):
            # MoveIt returns a detached object to the world, where it must be updated or removed.
            self._obstacles[name] = _Obstacle()
        if reply and reply.world_names is not None:
            self._reconcile(reply)

    def _reconcile(self, reply: PlanningSceneReply) -> None:
        """Schedule the messages that correct the differences between MoveIt's world and what was sent."""
        assert reply.world_names is not None
        settled_time = reply.request_time - _SETTLING_SECONDS
        for name, obstacle in self._obstacles.items():
            if name not in reply.world_names and obstacle.time < settled_time:
                obstacle.shape = None
        pending_removals = {
            name for removal_time, name in self._recent_removals if removal_time >= settled_time
        }
        attached_names = {message.object.id for message in reply.attached_objects}
        for name in filter(self._name_pattern.fullmatch, reply.world_names - pending_removals):
            if name in attached_names:
                # An update was in transit when the object was attached, and added it to the world again.
                if self._moveit.try_acquire():
                    self._publish_removal(name)
            elif name not in self._obstacles and self._has_input():
                self._obstacles[name] = _Obstacle()
