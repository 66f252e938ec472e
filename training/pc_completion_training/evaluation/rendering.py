"""Shaded images of meshes and point clouds, for figures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_rgb
from scipy import ndimage

from pc_completion.geometry.transform import transform_to_local
from pc_completion.geometry.vectors import normalise_vector
from pc_completion_training.metrics.solids import TriangleMesh
from pc_completion_training.simulation.render import render_depth

# Towards the light, in the camera's frame: above, left of and behind the camera.
LIGHT_DIRECTION = normalise_vector(np.array([-0.45, -0.7, -0.55]))
AMBIENT_INTENSITY = 0.5
_OCTAHEDRON_VERTICES = np.concatenate([np.eye(3), -np.eye(3)])
_OCTAHEDRON_FACES = np.array([(x, y, z) for x in (0, 3) for y in (1, 4) for z in (2, 5)])


class Camera(NamedTuple):
    """A pinhole camera whose principal point is the image's centre.

    Attributes:
        position: (3,) in metres.
        axes: (3, 3) whose columns point right, down and forward.
        focal_length: In pixels.
        image_shape: (H, W).
    """

    position: np.ndarray
    axes: np.ndarray
    focal_length: float
    image_shape: tuple[int, int]

    def render_mesh_depth(self, mesh: TriangleMesh) -> np.ndarray:
        """Return the (H, W) depth image of `mesh`, which is infinite where no triangle is hit."""
        vertices = transform_to_local(np.ascontiguousarray(mesh[0], np.float64), self.position, self.axes)
        return render_depth(
            vertices, np.ascontiguousarray(mesh[1], np.int32), self.focal_length, self.image_shape
        )


def create_orbit_camera(
    points: np.ndarray, up: np.ndarray, azimuth: float, elevation: float, image_shape: tuple[int, int]
) -> Camera:
    """Create a camera that frames `points`.

    Args:
        points: (N, 3) in a sensor's frame.
        up: (3,) unit vector.
        azimuth: Degrees about `up`. At 0, the camera is on the sensor's side of the points.
        elevation: Degrees above the horizontal.
        image_shape: (H, W).
    """
    centre = (points.min(axis=0) + points.max(axis=0)).astype(np.float64) / 2
    # The offset defines an azimuth for a sensor that looks straight down.
    side = normalise_vector(np.cross(up, -centre) + 1e-6 * np.cross(up, np.eye(3)[np.abs(up).argmin()]))
    azimuth, elevation = np.radians([azimuth, elevation])
    horizontal = np.cos(azimuth) * np.cross(side, up) + np.sin(azimuth) * side
    forward = -(np.cos(elevation) * horizontal + np.sin(elevation) * up)
    right = np.cross(up, horizontal)
    axes = np.stack([right, np.cross(forward, right), forward], axis=1)
    local = (points - centre) @ axes
    lower, upper = local.min(axis=0), local.max(axis=0)
    position = centre + axes @ ((lower + upper) / 2) - 3 * np.linalg.norm(upper - lower) * forward
    local = (points - position) @ axes
    half_extents = np.abs(local[:, 1::-1] / local[:, 2:]).max(axis=0)
    return Camera(position, axes, float((0.46 * np.array(image_shape) / half_extents).min()), image_shape)


def create_point_mesh(points: np.ndarray, radius: float) -> TriangleMesh:
    """Return a mesh with an octahedron of `radius` at each of `points` (N, 3)."""
    vertices = points[:, None] + radius * _OCTAHEDRON_VERTICES
    faces = len(_OCTAHEDRON_VERTICES) * np.arange(len(points))[:, None, None] + _OCTAHEDRON_FACES
    return vertices.reshape(-1, 3), faces.reshape(-1, 3)


def _compute_shading(depth: np.ndarray, focal_length: float, smoothing: float) -> np.ndarray:
    """Return (H, W) Lambertian intensities, from the gradient of the smoothed `depth` image."""
    is_covered = np.isfinite(depth)
    weights = ndimage.gaussian_filter(is_covered.astype(np.float64), smoothing)
    log_depth = ndimage.gaussian_filter(np.log(np.where(is_covered, depth, 1)), smoothing) / (weights + 1e-12)
    slope_y, slope_x = np.gradient(focal_length * log_depth)
    normals = np.stack([slope_x, slope_y, -np.ones_like(depth)], axis=-1)
    cosines = normals @ LIGHT_DIRECTION / np.linalg.norm(normals, axis=-1)
    return AMBIENT_INTENSITY + (1.08 - AMBIENT_INTENSITY) * cosines.clip(-0.2, None)


def render_layers(
    layers: Sequence[tuple[TriangleMesh, str]], camera: Camera, smoothing: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Render meshes on a white background.

    Args:
        layers: Each mesh with its Matplotlib colour.
        camera: The view, in the meshes' frame.
        smoothing: Standard deviation in pixels of the filter that is applied before normals are estimated.

    Returns:
        The (H, W, 3) RGB image in [0, 1], and the (H, W) depth image, which is infinite on the background.
    """
    image, nearest_depth = np.ones((*camera.image_shape, 3)), np.full(camera.image_shape, np.inf)
    for mesh, colour in layers:
        if len(mesh[1]):
            depth = camera.render_mesh_depth(mesh)
            is_nearer = depth < nearest_depth
            shading = _compute_shading(depth, camera.focal_length, smoothing)
            image[is_nearer] = shading[is_nearer, None] * to_rgb(colour)
            nearest_depth[is_nearer] = depth[is_nearer]
    return image.clip(0, 1), nearest_depth
