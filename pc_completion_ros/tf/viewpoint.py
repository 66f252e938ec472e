"""The sensor position, up direction and fixed frame of a cloud, from TF or from the name of its frame."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from pc_completion_ros.conversions.stamps import to_nanoseconds
from pc_completion_ros.settings import Settings
from pc_completion_ros.tf.tree import FrameTree, TransformSource, get_frame_name

# REP 105 and 120, in order of preference. A base frame tilts with the robot, so it comes last.
_WORLD_FRAMES = ("odom", "map", "world")
_GRAVITY_FRAMES = (*_WORLD_FRAMES, "base_footprint", "base_link")
_SENSOR_NAME_PATTERN = re.compile(
    r"camera|(?<![a-z])cam(?![a-z])|depth|rgb|kinect|realsense|(?<![a-z])zed|sensor"
    r"|lidar|laser|scan|velodyne|ouster|livox|hesai|pandar"
)
# Odometry packages name world frames after their sensor: camera_init, camera_odom_frame.
_WORLD_NAME_PATTERN = re.compile(r"odom|map|world|init")
# The optical frames of one camera lie within this distance of each other.
_MAX_CAMERA_SIZE_METRES = 0.15


def is_tf_installed() -> bool:
    """Return whether tf2_ros can be imported."""
    return find_spec("tf2_ros") is not None


@dataclass
class Viewpoint:
    """The geometry of one view.

    Attributes:
        sensor: (3,) sensor position in the cloud's frame, in metres. None: the library estimates it.
        up: (3,) unit up direction in the cloud's frame. None: the library estimates it.
        sensor_source: The origin of `sensor`, for diagnostics.
        up_source: The origin of `up`, for diagnostics.
        fixed_frame: The frame in which static objects do not move, or None if there is none. A failed lookup
            does not change it.
        fixed_pose: (4, 4) matrix from the cloud's frame to `fixed_frame` at the cloud's stamp. None if there
            is no fixed frame, or if the lookup failed.
        problems: One message for each lookup that failed.
    """

    sensor: np.ndarray | None = None
    up: np.ndarray | None = None
    sensor_source: str = "estimated"
    up_source: str = "estimated"
    fixed_frame: str | None = None
    fixed_pose: np.ndarray | None = None
    problems: list[str] = field(default_factory=list)


def find_viewpoint(
    header: Any, settings: Settings, transforms: TransformSource | None, wait: Callable[[], bool]
) -> Viewpoint:
    """Look up the viewpoint of a cloud at its stamp.

    Args:
        header: The cloud's std_msgs/Header.
        settings: The parameters that name the sensor, gravity and fixed frames.
        transforms: The transform buffer, or None where tf2_ros is not installed.
        wait: Blocks until more transforms may have arrived. Returns False once the timeout has expired.
    """
    cloud_frame, stamp = get_frame_name(header.frame_id), to_nanoseconds(header.stamp)
    tree = FrameTree() if transforms is None else transforms.tree
    connected_frames = tree.get_connected_frames(cloud_frame)
    viewpoint = Viewpoint()

    @cache
    def lookup_pose(frame: str) -> np.ndarray | None:
        if frame == cloud_frame:
            return np.eye(4)
        problem = f"no transform from {frame} to {cloud_frame}"
        if transforms is None:
            viewpoint.problems.append(f"{problem}: tf2_ros is not installed")
            return None
        while (pose := transforms.lookup_pose(frame, cloud_frame, stamp)) is None:
            if not wait():
                viewpoint.problems.append(f"{problem} at the cloud's stamp")
                break
        return pose

    def describe_source(frame: str) -> str:
        return f"frame convention ({frame})" if frame == cloud_frame else f"TF ({frame})"

    sensor_frames = _list_sensor_frames(cloud_frame, connected_frames, settings)
    origins = [pose[:3, 3] for pose in map(lookup_pose, sensor_frames) if pose is not None]
    if 0 < len(origins) == len(sensor_frames) and np.ptp(origins, axis=0).max() <= _MAX_CAMERA_SIZE_METRES:
        viewpoint.sensor, viewpoint.sensor_source = origins[0], describe_source(sensor_frames[0])

    for gravity_frame in _list_gravity_frames(cloud_frame, connected_frames, settings):
        if (pose := lookup_pose(gravity_frame)) is not None:
            viewpoint.up, viewpoint.up_source = pose[:3, 2], describe_source(gravity_frame)
            break

    viewpoint.fixed_frame = _select_fixed_frame(cloud_frame, connected_frames, tree, settings)
    if viewpoint.fixed_frame and (pose := lookup_pose(viewpoint.fixed_frame)) is not None:
        viewpoint.fixed_pose = np.linalg.inv(pose)
    return viewpoint


def find_scene_pose(
    scene_header: Any,
    cloud_frame: str,
    sensor: np.ndarray | None,
    settings: Settings,
    transforms: TransformSource | None,
) -> np.ndarray | None:
    """Look up the pose of a scene message in the frame of the cloud that it accompanies.

    Args:
        scene_header: The scene's std_msgs/Header.
        cloud_frame: The cloud's frame.
        sensor: (3,) sensor position in `cloud_frame`, if known.
        settings: As for `find_viewpoint`.
        transforms: As for `find_viewpoint`.

    Returns:
        The (4, 4) matrix from the scene's frame to `cloud_frame`, or None if there is no transform or the
        scene is from another sensor.
    """
    scene_frame = get_frame_name(scene_header.frame_id)
    if scene_frame == cloud_frame:
        return np.eye(4)
    if transforms is None:
        return None
    pose = transforms.lookup_pose(scene_frame, cloud_frame, to_nanoseconds(scene_header.stamp))
    scene_sensor = find_viewpoint(scene_header, settings, transforms, lambda: False).sensor
    if pose is None or scene_sensor is None or sensor is None:
        return pose
    # Rays from this sensor to the points of another camera would cross space that is not empty.
    distance = np.linalg.norm(pose[:3, :3] @ scene_sensor + pose[:3, 3] - sensor)
    return pose if distance <= _MAX_CAMERA_SIZE_METRES else None


def _remove_prefix(frame: str) -> str:
    return frame.rpartition("/")[2]


def _is_sensor_frame(frame: str) -> bool:
    name = _remove_prefix(frame).lower()
    return "optical" in name or bool(
        _SENSOR_NAME_PATTERN.search(name) and not _WORLD_NAME_PATTERN.search(name)
    )


def _find_named_frames(names: Sequence[str], cloud_frame: str, connected_frames: set[str]) -> list[str]:
    """List the connected frames in the order of `names`. Those prefixed like `cloud_frame` come first."""
    prefix = cloud_frame.partition("/")[0] + "/"
    frames = sorted(connected_frames, key=lambda frame: (not frame.startswith(prefix), frame))
    return [frame for name in names for frame in frames if _remove_prefix(frame) == name]


def _list_sensor_frames(cloud_frame: str, connected_frames: set[str], settings: Settings) -> list[str]:
    """List the candidate sensor frames. `cloud_frame` is one only if it is named like a sensor."""
    if settings.sensor_frame:
        return [get_frame_name(settings.sensor_frame)]
    if _is_sensor_frame(cloud_frame):
        return [cloud_frame]
    return sorted(frame for frame in connected_frames if "optical" in frame)


def _list_gravity_frames(cloud_frame: str, connected_frames: set[str], settings: Settings) -> list[str]:
    if settings.gravity_frame:
        return [get_frame_name(settings.gravity_frame)]
    if _remove_prefix(cloud_frame) in _WORLD_FRAMES:
        return [cloud_frame]
    return _find_named_frames(_GRAVITY_FRAMES, cloud_frame, connected_frames)


def _select_fixed_frame(
    cloud_frame: str, connected_frames: set[str], tree: FrameTree, settings: Settings
) -> str | None:
    """Select the fixed frame from the topology alone, so that all cameras of one tree get the same frame."""
    if settings.fixed_frame:
        return get_frame_name(settings.fixed_frame)
    if world_frames := _find_named_frames(_WORLD_FRAMES, cloud_frame, connected_frames):
        return world_frames[0]
    if settings.gravity_frame:
        return get_frame_name(settings.gravity_frame)
    # The root of an arm's tree is its base. A camera driver's tree has a root that moves with the camera.
    root = tree.get_root(cloud_frame)
    return root if len(connected_frames) > 1 and not _is_sensor_frame(root) else None
