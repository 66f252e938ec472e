"""Mesh primitives for the procedural shapes.

A mesh is (vertices (V, 3), int32 faces (F, 3)), in metres with z up. Width, depth and height are along x, y
and z. Angles are in radians, and `axis` is 0, 1 or 2.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Mesh = tuple[np.ndarray, np.ndarray]
# (radius, height) pairs of a surface of revolution.
Profile = Sequence[tuple[float, float]]
REVOLUTION_SEGMENT_COUNT = 32
TUBE_SEGMENT_COUNT = 12


def loft_rings(rings: np.ndarray) -> Mesh:
    """Triangulate between the consecutive closed `rings` (ring count, segment count, 3)."""
    index = np.arange(rings.shape[0] * rings.shape[1]).reshape(rings.shape[:2])
    next_index = np.roll(index, -1, axis=1)
    corners = index[:-1], next_index[:-1], next_index[1:], index[:-1], next_index[1:], index[1:]
    return rings.reshape(-1, 3), np.stack(corners, axis=-1).reshape(-1, 3).astype(np.int32)


def _compute_superellipse_radii(cosines: np.ndarray, sines: np.ndarray, exponent: float) -> np.ndarray:
    return (np.abs(cosines) ** exponent + np.abs(sines) ** exponent) ** (-1 / exponent)


def revolve_profile(profile: Profile, depth_ratio: float = 1.0, exponent: float = 2.0) -> Mesh:
    """Sweep a profile about the z axis along a superellipse.

    Args:
        profile: (radius, height) pairs. A radius of 0 closes that end.
        depth_ratio: Extent along y divided by extent along x.
        exponent: Of the superellipse. 2 gives an ellipse, and larger values approach a rectangle.
    """
    angles = np.linspace(0, 2 * np.pi, REVOLUTION_SEGMENT_COUNT, endpoint=False)
    x, y = np.cos(angles), np.sin(angles)
    scale = _compute_superellipse_radii(x, y, exponent)
    rings = [
        np.stack([r * scale * x, r * depth_ratio * scale * y, np.full(REVOLUTION_SEGMENT_COUNT, z)], axis=1)
        for r, z in profile
    ]
    return loft_rings(np.array(rings))


def create_bevelled_profile(radius: float, height: float, bevel: float = 0.0) -> Profile:
    """Return the profile of a cylinder of `radius` and `height`, with its rims chamfered by `bevel`."""
    inner_radius = radius - bevel
    return [
        (0, 0),
        (inner_radius, 0),
        (radius, bevel),
        (radius, height - bevel),
        (inner_radius, height),
        (0, height),
    ]


def create_vessel_profile(
    radius: float, height: float, base_fraction: float, bulge: float, wall_thickness: float
) -> Profile:
    """Return the profile of an open vessel.

    Args:
        radius: Outer radius at the rim.
        height: Height of the rim.
        base_fraction: Radius of the base divided by `radius`.
        bulge: Exponent of the side's curve. 1 is a cone, and 2 is elliptical.
        wall_thickness: Thickness of the side and the base.
    """
    heights = np.linspace(0, 1, 8) ** 1.7
    radii = radius * (base_fraction + (1 - base_fraction) * (1 - (1 - heights) ** bulge) ** (1 / bulge))
    return create_shell_profile(list(zip(radii, heights * height, strict=True)), wall_thickness)


def create_shell_profile(outer_profile: Profile, wall_thickness: float) -> Profile:
    """Close the base of `outer_profile`, and add an inner surface at `wall_thickness` from it."""
    return [
        (0, 0),
        *outer_profile,
        *((r - wall_thickness, max(z, wall_thickness)) for r, z in reversed(outer_profile)),
        (0, wall_thickness),
    ]


def extrude_outline(outline: ArrayLike, width: float) -> Mesh:
    """Extrude the (N, 2) y-z polygon `outline` by `width` along x. It must be star-shaped about its mean."""
    outline = np.asarray(outline, float)
    centroid = np.broadcast_to(outline.mean(axis=0), outline.shape)
    levels = (centroid, -width / 2), (outline, -width / 2), (outline, width / 2), (centroid, width / 2)
    return loft_rings(np.array([np.column_stack([np.full(len(ring), x), ring]) for ring, x in levels]))


def create_cuboid(x: float, y: float, bottom: float, width: float, depth: float, height: float) -> Mesh:
    """Create an axis-aligned box whose bottom face is centred on (`x`, `y`, `bottom`)."""
    square = np.array([[-0.5, 0], [0.5, 0], [0.5, 1], [-0.5, 1]])
    return translate_mesh(extrude_outline(square * (depth, height), width), x, y, bottom)


def create_superellipsoid(
    x: float, y: float, bottom: float, width: float, depth: float, height: float, exponent: float
) -> Mesh:
    """Create a rounded box with the extent of `create_cuboid`. An `exponent` of 2 gives an ellipsoid."""
    angles = np.linspace(-np.pi / 2, np.pi / 2, 13)
    cosines, sines = np.cos(angles), np.sin(angles)
    radii = _compute_superellipse_radii(cosines, sines, exponent)
    profile = list(zip(cosines * radii * width / 2, (sines * radii + 1) * height / 2, strict=True))
    return translate_mesh(revolve_profile(profile, depth / width, exponent), x, y, bottom)


def create_tube(points: Iterable[Any], radii: ArrayLike) -> Mesh:
    """Create a capped tube through the (N, 3) `points`. `radii` is a scalar or (N,)."""
    path = np.array(list(points), float)
    tangents = np.gradient(path, axis=0)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    normals = np.cross(tangents, np.linalg.eigh(tangents.T @ tangents)[1][:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    angles = np.linspace(0, 2 * np.pi, TUBE_SEGMENT_COUNT, endpoint=False)[:, None]
    circles = np.cos(angles) * normals[:, None] + np.sin(angles) * np.cross(tangents, normals)[:, None]
    rings = path[:, None] + np.reshape(radii, (-1, 1, 1)) * circles
    first, last = np.broadcast_to(path[[0, -1], None, None], (2, 1, TUBE_SEGMENT_COUNT, 3))
    return loft_rings(np.concatenate([first, rings, last]))


def create_arc(y: float, z: float, radius_y: float, radius_z: float, half_angle: float) -> np.ndarray:
    """Return (11, 3) points of an elliptical arc about (0, `y`, `z`), within `half_angle` of +y."""
    angles = np.linspace(-half_angle, half_angle, 11)
    return np.stack(
        [np.zeros_like(angles), y + radius_y * np.cos(angles), z + radius_z * np.sin(angles)], axis=1
    )


def merge_meshes(*parts: Mesh) -> Mesh:
    """Concatenate `parts` into one mesh. Intersections are not resolved."""
    vertex_offsets = np.cumsum([0, *(len(vertices) for vertices, _ in parts[:-1])])
    faces = [faces + offset for (_, faces), offset in zip(parts, vertex_offsets, strict=True)]
    return np.concatenate([vertices for vertices, _ in parts]), np.concatenate(faces).astype(np.int32)


def translate_mesh(mesh: Mesh, x: float, y: float, z: float) -> Mesh:
    """Return `mesh` translated by (`x`, `y`, `z`)."""
    return mesh[0] + (x, y, z), mesh[1]


def create_rotation(axis: int, angle: float) -> np.ndarray:
    """Return the (3, 3) matrix that rotates row vectors by `angle` about `axis`."""
    first_axis, second_axis = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.eye(3)
    matrix[first_axis, first_axis] = matrix[second_axis, second_axis] = np.cos(angle)
    matrix[first_axis, second_axis], matrix[second_axis, first_axis] = np.sin(angle), -np.sin(angle)
    return matrix


def rotate_mesh(mesh: Mesh, axis: int, angle: float) -> Mesh:
    """Return `mesh` rotated by `angle` about the coordinate axis `axis`."""
    return mesh[0] @ create_rotation(axis, angle), mesh[1]


def mirror_mesh(mesh: Mesh, axis: int = 0) -> Mesh:
    """Return `mesh` merged with its reflection along `axis`."""
    return merge_meshes(mesh, (mesh[0] * np.where(np.arange(3) == axis, -1, 1), mesh[1]))
