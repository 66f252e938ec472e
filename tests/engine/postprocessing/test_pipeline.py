"""Seeded property tests of the scene constraints, on rendered clutter and with an oversized prediction."""

from typing import NamedTuple

import numpy as np
import pytest
import trimesh
from scipy.ndimage import minimum_filter
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pc_completion import Scene
from pc_completion.geometry.directions import sample_sphere_directions
from pc_completion.model_file import InputConvention
from pc_completion.postprocessing.pipeline import postprocess, project_scenes
from pc_completion.preprocessing.pipeline import preprocess
from pc_completion_plugins.occupancy.reference import FIELD_WIDTH, HALF_SPACE_COUNT
from pc_completion_training.simulation.render import compute_camera_axes, deproject_depth, render_depth
from tests.engine.meshes import compute_inside_mask, load_watertight_mesh
from tests.engine.preprocessing.test_scene import SENSOR, TABLE, create_cuboid, render_view
from tests.engine.scans import UP, get_inferred_points

IMAGE_SIZE, FOCAL_LENGTH = 320, 500.0


class View(NamedTuple):
    objects: list[np.ndarray]
    background: np.ndarray
    sensor: np.ndarray
    axes: np.ndarray
    depth: np.ndarray


def render_clutter(seed):
    """Render a row of three cuboids and cylinders that almost touch, on a table at z = 0."""
    rng = np.random.default_rng(seed)
    meshes, position = [], -0.13
    for _ in range(3):
        width, length, height = rng.uniform((0.06, 0.06, 0.06), (0.1, 0.12, 0.16))
        is_cuboid = rng.random() < 0.5
        mesh = (
            trimesh.creation.box((width, length, height))
            if is_cuboid
            else trimesh.creation.cylinder(width / 2, height)
        )
        meshes.append(mesh.apply_translation((position + width / 2, rng.uniform(-0.02, 0.02), height / 2)))
        position += width + 0.004
    table = trimesh.creation.box((0.7, 0.7, 0.01)).apply_translation((0, 0, -0.005))
    azimuth = rng.uniform(0.8, np.pi - 0.8)
    sensor = np.array([0.7 * np.cos(azimuth), 0.7 * np.sin(azimuth), rng.uniform(0.4, 0.7)])
    axes = compute_camera_axes(sensor, np.zeros(3))
    depths = np.array(
        [
            render_depth(
                (np.array(mesh.vertices) - sensor) @ axes,
                np.array(mesh.faces),
                FOCAL_LENGTH,
                (IMAGE_SIZE,) * 2,
            )
            for mesh in (table, *meshes)
        ]
    )
    depth, labels = depths.min(axis=0), depths.argmin(axis=0)
    background, *objects = (
        deproject_depth(depth, FOCAL_LENGTH, np.isfinite(depth) & (labels == label)) @ axes.T + sensor
        for label in range(4)
    )
    return View(objects, background, sensor, axes, depth)


def predict_spheres(scene, has_occupancy):
    """Postprocess a prediction that violates every constraint: a sphere around each object's bounding box."""
    batch = preprocess([scene], 256, InputConvention())
    directions, object_count = sample_sphere_directions(6000).astype(np.float32), len(scene.objects)
    outputs = {"completed": np.tile(np.c_[directions, np.full(6000, 2, np.float32)], (object_count, 1, 1))}
    if has_occupancy:
        # The first half-space is a constant logit of 6, and the others subtract 12 per unit beyond 0.95.
        field = np.zeros((object_count, 8, FIELD_WIDTH), np.float32)
        half_spaces = field[..., 3:].reshape(object_count, 8, 6, HALF_SPACE_COUNT)
        half_spaces[..., :3, 1:] = sample_sphere_directions(HALF_SPACE_COUNT - 1).T / 8
        half_spaces[..., 3, :], half_spaces[..., 4, :] = -0.7, -20
        half_spaces[..., 3, 0], half_spaces[..., 4, 0] = 1, 6
        outputs["occupancy"] = field
    return postprocess(batch, outputs, project_scenes(batch))[0]


def compute_clearances(view, points):
    """Return how far points are in front of all returns within two pixels, or -inf near a missing return."""
    x, y, z = ((points - view.sensor) @ view.axes).T
    pixels = np.rint(np.array([y, x]) * FOCAL_LENGTH / z + (IMAGE_SIZE - 1) / 2).astype(int)
    depth = minimum_filter(np.nan_to_num(view.depth, posinf=-np.inf), 7, mode="constant", cval=-np.inf)
    return depth[tuple(pixels.clip(0, IMAGE_SIZE - 1))] - z


@pytest.fixture(
    scope="module",
    params=[(seed, source) for seed in range(3) for source in ("model", "points", "occupancy")],
    ids=str,
)
def clutter(request, completer):
    seed, source = request.param
    view = render_clutter(seed)
    scene = Scene(view.objects, view.sensor, UP, view.background)
    results = (
        completer.complete_scenes([scene])[0]
        if source == "model"
        else predict_spheres(scene, source == "occupancy")
    )
    return view, results


def test_nothing_is_under_support_plane(clutter):
    for result in clutter[1]:
        for points in (get_inferred_points(result), result.mesh.vertices, result.collision_mesh.vertices):
            assert points[:, 2].min() > -0.001


def test_nothing_is_in_free_space(clutter):
    view, results = clutter
    for result in results:
        assert compute_clearances(view, get_inferred_points(result)).max() < 0.003
        # A vertex may lie anywhere on a grid edge that crosses a silhouette.
        assert np.mean(compute_clearances(view, result.mesh.vertices) > 0.005) < 0.005


def test_nothing_is_inside_neighbour(clutter):
    results = clutter[1]
    for result in results:
        for other in set(results) - {result}:
            assert np.mean(other.compute_occupancy(result.mesh.vertices) > 0.9) < 0.002
            assert np.mean(other.compute_occupancy(get_inferred_points(result)) > 0.9) < 0.01


def test_contact_faces_of_stacked_objects_are_retained(completer):
    lower, upper = create_cuboid(0, 0, 0, 0.1, 0.1, 0.08), create_cuboid(0, 0, 0.08, 0.1, 0.1, 0.05)
    top, _, background = render_view(upper, lower, TABLE)
    bottom = render_view(lower, upper, TABLE)[0]
    interface = np.mgrid[-0.03:0.031:0.01, -0.03:0.031:0.01, 0.08:0.081].reshape(3, -1).T
    for result in completer.complete([top, bottom], SENSOR, UP, background):
        assert KDTree(result.points).query(interface)[0].mean() < 0.01


def test_meshes_are_watertight_and_contain_observed_points(clutter):
    for result in clutter[1]:
        load_watertight_mesh(result.mesh)
        assert len(load_watertight_mesh(result.collision_mesh).faces) <= 500
        observed = result.points[result.observed][::10]
        assert compute_inside_mask(result.collision_mesh, observed[observed[:, 2] > 0.001]).mean() > 0.99


def test_objects_without_scene_are_unconstrained():
    view = render_clutter(0)
    first, second, _ = predict_spheres(Scene(view.objects, view.sensor, UP), has_occupancy=True)
    assert first.mesh.vertices[:, 2].min() < -0.005
    assert np.mean(second.compute_occupancy(first.mesh.vertices) > 0.9) > 0.02


def test_estimated_sensor_shows_no_free_space():
    view = render_clutter(0)
    result = predict_spheres(Scene(view.objects, None, UP, view.background), has_occupancy=True)[0]
    assert np.mean(compute_clearances(view, result.mesh.vertices) > 0.005) > 0.1


def test_duplicate_detections_keep_their_volume(completer):
    view = render_clutter(0)
    (single,) = completer.complete(view.objects[:1], view.sensor, UP, scene=view.background)
    for result in completer.complete(view.objects[:1] * 2, view.sensor, UP, scene=view.background):
        assert load_watertight_mesh(result.mesh).volume > 0.3 * load_watertight_mesh(single.mesh).volume


def test_solids_move_with_scene(completer):
    view, rotation = render_clutter(1), Rotation.from_rotvec((1, -2, 0.5)).as_matrix()
    offset = np.array([5e5, 5.4e6, 300])
    originals = completer.complete(view.objects, view.sensor, UP, scene=view.background)
    sensor, background, *objects = (
        points @ rotation.T + offset for points in (view.sensor, view.background, *view.objects)
    )
    for original, moved in zip(
        originals, completer.complete(objects, sensor, rotation @ UP, scene=background), strict=True
    ):
        queries = np.random.default_rng(0).uniform(*load_watertight_mesh(original.mesh).bounds, (2000, 3))
        differences = original.compute_occupancy(queries) - moved.compute_occupancy(
            queries @ rotation.T + offset
        )
        assert np.abs(differences).mean() < 0.05


def test_non_finite_occupancy_skips_object():
    view = render_clutter(0)
    batch = preprocess([Scene(view.objects[:1], view.sensor, UP)], 256, InputConvention())
    outputs = {
        "completed": batch.inputs["partial"],
        "occupancy": np.full((1, 8, FIELD_WIDTH), np.nan, np.float32),
    }
    assert (
        postprocess(batch, outputs, project_scenes(batch))[0][0].skipped
        == "the network's output is not finite"
    )
