"""A simulated tabletop scene and depth camera, for the demo, the sample bag and the benchmarks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pc_completion_ros.conversions.point_cloud import create_labelled_records
from pc_completion_ros.conversions.stamps import SECOND
from pc_completion_training.simulation.procedural import household
from pc_completion_training.simulation.procedural.solids import Mesh
from pc_completion_training.simulation.render import compute_camera_axes, deproject_depth, render_depth
from pc_completion_training.simulation.shapes import make_shape

OPTICAL_FRAME, WORLD_FRAME = "camera_optical_frame", "odom"
# The generator, seed, (x, y) position and yaw of each object. Labels count from 1 in this order.
_LAYOUT = {
    "box": (household.generate_box, 4, (-0.13, -0.17), 0.6),
    "bottle": (household.generate_bottle, 0, (-0.16, 0.04), 0.0),
    "mug": (household.generate_mug, 0, (0.11, -0.12), -1.4),
    "can": (household.generate_can, 1, (-0.06, 0.22), 0.0),
    "bowl": (household.generate_bowl, 3, (0.13, 0.11), 0.0),
}
NAMES = dict(enumerate(_LAYOUT, 1))
_TABLE = (
    np.array([[-0.5, -0.6, 0], [0.4, -0.6, 0], [0.4, 0.6, 0], [-0.5, 0.6, 0]]),
    np.array([[0, 1, 2], [0, 2, 3]]),
)
# The standard deviation at 1 m. It grows with the square of the range, as for a stereo camera.
_DEPTH_NOISE_METRES = 0.001
_MAX_NOISE_RANGE_METRES = 3.0
# The events of the sequence, by frame index. A panel in front of the camera covers the top of the bottle,
# then all of it; the heights are those of its lower edge on the bottle. Later the can is moved.
_OCCLUDED_OBJECT, _OCCLUDER_HEIGHTS = "bottle", {6: 0.12, 7: 0.06, 8: -0.04, 9: -0.04, 10: 0.09}
_MOVED_OBJECT, _MOVE_FRAME, _MOVE_OFFSET = "can", 13, (0.32, 0.05, 0.0)
_YAW_PER_FRAME = 0.12
_START_STAMP, _FRAME_PERIOD = 1000 * SECOND, SECOND // 2


@dataclass(frozen=True)
class Camera:
    """A depth camera in a world frame whose z axis is up.

    Attributes:
        position: (3,) metres.
        axes: (3, 3) axes of the optical frame, as columns.
    """

    position: np.ndarray
    axes: np.ndarray

    @classmethod
    def from_target(cls, target: np.ndarray, offset: np.ndarray) -> "Camera":
        """Create a level camera at `target + offset` that faces `target`."""
        return cls(target + offset, compute_camera_axes(target + offset, target))

    @classmethod
    def from_orbit(cls, yaw: float = 0.0) -> "Camera":
        """Create a camera that faces the table from the direction `yaw`, in radians."""
        return cls.from_target(np.array([0, 0, 0.06]), np.array([0.7 * np.cos(yaw), 0.7 * np.sin(yaw), 0.5]))

    @property
    def pose(self) -> np.ndarray:
        """The (4, 4) matrix from the optical frame to the world frame."""
        return np.vstack([np.column_stack([self.axes, self.position]), [0, 0, 0, 1]])

    def from_world(self, points: np.ndarray) -> np.ndarray:
        """Transform (n, 3) points from the world frame to the optical frame."""
        return (points - self.position) @ self.axes

    def to_world(self, points: np.ndarray) -> np.ndarray:
        """Transform (n, 3) points from the optical frame to the world frame."""
        return points @ self.axes.T + self.position

    def render_cloud(
        self,
        meshes: Sequence[Mesh],
        width: int = 640,
        height: int = 480,
        *,
        background: Sequence[Mesh] = (),
        seed: int = 0,
    ) -> np.ndarray:
        """Render a noisy organised cloud of the table and what is on it.

        Args:
            meshes: The objects in the world frame. Their labels count from 1.
            width: The image width in pixels.
            height: The image height in pixels.
            background: Further meshes, which have label 0 like the table.
            seed: The seed of the depth noise.

        Returns:
            (height, width) records of x, y, z and label in the optical frame, NaN for no return.
        """
        focal_length, shape = 1.3 * height, (height, width)
        depths = np.stack(
            [
                render_depth(self.from_world(vertices), faces, focal_length, shape)
                for vertices, faces in (*background, _TABLE, *meshes)
            ]
        )
        depth = depths.min(axis=0)
        is_valid = np.isfinite(depth)
        noise_scale = _DEPTH_NOISE_METRES * depth[is_valid].clip(max=_MAX_NOISE_RANGE_METRES) ** 2
        depth[is_valid] += np.random.default_rng(seed).normal(0, noise_scale)
        points = np.full((*shape, 3), np.nan, np.float32)
        points[is_valid] = deproject_depth(depth, focal_length, is_valid)
        return create_labelled_records(points, (depths.argmin(axis=0) - len(background)).clip(min=0))


@dataclass(frozen=True)
class SimulatedView:
    """One frame of the sequence.

    Attributes:
        stamp: The time in nanoseconds.
        camera: The camera's pose.
        records: The result of `Camera.render_cloud`.
        offsets: (object count, 3) translation of each object from `create_tabletop`, in the world frame.
    """

    stamp: int
    camera: Camera
    records: np.ndarray
    offsets: np.ndarray


def create_tabletop() -> list[Mesh]:
    """Create the objects of `NAMES` in the world frame, standing on z = 0."""
    meshes = []
    for generate, seed, (x, y), yaw in _LAYOUT.values():
        vertices, faces = generate(np.random.default_rng(seed))
        cos, sin = np.cos(yaw), np.sin(yaw)
        meshes.append((vertices @ [[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]] + (x, y, 0), faces))
    return meshes


def get_sequence_camera(stamp: int) -> Camera:
    """Return the camera of `simulate_sequence` at `stamp`, in nanoseconds."""
    return Camera.from_orbit((stamp - _START_STAMP) / _FRAME_PERIOD * _YAW_PER_FRAME)


def simulate_sequence(frame_count: int, width: int = 320, height: int = 240) -> Iterator[SimulatedView]:
    """Yield the views of a camera that circles the table, with an occlusion and an object that is moved."""
    meshes = create_tabletop()
    for index in range(frame_count):
        stamp = _START_STAMP + index * _FRAME_PERIOD
        camera = get_sequence_camera(stamp)
        offsets = np.zeros((len(meshes), 3))
        if index >= _MOVE_FRAME:
            offsets[list(_LAYOUT).index(_MOVED_OBJECT)] = _MOVE_OFFSET
        moved_meshes = [(mesh[0] + offset, mesh[1]) for mesh, offset in zip(meshes, offsets, strict=True)]
        occluders = [_create_occluder(camera, _OCCLUDER_HEIGHTS[index])] if index in _OCCLUDER_HEIGHTS else []
        records = camera.render_cloud(moved_meshes, width, height, background=occluders, seed=index)
        yield SimulatedView(stamp, camera, records, offsets)


def _create_occluder(camera: Camera, lower_edge_height: float) -> Mesh:
    """Create a panel halfway to the occluded object, which hides it above `lower_edge_height` in metres."""
    position = np.array([*_LAYOUT[_OCCLUDED_OBJECT][2], 0.0])
    towards_camera = np.cross(camera.axes[:, 0], (0, 0, 1))
    corners = [
        position + 0.05 * towards_camera + side * camera.axes[:, 0] + (0, 0, z)
        for side, z in ((-0.07, lower_edge_height), (0.07, lower_edge_height), (0.07, 0.5), (-0.07, 0.5))
    ]
    return (np.array(corners) + camera.position) / 2, _TABLE[1]


def sample_outer_surface(mesh: Mesh) -> np.ndarray:
    """Sample (n, 3) ground-truth points on the outer surface of a mesh, in the mesh's frame."""
    vertices, faces = mesh
    shape = make_shape("", vertices, faces)
    return shape.surface * shape.size + (vertices.min(axis=0) + vertices.max(axis=0)) / 2
