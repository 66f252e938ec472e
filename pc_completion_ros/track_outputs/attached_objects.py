"""The objects that MoveIt has attached to the robot, and the tracks that are those objects."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from moveit_msgs.msg import CollisionObject

from pc_completion_ros.conversions.collision_objects import read_bounding_box
from pc_completion_ros.tf.tree import TransformSource, get_frame_name
from pc_completion_ros.tracked_object import TrackedObject, compute_inside_mask

if TYPE_CHECKING:
    from pc_completion import Box

# A track is a held object if this fraction of its observed points is within the margin of that object's box.
_MIN_INSIDE_FRACTION = 0.8
_MARGIN_METRES = 0.02
# A service reply may predate an attachment that arrived on the topic up to this long before its request.
_TOPIC_DELAY_SECONDS = 1.0


@dataclass(frozen=True)
class _Attachment:
    link: str
    box: "Box | None"
    """In the link's frame. None without geometry or TF."""
    serial: int | None
    """The track that was published under this name when it was attached."""
    time: float


class AttachedObjects:
    """Not thread-safe.

    Args:
        transforms: The TF buffer. Without it, a held object is recognised only while its track lasts.
        get_published: Returns the object that was last published under a name, if any.
    """

    def __init__(
        self, transforms: TransformSource | None, get_published: Callable[[str], TrackedObject | None]
    ) -> None:
        self._transforms, self._get_published = transforms, get_published
        self._attachments: dict[str, _Attachment] = {}
        self._held_states: dict[TrackedObject, bool] = {}

    @property
    def names(self) -> Collection[str]:
        """The ids of the attached objects."""
        return self._attachments.keys()

    def apply_message(self, message: Any) -> None:
        """Apply a moveit_msgs/AttachedCollisionObject from the topic."""
        name, link = message.object.id, get_frame_name(message.link_name)
        if message.object.operation != CollisionObject.REMOVE:
            self._attach(message)
            return
        # An empty id or link is a wildcard.
        for other_name, attachment in list(self._attachments.items()):
            if name == other_name or (not name and link in ("", attachment.link)):
                self._detach(other_name)

    def apply_reply(self, messages: list[Any], request_time: float) -> None:
        """Replace the attachments with those in a reply of `get_planning_scene`."""
        by_name = {message.object.id: message for message in messages}
        for name, attachment in list(self._attachments.items()):
            if name not in by_name and attachment.time < request_time - _TOPIC_DELAY_SECONDS:
                self._detach(name)
        for name, message in by_name.items():
            known = self._attachments.get(name)
            if not known or known.box is None or known.link != get_frame_name(message.link_name):
                self._attach(message)

    def select_free_objects(
        self, objects: Mapping[int, TrackedObject], published_serials: Collection[int]
    ) -> list[TrackedObject]:
        """Return the `objects` that the robot is not holding.

        Args:
            objects: The live tracks.
            published_serials: The tracks that are in the planning scene as obstacles.
        """
        if not self._attachments:
            return list(objects.values())
        self._held_states = {
            tracked: self._held_states[tracked]
            if tracked in self._held_states
            else self._is_held(tracked, tracked.serial in published_serials)
            for tracked in objects.values()
        }
        return [tracked for tracked, is_held in self._held_states.items() if not is_held]

    def _attach(self, message: Any) -> None:
        name, link = message.object.id, get_frame_name(message.link_name)
        known, published = self._attachments.get(name), self._get_published(name)
        box, frame = read_bounding_box(message.object), get_frame_name(message.object.header.frame_id)
        if box is None and published:
            # MoveIt moves the world object of this name to the link.
            box, frame = published.box, published.frame_id
        pose = self._lookup_pose(frame or link, link, 0)
        if box is None or pose is None:
            link_box = None
        else:
            rotation = pose[:3, :3]
            link_box = box._replace(
                centre=rotation @ box.centre + pose[:3, 3], rotation=rotation @ box.rotation
            )
        serial = known.serial if known else (published.serial if published else None)
        self._attachments[name] = _Attachment(link, link_box, serial, time.monotonic())
        self._held_states = {}

    def _detach(self, name: str) -> None:
        del self._attachments[name]
        self._held_states = {}

    def _is_held(self, tracked: TrackedObject, is_published: bool) -> bool:
        completion = tracked.completion
        for attachment in self._attachments.values():
            if tracked.serial == attachment.serial:
                return True
            pose = self._lookup_pose(tracked.frame_id, attachment.link, tracked.stamp)
            if attachment.box is None or pose is None:
                continue
            points = completion.points[completion.observed] @ pose[:3, :3].T + pose[:3, 3]
            if compute_inside_mask(attachment.box, points, _MARGIN_METRES).mean() < _MIN_INSIDE_FRACTION:
                continue
            # A small obstacle must not vanish because the box of a large held object passes over it.
            centre = (attachment.box.centre - pose[:3, 3]) @ pose[:3, :3]
            if not is_published or compute_inside_mask(tracked.box, centre[None], _MARGIN_METRES).all():
                return True
        return False

    def _lookup_pose(self, frame: str, reference_frame: str, stamp: int) -> np.ndarray | None:
        """Look up the pose at `stamp`, or else the latest one."""
        if frame == reference_frame:
            return np.eye(4)
        if self._transforms is None:
            return None
        pose = self._transforms.lookup_pose(frame, reference_frame, stamp)
        return self._transforms.lookup_pose(frame, reference_frame, 0) if pose is None else pose
