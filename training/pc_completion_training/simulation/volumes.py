"""Ground-truth signed distances of meshes that need not be watertight. Lengths are in diagonals."""

from typing import NamedTuple

import numpy as np

from pc_completion.geometry.directions import sample_sphere_directions
from pc_completion.geometry.points import compute_aabb
from pc_completion.geometry.transform import transform_to_local
from pc_completion_plugins import jit
from pc_completion_training.simulation.render import compute_camera_axes, render_depth

GRID_SIZE = 48
MARGIN = 0.04
MAX_DISTANCE = 0.04
# A surface that encloses no grid node becomes a shell with this half-thickness.
SHELL_RADIUS = 0.008
VIEW_RANGE = 4.0
IMAGE_SIZE = 160
# No view is from far below the horizon, so a mesh with an open base is filled.
VIEW_DIRECTIONS = np.concatenate([np.eye(3), -np.eye(3)[:2], sample_sphere_directions(20)[:12]])


class Volume(NamedTuple):
    """A truncated signed distance field, negative inside.

    Attributes:
        distances: (GRID_SIZE, GRID_SIZE, GRID_SIZE) int8, in which 127 is MAX_DISTANCE.
        half_extent: (3,) the nodes span from -half_extent to half_extent.
    """

    distances: np.ndarray
    half_extent: np.ndarray


@jit.compile_serial
def _remove_visible_nodes(
    nodes: np.ndarray, position: np.ndarray, axes: np.ndarray, focal: float, depth: np.ndarray
) -> int:
    """Move the rows of `nodes` that are behind `depth` to the front, and return their count."""
    hidden_count = 0
    for i in range(len(nodes)):
        x, y, z = nodes[i, 0] - position[0], nodes[i, 1] - position[1], nodes[i, 2] - position[2]
        forward = x * axes[0, 2] + y * axes[1, 2] + z * axes[2, 2]
        column = int((x * axes[0, 0] + y * axes[1, 0] + z * axes[2, 0]) * focal / forward + IMAGE_SIZE / 2)
        row = int((x * axes[0, 1] + y * axes[1, 1] + z * axes[2, 1]) * focal / forward + IMAGE_SIZE / 2)
        if 0 <= row < IMAGE_SIZE and 0 <= column < IMAGE_SIZE and forward >= depth[row, column]:
            for axis in range(3):
                nodes[hidden_count, axis] = nodes[i, axis]
            hidden_count += 1
    return hidden_count


@jit.compile_serial
def _splat_distances(
    surface: np.ndarray,
    half_extent: np.ndarray,
    is_inside: np.ndarray,
    distances: np.ndarray,
    shell: np.ndarray,
) -> None:
    """Lower `distances` near each surface point, and `shell` too if no node of its cell is inside."""
    sx, sy, sz = (
        2 * half_extent[0] / (GRID_SIZE - 1),
        2 * half_extent[1] / (GRID_SIZE - 1),
        2 * half_extent[2] / (GRID_SIZE - 1),
    )
    for index in range(len(surface)):
        x, y, z = (
            surface[index, 0] + half_extent[0],
            surface[index, 1] + half_extent[1],
            surface[index, 2] + half_extent[2],
        )
        i0, j0, k0 = int(x / sx), int(y / sy), int(z / sz)
        is_thin = True
        for corner in range(8):
            is_thin &= not is_inside[i0 + corner // 4, j0 + corner // 2 % 2, k0 + corner % 2]
        for i in range(i0 - 1, i0 + 3):
            for j in range(j0 - 1, j0 + 3):
                for k in range(k0 - 1, k0 + 3):
                    distance = np.sqrt((i * sx - x) ** 2 + (j * sy - y) ** 2 + (k * sz - z) ** 2)
                    distances[i, j, k] = min(distances[i, j, k], distance)
                    if is_thin:
                        shell[i, j, k] = min(shell[i, j, k], distance - SHELL_RADIUS)


def compute_volume(vertices: np.ndarray, faces: np.ndarray, surface: np.ndarray) -> Volume:
    """Compute a mesh's signed distances by space carving: a node is inside if no outside view reaches it.

    Args:
        vertices: (n, 3), centred, with a diagonal of 1 and z up.
        faces: (m, 3) vertex indices.
        surface: (k, 3) dense samples of the surface that is visible from outside.

    Returns:
        The field over the padded bounding box.
    """
    extent = np.abs(compute_aabb(surface)).max(axis=0)
    half_extent = extent + MARGIN
    steps = np.linspace(-half_extent, half_extent, GRID_SIZE).T
    ranges = [values[np.abs(values) <= limit] for values, limit in zip(steps, extent, strict=True)]
    nodes = np.stack(np.meshgrid(*ranges, indexing="ij"), axis=-1).reshape(-1, 3)
    focal = 0.98 * IMAGE_SIZE * VIEW_RANGE
    for position in VIEW_DIRECTIONS * VIEW_RANGE:
        axes = compute_camera_axes(position, np.zeros(3))
        depth = render_depth(
            transform_to_local(vertices, position, axes), faces, focal, (IMAGE_SIZE, IMAGE_SIZE)
        )
        nodes = nodes[: _remove_visible_nodes(nodes, position, axes, focal, depth)]
    is_inside = np.zeros((GRID_SIZE,) * 3, bool)
    is_inside[tuple(np.rint((nodes / half_extent + 1) * (GRID_SIZE - 1) / 2).astype(int).T)] = True
    distances, shell = np.full((2, *is_inside.shape), MAX_DISTANCE, np.float32)
    _splat_distances(surface, half_extent, is_inside, distances, shell)
    signed = np.minimum(np.where(is_inside, -distances, distances), shell)
    return Volume(np.rint(signed * (127 / MAX_DISTANCE)).astype(np.int8), half_extent)
