"""Preprocessing with a scene, on rendered tabletops in a z-up world."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from scipy.ndimage import binary_dilation
from scipy.spatial.transform import Rotation

from pc_completion import CompletionError, Scene
from pc_completion.model_file import InputConvention
from pc_completion.preprocessing import scene_points
from pc_completion.preprocessing.pipeline import preprocess
from pc_completion_training.simulation.procedural.solids import create_cuboid, revolve_profile
from pc_completion_training.simulation.render import compute_camera_axes, deproject_depth, render_depth
from tests.engine.scans import UP

SENSOR = np.array([0.7, 0.2, 0.45])
TABLE = create_cuboid(0, 0, -0.02, 0.8, 0.8, 0.02)
CARTON = create_cuboid(0, 0, 0, 0.06, 0.1, 0.15)


def render_view(target, *others, sensor=SENSOR, dilation=0):
    """Return the target's segment, which of its points are truly the target's, and the background."""
    axes = compute_camera_axes(sensor, np.array([0, 0, 0.06]))
    depths = [
        render_depth((vertices - sensor) @ axes, faces, 480, (240, 320))
        for vertices, faces in (target, *others)
    ]
    depth = np.min(depths, axis=0)
    is_valid, is_target = np.isfinite(depth), np.isfinite(depth) & (depths[0] == depth)
    depth = depth + np.random.default_rng(0).normal(0, 0.0005, depth.shape)
    mask = is_valid & (binary_dilation(is_target, iterations=dilation) if dilation else is_target)
    segment, background = (
        deproject_depth(depth, 480, pixels) @ axes.T + sensor for pixels in (mask, is_valid & ~mask)
    )
    return segment, is_target[mask], background


def preprocess_object(segment, background, sensor=SENSOR, up=UP):
    batch = preprocess([Scene([segment], sensor, up, background)], 256, InputConvention())
    return batch.scenes[0].objects[0].observation, batch.inputs


@pytest.mark.parametrize("up", [UP, None])
def test_support_plane_and_up_are_found(up):
    segment, _, background = render_view(CARTON, TABLE, create_cuboid(-0.3, 0, 0, 0.02, 0.8, 0.5))
    observation, _ = preprocess_object(segment, background, up=up)
    assert observation.up @ UP > np.cos(np.radians(1))
    assert abs(observation.support_plane.compute_heights(np.zeros(3))) < 0.001


def test_plane_that_faces_sensor_does_not_set_up():
    sensor = np.array([0.8, 0.05, 0.1])
    segment, _, background = render_view(CARTON, create_cuboid(-0.04, 0, -0.5, 0.02, 1, 1), sensor=sensor)
    assert preprocess_object(segment, background, sensor, up=None)[0].up is None


def test_table_does_not_support_object_behind_it():
    chair_back, table = (
        create_cuboid(-0.2, 0, -0.4, 0.04, 0.2, 0.55),
        create_cuboid(0.2, 0, -0.02, 0.5, 0.8, 0.02),
    )
    segment, _, background = render_view(chair_back, table)
    assert preprocess_object(segment, background)[0].support_plane is None


@pytest.mark.parametrize("sensor_height", [0.35, 0.4, 0.45, 0.5, 0.6])
def test_nearest_plane_supports_stacked_object(sensor_height):
    sensor = np.array([*SENSOR[:2], sensor_height])
    segment, _, background = render_view(
        create_cuboid(0, 0, 0.08, 0.05, 0.05, 0.08),
        create_cuboid(0, 0, 0, 0.2, 0.2, 0.08),
        TABLE,
        sensor=sensor,
    )
    plane = preprocess_object(segment, background, sensor)[0].support_plane
    assert plane.compute_heights(np.zeros(3)) == pytest.approx(-0.08, abs=0.002)


@pytest.mark.parametrize("dilation", [1, 2, 3])
def test_bleed_onto_table_and_neighbour_is_removed(dilation):
    neighbour = create_cuboid(-0.09, 0.04, 0, 0.05, 0.12, 0.12)
    segment, is_target, background = render_view(CARTON, TABLE, neighbour, dilation=dilation)
    mask = preprocess_object(segment, background)[0].inlier_mask
    is_far = (np.abs(segment[:, :2]) > (0.04, 0.06)).any(axis=1)
    assert is_far.sum() > 100 and mask[is_far].mean() < 0.05
    assert mask[is_target].mean() > 0.96


@pytest.mark.parametrize("size", [(0.1, 0.15, 0.002), (0.012, 0.15, 0.012)])
def test_flat_or_thin_object_on_table_is_retained(size):
    segment, _, background = render_view(create_cuboid(0, 0, 0, *size), TABLE)
    assert preprocess_object(segment, background)[0].inlier_mask.mean() > 0.85


def test_scene_may_contain_object_and_invalid_points():
    segment, _, background = render_view(CARTON, TABLE, dilation=1)
    _, expected = preprocess_object(segment, background)
    _, actual = preprocess_object(
        segment, np.vstack([np.zeros((99, 3)), segment, background, [[np.nan, 0, 1]]])
    )
    assert expected["scene"].any()
    np.testing.assert_equal(actual, expected)


def test_downsampled_object_survives_scene_that_contains_it():
    segment, _, background = render_view(CARTON, TABLE)
    sparse = np.random.default_rng(0).permutation(segment)[:300]
    assert preprocess_object(sparse, np.vstack([segment, background]))[0].inlier_mask.mean() > 0.9


def test_empty_scene_equals_no_scene():
    segment, _, _ = render_view(CARTON)
    np.testing.assert_equal(preprocess_object(segment, [])[1], preprocess_object(segment, None)[1])


def test_scene_over_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(scene_points, "MAX_SCENE_POINT_COUNT", 100)
    with pytest.raises(CompletionError, match="scene has 101 points, and the limit is 100"):
        preprocess_object(np.eye(3), np.ones((101, 3)))


@settings(derandomize=True, deadline=None, max_examples=15)
@given(seed=strategies.integers(0, 2**31), scale=strategies.floats(0.1, 40))
def test_scene_preprocessing_is_invariant_to_similarity_transforms(seed, scale):
    rng = np.random.default_rng(seed)
    rotation, offset = (
        Rotation.from_rotvec(rng.normal(size=3)).as_matrix(),
        rng.random() * np.array([5e5, 5e6, 9]),
    )
    segment, _, background = render_view(CARTON, TABLE, dilation=2)
    expected, expected_inputs = preprocess_object(segment, background)
    moved = (points @ rotation * scale + offset for points in (segment, background, SENSOR))
    actual, inputs = preprocess_object(*moved, UP @ rotation)
    assert np.mean(actual.inlier_mask != expected.inlier_mask) < 0.005
    assert np.abs(inputs["scene"] - expected_inputs["scene"]).mean() < 0.01


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    seed=strategies.integers(0, 2**31),
    point_count=strategies.integers(0, 400),
    scene_count=strategies.integers(0, 2000),
    known=strategies.tuples(strategies.booleans(), strategies.booleans()),
)
def test_random_scenes_give_finite_inputs(seed, point_count, scene_count, known):
    rng = np.random.default_rng(seed)
    segment, background = (
        np.round(rng.normal(size=(count, 3)) * rng.choice([0, 0.01, 1, 1], 3), rng.integers(1, 6))
        for count in (point_count, scene_count)
    )
    sensor = rng.normal(size=3) * rng.choice([0, 5]) if known[0] else None
    observation, inputs = preprocess_object(segment, background, sensor, UP if known[1] else None)
    assert bool(inputs) == (observation.skipped is None)
    assert all(np.isfinite(tensor).all() for tensor in inputs.values())
    assert not (observation.inlier_mask & observation.bleed_mask).any()


def test_floor_of_bowl_is_retained():
    bowl = revolve_profile([(0, 0.0005), (0.04, 0.0005), (0.08, 0.035)])
    segment, _, background = render_view(bowl, TABLE, dilation=2)
    is_floor = np.linalg.norm(segment[:, :2], axis=1) < 0.03
    assert is_floor.sum() > 100 and preprocess_object(segment, background)[0].inlier_mask[is_floor].all()
