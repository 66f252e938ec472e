"""Convert NumPy geometry to and from geometry_msgs."""

from typing import TYPE_CHECKING

import numpy as np
from geometry_msgs.msg import Point, Pose, Quaternion, Transform, TransformStamped, Vector3
from scipy.spatial.transform import Rotation
from std_msgs.msg import Header

from pc_completion_ros.conversions.markers import MIN_SIZE_METRES

if TYPE_CHECKING:
    from pc_completion import Box


def create_points(points: np.ndarray) -> list[Point]:
    """Convert (n, 3) coordinates."""
    return [Point(x=x, y=y, z=z) for x, y, z in points.tolist()]


def create_pose(position: np.ndarray, orientation: np.ndarray) -> Pose:
    """Convert a (3,) position and a (4,) quaternion in the order x, y, z, w."""
    x, y, z, w = orientation.tolist()
    return Pose(position=create_points(position[None])[0], orientation=Quaternion(x=x, y=y, z=z, w=w))


def create_box_pose(box: "Box") -> Pose:
    """Return the pose of the centre and axes of `box`."""
    return create_pose(box.centre, Rotation.from_matrix(box.rotation).as_quat())


def create_vector(vector: np.ndarray) -> Vector3:
    """Convert a (3,) vector."""
    x, y, z = vector.tolist()
    return Vector3(x=x, y=y, z=z)


def create_box_size(box: "Box") -> Vector3:
    """Return the side lengths of `box`, each at least MIN_SIZE_METRES."""
    return create_vector(np.maximum(box.size, MIN_SIZE_METRES))


def create_transform(parent_frame: str, child_header: Header, pose: np.ndarray) -> TransformStamped:
    """Convert the (4, 4) `pose` of a header's frame in `parent_frame`, at that header's stamp."""
    rotation = create_pose(pose[:3, 3], Rotation.from_matrix(pose[:3, :3]).as_quat()).orientation
    return TransformStamped(
        header=Header(stamp=child_header.stamp, frame_id=parent_frame),
        child_frame_id=child_header.frame_id,
        transform=Transform(translation=create_vector(pose[:3, 3]), rotation=rotation),
    )


def read_pose(pose: Pose) -> np.ndarray:
    """Convert a Pose to a (4, 4) matrix. A quaternion of zeros is the identity, as in MoveIt."""
    orientation, matrix = pose.orientation, np.eye(4)
    if any(quaternion := [orientation.x, orientation.y, orientation.z, orientation.w]):
        matrix[:3, :3] = Rotation.from_quat(quaternion).as_matrix()
    matrix[:3, 3] = pose.position.x, pose.position.y, pose.position.z
    return matrix
