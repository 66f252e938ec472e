"""Tests of the mesh queries against analytic shapes."""

import numpy as np
import pytest
import trimesh

from pc_completion_training.metrics import solids

POINTS = np.random.default_rng(0).uniform(-1, 1, (4000, 3))


def create_cube(offset=(0, 0, 0)):
    cube = trimesh.creation.box((1, 1, 1))
    return np.array(cube.vertices) + offset, np.array(cube.faces)


def compute_cube_distances(points):
    """Return signed distances to the unit cube, negative inside."""
    excess = np.abs(points) - 0.5
    return np.linalg.norm(excess.clip(min=0), axis=1) + excess.max(axis=1).clip(max=0)


@pytest.mark.parametrize(
    "edit_faces",
    [
        lambda faces: faces,
        lambda faces: faces[:, ::-1],
        lambda faces: faces[2:],
        lambda faces: faces.repeat(2, axis=0),
    ],
    ids=["closed", "inverted", "with a hole", "duplicate faces"],
)
def test_inside_mask_of_cube(edit_faces):
    vertices, faces = create_cube()
    # The rays from these points pass exactly through the diagonals of the cube's sides.
    points = np.vstack([POINTS, [[0, 0, 0], [0.25, 0.25, 0.25], [0, 0, 0.75]]])
    is_inside = solids.compute_inside_mask(points, (vertices, edit_faces(faces)))
    np.testing.assert_array_equal(is_inside, compute_cube_distances(points) < 0)


def test_inside_mask_of_overlapping_parts_is_their_union():
    (vertices, faces), (shifted_vertices, _) = create_cube(), create_cube((0.3, 0.3, 0.3))
    mesh = np.vstack([vertices, shifted_vertices]), np.vstack([faces, faces + 8])
    expected = np.minimum(compute_cube_distances(POINTS), compute_cube_distances(POINTS - 0.3)) < 0
    np.testing.assert_array_equal(solids.compute_inside_mask(POINTS, mesh), expected)


def test_cavity_is_outside():
    vertices, faces = create_cube()
    shell = np.vstack([1.5 * vertices, vertices]), np.vstack([faces, faces[:, ::-1] + 8])
    expected = (compute_cube_distances(POINTS / 1.5) < 0) & (compute_cube_distances(POINTS) > 0)
    np.testing.assert_array_equal(solids.compute_inside_mask(POINTS, shell), expected)
    assert solids.compute_volume(shell) == pytest.approx(2.375)


@pytest.mark.parametrize("offset", [(0, 0, 0), (500_000, 5_400_000, 300)])
def test_count_points_beyond_matches_signed_distance(offset):
    rotation = trimesh.transformations.rotation_matrix(0.7, (1, 2, 3))[:3, :3]
    vertices, faces = create_cube()
    points, mesh = POINTS @ rotation + offset, (vertices @ rotation + offset, faces)
    distances = compute_cube_distances(POINTS)
    assert solids.count_points_beyond(points, mesh, 0.2, inside=False) == np.sum(distances > 0.2)
    assert solids.count_points_beyond(points, mesh, 0.2, inside=True) == np.sum(distances < -0.2)
    assert solids.count_points_beyond(points + 10, mesh, 0.2, inside=True) == 0
    assert solids.compute_volume(mesh) == pytest.approx(1)


def test_mesh_with_hole_is_not_watertight():
    vertices, faces = create_cube()
    assert solids.is_watertight((vertices, faces))
    assert not solids.is_watertight((vertices, faces[2:]))
