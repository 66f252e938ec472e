"""A depth renderer without back-face culling, since few meshes have consistent winding."""

import numpy as np

from pc_completion.geometry.vectors import compute_cross_product, normalise_vector
from pc_completion_plugins import jit


@jit.compile_serial
def _rasterise_faces(projected: np.ndarray, faces: np.ndarray, inverse_depth: np.ndarray) -> None:
    """Each row of `projected` is a column, a row and an inverse depth, which is linear in image space."""
    height, width = inverse_depth.shape
    for face in faces:
        ax, ay, az = projected[face[0], 0], projected[face[0], 1], projected[face[0], 2]
        bx, by, bz = projected[face[1], 0], projected[face[1], 1], projected[face[1], 2]
        cx, cy, cz = projected[face[2], 0], projected[face[2], 1], projected[face[2], 2]
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if area == 0 or min(az, bz, cz) <= 0:
            continue
        left, right = max(int(np.ceil(min(ax, bx, cx))), 0), min(int(np.floor(max(ax, bx, cx))), width - 1)
        top, bottom = max(int(np.ceil(min(ay, by, cy))), 0), min(int(np.floor(max(ay, by, cy))), height - 1)
        inverse_area = 1 / area
        for row in range(top, bottom + 1):
            for column in range(left, right + 1):
                b = ((column - ax) * (cy - ay) - (cx - ax) * (row - ay)) * inverse_area
                c = ((bx - ax) * (row - ay) - (column - ax) * (by - ay)) * inverse_area
                if min(b, c, 1 - b - c) >= -1e-9:
                    value = az + b * (bz - az) + c * (cz - az)
                    inverse_depth[row, column] = max(inverse_depth[row, column], value)


def compute_camera_axes(position: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Orient a camera with no roll at `position` (3,) towards `target` (3,), in a z-up world.

    Returns:
        (3, 3) columns of the optical frame: x right, y down, z forward.
    """
    forward = normalise_vector(target - position)
    right = normalise_vector(np.array([forward[1], -forward[0], 0.0])) if forward[:2].any() else np.eye(3)[0]
    return np.stack([right, compute_cross_product(forward, right), forward], axis=1)


def project_points(points: np.ndarray, focal: float, shape: tuple[int, int]) -> np.ndarray:
    """Project points through a pinhole camera whose principal point is the image's centre.

    Args:
        points: (n, 3) in the optical frame.
        focal: The focal length in pixels.
        shape: The image's rows and columns.

    Returns:
        (n, 3) column, row and inverse depth.
    """
    projected = np.empty(points.shape)
    projected[:, 2] = 1 / points[:, 2]
    projected[:, 0] = points[:, 0] * projected[:, 2] * focal + (shape[1] - 1) / 2
    projected[:, 1] = points[:, 1] * projected[:, 2] * focal + (shape[0] - 1) / 2
    return projected


def render_depth(vertices: np.ndarray, faces: np.ndarray, focal: float, shape: tuple[int, int]) -> np.ndarray:
    """Render a mesh, with the camera of `project_points`.

    Args:
        vertices: (n, 3) in the optical frame.
        faces: (m, 3) vertex indices.
        focal: The focal length in pixels.
        shape: The image's rows and columns.

    Returns:
        The depth image, infinite where no face is hit.
    """
    inverse_depth = np.zeros(shape)
    _rasterise_faces(project_points(vertices, focal, shape), faces, inverse_depth)
    with np.errstate(divide="ignore"):
        return 1 / inverse_depth


def deproject_depth(depth: np.ndarray, focal: float, mask: np.ndarray) -> np.ndarray:
    """Return the optical-frame points (n, 3) of the pixels of `depth` in `mask`, in row-major order."""
    rows, columns = np.nonzero(mask)
    z = depth[mask]
    x, y = columns - (depth.shape[1] - 1) / 2, rows - (depth.shape[0] - 1) / 2
    return np.stack([x * z / focal, y * z / focal, z], axis=1)
