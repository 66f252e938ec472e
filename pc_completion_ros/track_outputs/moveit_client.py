"""Flow control and feedback for `collision_object`, through MoveIt's `get_planning_scene` service.

MoveIt's planning scene monitor keeps only the last 10 messages, and DDS acknowledges a message before the
monitor takes it. But one thread serves both the topic and the service, subscriptions first, so each reply
shows that it has taken a message if one was waiting.
"""

import time
from typing import Any, NamedTuple

from moveit_msgs.msg import PlanningSceneComponents
from moveit_msgs.srv import GetPlanningScene
from rclpy.node import Node

# With or without the service, messages are paced.
MESSAGE_INTERVAL_SECONDS = 0.02
MAX_BURST_SIZE = 5
_NAMES_PERIOD_SECONDS = 1.0
# The attached objects must be this recent before an obstacle is sent.
_MAX_REPLY_AGE_SECONDS = 0.25
_REQUEST_TIMEOUT_SECONDS = 5.0


class PlanningSceneReply(NamedTuple):
    """MoveIt's state.

    Attributes:
        request_time: The monotonic time of the request.
        attached_objects: Its moveit_msgs/AttachedCollisionObject messages.
        world_names: The ids of its world objects, or None if they were not requested.
    """

    request_time: float
    attached_objects: list[Any]
    world_names: set[str] | None


class _Request(NamedTuple):
    time: float
    future: Any
    has_names: bool
    acknowledges: bool


class MoveItClient:
    """Decides when a collision object may be published. Not thread-safe.

    Args:
        node: The node, whose executor receives the replies.
        service_name: The resolved name of `get_planning_scene`, or None to pace messages only.
    """

    def __init__(self, node: Node, service_name: str | None) -> None:
        self._node = node
        self._client = node.create_client(GetPlanningScene, service_name) if service_name else None
        self._request: _Request | None = None
        self._reply_time = self._names_time = self._paced_time = self._blocked_time = -float("inf")
        self._is_available = False
        self._unacknowledged_count = 0

    @property
    def is_waiting(self) -> bool:
        """Whether a reply is outstanding."""
        return self._request is not None

    def poll(self) -> PlanningSceneReply | None:
        """Return the reply that has arrived, if any, and send the next request if one is due."""
        self._is_available = self._client is not None and self._client.service_is_ready()
        now, reply = time.monotonic(), None
        if request := self._request:
            if request.future.done():
                reply = self._read_reply(request, now)
                self._request = None
            elif now - request.time > _REQUEST_TIMEOUT_SECONDS or not self._is_available:
                assert self._client
                self._client.remove_pending_request(request.future)
                self._request = None
        if not self._is_available:
            self._unacknowledged_count = 0
        elif self._request is None:
            has_names = now - self._names_time >= _NAMES_PERIOD_SECONDS
            if has_names or self._unacknowledged_count or self._blocked_time > self._reply_time:
                self._send_request(now, has_names)
        return reply

    def try_acquire(self) -> bool:
        """Return whether one message may be published now. If so, it is counted as published."""
        now = time.monotonic()
        is_reply_stale = now - self._reply_time > _MAX_REPLY_AGE_SECONDS
        if self._is_available and (is_reply_stale or self._unacknowledged_count >= MAX_BURST_SIZE):
            self._blocked_time = now
            return False
        paced_time = max(self._paced_time, now - MAX_BURST_SIZE * MESSAGE_INTERVAL_SECONDS)
        if paced_time + MESSAGE_INTERVAL_SECONDS > now:
            return False
        self._paced_time = paced_time + MESSAGE_INTERVAL_SECONDS
        self._unacknowledged_count += 1
        return True

    def close(self) -> None:
        """Destroy the service client. Messages are then paced only."""
        if self._client:
            self._node.destroy_client(self._client)
        self._client = self._request = None

    def _send_request(self, now: float, has_names: bool) -> None:
        assert self._client
        components = PlanningSceneComponents.ROBOT_STATE_ATTACHED_OBJECTS
        if has_names:
            components |= PlanningSceneComponents.WORLD_OBJECT_NAMES
        request = GetPlanningScene.Request(components=PlanningSceneComponents(components=components))
        self._request = _Request(
            now, self._client.call_async(request), has_names, self._unacknowledged_count > 0
        )

    def _read_reply(self, request: _Request, now: float) -> PlanningSceneReply:
        scene, world_names = request.future.result().scene, None
        self._reply_time = now
        self._unacknowledged_count = max(self._unacknowledged_count - request.acknowledges, 0)
        if request.has_names:
            self._names_time = now
            world_names = {message.id for message in scene.world.collision_objects}
        return PlanningSceneReply(
            request.time, list(scene.robot_state.attached_collision_objects), world_names
        )
