"""A ray-cast table scene of boxes and cylinders, and a camera that looks at it. z is up."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pc_completion.tracking import View

UP = np.array([0.0, 0.0, 1.0])


@dataclass(frozen=True)
class Body:
    """An upright box or cylinder, whose base is centred on `position`."""

    position: tuple[float, float, float]
    size: tuple[float, float, float]
    yaw_degrees: float = 0.0
    is_cylinder: bool = False

    @property
    def rotation(self):
        return Rotation.from_euler("z", self.yaw_degrees, degrees=True).as_matrix()

    @property
    def centre(self):
        return np.add(self.position, (0, 0, self.size[2] / 2))

    def move(self, x=0.0, y=0.0, yaw_degrees=0.0):
        position = tuple(np.add(self.position, (x, y, 0)))
        return replace(self, position=position, yaw_degrees=self.yaw_degrees + yaw_degrees)

    @np.errstate(divide="ignore", invalid="ignore")
    def cast_rays(self, sensor, rays):
        """Return the distance along each ray to the body, or infinity."""
        to_unit = self.rotation / np.divide(self.size, 2)
        origin, directions = (sensor - self.centre) @ to_unit, rays @ to_unit
        entries, exits = np.sort([(-1 - origin) / directions, (1 - origin) / directions], axis=0)
        if self.is_cylinder:
            a, b = np.square(directions[:, :2]).sum(axis=1), directions[:, :2] @ origin[:2]
            root = np.sqrt(b * b - a * (origin[:2] @ origin[:2] - 1))
            entries[:, 0], exits[:, 0] = (-b - root) / a, (-b + root) / a
        entry = entries.max(axis=1)
        return np.where((entry < exits.min(axis=1)) & (entry > 0), entry, np.inf)

    def sample_surface(self):
        rays = np.random.default_rng(0).normal(size=(20_000, 3))
        horizontal = np.hypot(rays[:, 0], rays[:, 1]) if self.is_cylinder else np.abs(rays[:, :2]).max(axis=1)
        unit_points = rays / np.maximum(horizontal, np.abs(rays[:, 2]))[:, None]
        return (unit_points * np.divide(self.size, 2)) @ self.rotation.T + self.centre


BOTTLE = Body((0, 0, 0), (0.07, 0.07, 0.19), is_cylinder=True)
CARTON = Body((0, 0.2, 0), (0.06, 0.12, 0.16), yaw_degrees=30)
CAN = Body((0.02, -0.18, 0), (0.09, 0.09, 0.07), is_cylinder=True)
BODIES = (BOTTLE, CARTON, CAN)


def render_view(
    bodies,
    timestamp,
    *,
    occluders=(),
    azimuth_degrees=0.0,
    target=(0, 0, 0.05),
    noise=0.0,
    pose_error=0.0,
    seed=0,
    **overrides,
):
    """Render one object per body. The table and `occluders` are the scene.

    `noise` is in metres. A `pose_error` of 1 is 5 mm and 1 degree. `overrides` replace the View's fields.
    """
    rng, azimuth = np.random.default_rng(seed), np.radians(azimuth_degrees)
    sensor = np.array([0.75 * np.cos(azimuth), 0.75 * np.sin(azimuth), 0.45])
    forward = (target - sensor) / np.linalg.norm(target - sensor)
    right = np.cross(forward, UP) / np.linalg.norm(np.cross(forward, UP))
    rows, columns = (np.indices((150, 220)).reshape(2, -1, 1) - [[[74.5]], [[109.5]]]) / 250
    rays = forward + columns * right + rows * np.cross(forward, right)
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    table_ranges = np.where(rays[:, 2] < -0.05, -sensor[2] / np.minimum(rays[:, 2], -0.05), np.inf)
    ranges = np.array([*(body.cast_rays(sensor, rays) for body in (*bodies, *occluders)), table_ranges])
    has_return = np.isfinite(ranges.min(axis=0))
    owners, distances = ranges.argmin(axis=0)[has_return], ranges.min(axis=0)[has_return]
    offsets = rays[has_return] * (distances + noise * rng.normal(size=len(distances)))[:, None]
    if pose_error:
        shift, axis = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
        sensor = sensor + 0.005 * pose_error * shift
        offsets = Rotation.from_rotvec(np.radians(pose_error) * axis).apply(offsets)
    points = (sensor + offsets).astype(np.float32)
    objects = [points[owners == index] for index in range(len(bodies))]
    return replace(View(objects, timestamp, sensor, UP, points[owners >= len(bodies)]), **overrides)


def update_tracker(tracker, view):
    """Pass `view` to `Tracker.update`, and check that each input belongs to exactly one track."""
    tracks = tracker.update(**vars(view))
    assert sorted(index for track in tracks for index in track.input_indices) == list(
        range(len(view.objects))
    )
    assert len({track.track_id for track in tracks}) == len(tracks)
    return tracks


def get_input_ids(tracks):
    """Return the track id of each input."""
    ids = {index: track.track_id for track in tracks for index in track.input_indices}
    return [ids[index] for index in range(len(ids))]


def get_input_track(tracks, index):
    return next(track for track in tracks if index in track.input_indices)


def compute_chamfer(points, body):
    """Return the mean of both mean nearest-neighbour distances, on one point per 2 mm voxel."""
    points, surface = (
        cloud[np.unique(np.floor(cloud / 0.002), axis=0, return_index=True)[1]]
        for cloud in (points, body.sample_surface())
    )
    return (KDTree(surface).query(points)[0].mean() + KDTree(points).query(surface)[0].mean()) / 2
