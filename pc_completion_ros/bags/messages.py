"""Serialise and deserialise the message types that the bag commands use, without ROS."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation

from pc_completion.errors import CompletionError
from pc_completion_ros.conversions.markers import MarkerSpec
from pc_completion_ros.conversions.point_cloud import create_cloud_layout
from pc_completion_ros.conversions.stamps import SECOND

TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
CLOUD_TYPE, TF_TYPE = "sensor_msgs/msg/PointCloud2", "tf2_msgs/msg/TFMessage"
MARKERS_TYPE = "visualization_msgs/msg/MarkerArray"


def create_message(short_type: str, *fields: Any, **named_fields: Any) -> Any:
    """Create a rosbags message of a type such as "std_msgs/Header". Every field is required."""
    return TYPESTORE.types[short_type.replace("/", "/msg/")](*fields, **named_fields)


def create_header(stamp: int, frame: str) -> Any:
    """Create a std_msgs/Header from a stamp in nanoseconds."""
    time = create_message("builtin_interfaces/Time", *divmod(stamp, SECOND))
    return create_message("std_msgs/Header", time, frame)


def decode_message(data: bytes, message_type: str = CLOUD_TYPE) -> Any:
    """Deserialise CDR data, or raise CompletionError."""
    try:
        return TYPESTORE.deserialize_cdr(data, message_type)
    except SerdeError as error:
        raise CompletionError(f"the message is not a valid {message_type.rpartition('/')[2]}") from error


def encode_cloud(header: Any, records: np.ndarray) -> memoryview:
    """Serialise a PointCloud2 of (n,) or (height, width) records."""
    layout = create_cloud_layout(records, TYPESTORE.types["sensor_msgs/msg/PointField"])
    cloud = TYPESTORE.types[CLOUD_TYPE](header=header, data=records.reshape(-1).view(np.uint8), **layout)
    return TYPESTORE.serialize_cdr(cloud, CLOUD_TYPE)


def encode_transform(stamp: int, parent: str, child: str, pose: np.ndarray) -> memoryview:
    """Serialise a TFMessage with the (4, 4) `pose` of `child` in `parent`, at `stamp` in nanoseconds."""
    translation = create_message("geometry_msgs/Vector3", *pose[:3, 3])
    rotation = create_message("geometry_msgs/Quaternion", *Rotation.from_matrix(pose[:3, :3]).as_quat())
    transform = create_message("geometry_msgs/Transform", translation, rotation)
    stamped = create_message("geometry_msgs/TransformStamped", create_header(stamp, parent), child, transform)
    return TYPESTORE.serialize_cdr(create_message("tf2_msgs/TFMessage", [stamped]), TF_TYPE)


def encode_markers(markers: Sequence[MarkerSpec]) -> memoryview:
    """Serialise a MarkerArray."""
    array = create_message("visualization_msgs/MarkerArray", list(map(_create_marker, markers)))
    return TYPESTORE.serialize_cdr(array, MARKERS_TYPE)


def _create_marker(spec: MarkerSpec) -> Any:
    point_class, no_bytes = TYPESTORE.types["geometry_msgs/msg/Point"], np.empty(0, np.uint8)
    vertices = [point_class(*vertex) for vertex in spec.vertices.tolist()]
    orientation = create_message("geometry_msgs/Quaternion", *spec.orientation)
    return create_message(
        "visualization_msgs/Marker",
        header=create_header(spec.stamp, spec.frame_id),
        ns=spec.namespace,
        id=spec.marker_id,
        type=spec.marker_type,
        action=spec.action,
        pose=create_message("geometry_msgs/Pose", point_class(*spec.position), orientation),
        scale=create_message("geometry_msgs/Vector3", *spec.scale),
        color=create_message("std_msgs/ColorRGBA", *spec.colour),
        lifetime=create_message("builtin_interfaces/Duration", 0, 0),
        frame_locked=True,
        points=[vertices[index] for index in spec.faces.ravel().tolist()],
        colors=[],
        texture_resource="",
        texture=create_message("sensor_msgs/CompressedImage", create_header(0, ""), "", no_bytes),
        uv_coordinates=[],
        text=spec.text,
        mesh_resource="",
        mesh_file=create_message("visualization_msgs/MeshFile", "", no_bytes),
        mesh_use_embedded_materials=False,
    )
