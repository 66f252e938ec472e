"""Obstacles for MoveIt. Import this module only where moveit_msgs is installed."""

from typing import TYPE_CHECKING

import numpy as np
from geometry_msgs.msg import Pose
from moveit_msgs.msg import CollisionObject
from shape_msgs.msg import Mesh as MeshMessage
from shape_msgs.msg import MeshTriangle, SolidPrimitive

from pc_completion_ros.conversions.geometry import create_box_pose, create_box_size, create_points, read_pose
from pc_completion_ros.conversions.stamps import create_header
from pc_completion_ros.tracked_object import TrackedObject, compute_corners

if TYPE_CHECKING:
    from pc_completion import Box, Mesh


def create_collision_object(name: str, tracked: TrackedObject, mesh: "Mesh | None") -> CollisionObject:
    """Create the message that adds or replaces an obstacle.

    Args:
        name: Its id in the planning scene.
        tracked: The object.
        mesh: Its geometry, in the object's frame. With None or an empty mesh, its box is used.
    """
    box = tracked.box
    message = CollisionObject(
        header=create_header(tracked.stamp, tracked.frame_id),
        id=name,
        operation=CollisionObject.ADD,
        pose=create_box_pose(box),
    )
    if mesh is None or len(mesh.faces) == 0:
        size = create_box_size(box)
        message.primitives = [SolidPrimitive(type=SolidPrimitive.BOX, dimensions=[size.x, size.y, size.z])]
        message.primitive_poses = [Pose()]
    else:
        vertices = create_points((mesh.vertices - box.centre) @ box.rotation)
        triangles = [MeshTriangle(vertex_indices=face) for face in mesh.faces.astype(np.uint32)]
        message.meshes = [MeshMessage(vertices=vertices, triangles=triangles)]
        message.mesh_poses = [Pose()]
    return message


def create_removal(name: str) -> CollisionObject:
    """Create the message that removes the obstacle whose id is `name`."""
    return CollisionObject(id=name, operation=CollisionObject.REMOVE)


def read_bounding_box(message: CollisionObject) -> "Box | None":
    """Return the box around the primitives and meshes of `message`, in its header's frame, if it has any."""
    from pc_completion import Box

    shapes = [
        (compute_corners(Box(np.zeros(3), _get_primitive_size(primitive), np.eye(3))), pose)
        for primitive, pose in zip(message.primitives, [*message.primitive_poses, Pose()], strict=False)
    ] + [
        (np.array([(vertex.x, vertex.y, vertex.z) for vertex in mesh.vertices]), pose)
        for mesh, pose in zip(message.meshes, [*message.mesh_poses, Pose()], strict=False)
        if mesh.vertices
    ]
    if not shapes:
        return None
    matrices = [read_pose(pose) for _, pose in shapes]
    points = np.concatenate(
        [
            vertices @ matrix[:3, :3].T + matrix[:3, 3]
            for (vertices, _), matrix in zip(shapes, matrices, strict=True)
        ]
    )
    lower, upper, pose = points.min(axis=0), points.max(axis=0), read_pose(message.pose)
    return Box(pose[:3, :3] @ (lower + upper) / 2 + pose[:3, 3], upper - lower, pose[:3, :3])


def _get_primitive_size(primitive: SolidPrimitive) -> np.ndarray:
    first, second, third = [*primitive.dimensions, 0.0, 0.0, 0.0][:3]
    if primitive.type == SolidPrimitive.SPHERE:
        return np.full(3, 2 * first)
    if primitive.type in (SolidPrimitive.CYLINDER, SolidPrimitive.CONE):
        return np.array([2 * second, 2 * second, first])
    return np.array([first, second, third])
