import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from scipy.spatial.transform import Rotation

from pc_completion import CompletionError, segment_objects
from pc_completion.geometry.voxels import select_first_per_voxel
from pc_completion.profiling.scenes import (
    Primitive,
    cast_rays,
    create_primitive_clutter,
    create_primitive_grid,
    render_tabletop,
)
from pc_completion.profiling.segmentation import compute_best_ious
from pc_completion.segmentation import MAX_POINT_COUNT

RESOLUTION = 320, 240
UP = 0, 0, 1
SEEDS = strategies.integers(0, 2**32 - 1)
seeded = settings(max_examples=15, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module")
def frame():
    return render_tabletop(create_primitive_grid(5), resolution=RESOLUTION)


def assert_segmented(labels, true_labels, min_iou=0.8):
    """Every object is found, and nothing else: not the table, its rim, the floor or the wall."""
    ious = compute_best_ious(labels, true_labels)
    assert ious.min() >= min_iou
    assert labels.max() == len(ious)


def test_best_ious_of_known_labels():
    ious = compute_best_ious(np.array([0, 1, 1, 1, 2, 0, 0]), np.array([0, 0, 1, 1, 1, 3, 3]))
    assert ious.tolist() == [0.5, 0.0]


@pytest.mark.parametrize("up", [None, UP])
@pytest.mark.parametrize(
    "sensor", [(0.7, 0, 0.55), (0.1, 0.05, 1.0), (1.0, 0.3, 0.4)], ids=["oblique", "top-down", "mostly-wall"]
)
def test_separate_objects_are_found(sensor, up):
    points, true_labels, _ = render_tabletop(create_primitive_grid(4), sensor, RESOLUTION)
    labels = segment_objects(points, sensor, up)
    assert_segmented(labels, true_labels)
    assert labels.dtype == np.int32 and (np.diff(np.bincount(labels)[1:]) <= 0).all()


BOX = Primitive("box", (0, 0, 0.04), (0.07, 0.09, 0.04))


@pytest.mark.parametrize(
    "neighbour",
    [
        Primitive("cylinder", (0, 0, 0.13), (0.035, 0.035, 0.05)),
        Primitive("cylinder", (0.105, 0, 0.06), (0.035, 0.035, 0.06)),
        Primitive("box", (-0.11, 0, 0.09), (0.04, 0.12, 0.09)),
        Primitive("sphere", (0, 0.13, 0.04), (0.04, 0.04, 0.04)),
    ],
    ids=["stacked", "can-in-front", "box-behind", "ball-beside"],
)
def test_touching_objects_are_split(neighbour):
    points, true_labels, sensor = render_tabletop([BOX, neighbour], resolution=RESOLUTION)
    assert_segmented(segment_objects(points, sensor), true_labels, min_iou=0.75)


def test_coplanar_object_tops_are_not_a_support():
    boxes = [BOX._replace(centre=(x, y, 0.04)) for x in (-0.12, 0.12) for y in (-0.25, 0, 0.25)]
    can = Primitive("cylinder", (0.12, 0, 0.12), (0.03, 0.03, 0.04))
    points, true_labels, sensor = render_tabletop([*boxes, can], (0.6, 0, 0.8), RESOLUTION)
    labels = segment_objects(points, sensor)
    assert compute_best_ious(labels, true_labels).min() >= 0.9
    assert np.mean(labels[true_labels == 0] > 0) < 0.002


def test_objects_on_table_and_floor_are_found():
    carton = Primitive("box", (0, 1.0, -0.6), (0.2, 0.15, 0.15))
    points, true_labels, sensor = render_tabletop([BOX, carton], (2.0, 0.6, 1.2))
    assert_segmented(segment_objects(points, sensor), true_labels, min_iou=0.7)


def test_empty_table_has_no_objects():
    points, _, sensor = render_tabletop([], resolution=RESOLUTION)
    assert not segment_objects(points, sensor).any()


def test_downsampled_cloud_is_segmented(frame):
    indices = np.flatnonzero(np.isfinite(frame.points[:, 0]))
    indices = indices[select_first_per_voxel(frame.points[indices], 0.01)]
    assert_segmented(segment_objects(frame.points[indices], frame.sensor), frame.labels[indices], min_iou=0.7)


@pytest.mark.parametrize("origin", ["sensor", (0, 0, 0), (0.5, 0, -0.75), (-5e5, -4e6, -30)], ids=str)
@pytest.mark.parametrize("sensor", [(0.7, 0, 0.55), (1.0, 0.3, 0.4)], ids=["oblique", "mostly-wall"])
def test_unknown_sensor_is_not_assumed_at_origin(sensor, origin):
    frame = render_tabletop(create_primitive_grid(4), sensor, RESOLUTION)
    points = frame.points.astype(np.float64) - (frame.sensor if origin == "sensor" else origin)
    assert compute_best_ious(segment_objects(points), frame.labels).min() >= 0.7


def render_street(ring_count, half_azimuth=np.pi):
    elevations, azimuths = np.meshgrid(
        np.radians(np.linspace(-22, 10, ring_count)), np.arange(-half_azimuth, half_azimuth, 0.004)
    )
    rays = np.stack(
        [np.cos(elevations) * np.cos(azimuths), np.cos(elevations) * np.sin(azimuths), np.sin(elevations)]
    )
    background = [
        Primitive("box", (0, 0, -1), (60, 60, 1)),
        Primitive("box", (0, 14, 5), (30, 3, 5)),
        Primitive("box", (5, -13, 5), (20, 3, 5), 0.1),
    ]
    objects = [
        Primitive("box", (9, 4, 0.75), (2.2, 0.9, 0.75), 0.2),
        Primitive("box", (16, -4, 0.75), (2.2, 0.9, 0.75)),
        Primitive("cylinder", (7, -4, 0.9), (0.25, 0.25, 0.9)),
    ]
    ranges, labels = cast_rays(background, objects, np.array([0, 0, 1.8]), rays.reshape(3, -1))
    ranges += np.random.default_rng(0).normal(0, 0.015, len(ranges))
    return np.nan_to_num(rays.reshape(3, -1) * ranges).T, labels


@pytest.mark.parametrize("up", [None, UP])
@pytest.mark.parametrize(("ring_count", "half_azimuth"), [(16, np.pi), (32, np.pi), (64, np.pi), (32, 1.05)])
def test_sweep_keeps_objects_and_drops_ground_and_buildings(ring_count, half_azimuth, up):
    points, true_labels = render_street(ring_count, half_azimuth)
    labels = segment_objects(points, (0, 0, 0), up)
    assert compute_best_ious(labels, true_labels).min() >= 0.6
    assert np.mean(labels[true_labels == 0] > 0) < 0.01


def test_real_clutter_meets_recall_target(shared_data):
    ious = []
    for path in sorted((shared_data / "clutter" / "scenes").glob("*.npz")):
        with np.load(path) as archive:
            depth, intrinsics, true_labels = archive["depth"], archive["intrinsics"], archive["labels"]
        rows, columns = np.nonzero(depth)
        points = (
            np.c_[columns, rows, np.ones(len(rows))]
            @ np.linalg.inv(intrinsics).T
            * depth[rows, columns, None]
        )
        ious += compute_best_ious(segment_objects(points, (0, 0, 0)), true_labels[rows, columns]).tolist()
    assert len(ious) == 86 and np.mean(np.array(ious) >= 0.5) >= 0.7


@seeded
@given(SEEDS)
def test_result_is_invariant_to_pose_and_scale(frame, seed):
    generator = np.random.default_rng(seed)
    matrix = Rotation.from_quat(generator.standard_normal(4)).as_matrix() * 10 ** generator.uniform(-3, 3)
    offset = generator.uniform(-1e5, 1e5, 3)
    assert_segmented(
        segment_objects(frame.points @ matrix + offset, frame.sensor @ matrix + offset), frame.labels
    )


@seeded
@given(SEEDS)
def test_result_ignores_point_order_and_invalid_points(seed):
    generator = np.random.default_rng(seed)
    points, _, sensor = render_tabletop(create_primitive_clutter(6, seed), resolution=(160, 120), seed=seed)
    invalid_points = np.repeat(
        np.float32([[0, 0, 0], [np.nan, 0, 1], [1, np.inf, 1], [3e38, 0, 0]]), 500, axis=0
    )
    order = generator.permutation(len(points) + len(invalid_points))
    expected = np.r_[segment_objects(points, sensor), np.zeros(len(invalid_points))]
    assert expected.any()
    np.testing.assert_array_equal(
        segment_objects(np.r_[points, invalid_points][order], sensor), expected[order]
    )


@pytest.mark.filterwarnings("error")
@settings(seeded, max_examples=200)
@given(
    seed=SEEDS,
    point_count=strategies.sampled_from([0, 1, 19, 20, 100, 3000]),
    extents=strategies.tuples(*[strategies.sampled_from([0, 1e-20, 1e-3, 1, 1e11])] * 3),
    offset=strategies.sampled_from([0, 1, 1e7]),
    sensor=strategies.sampled_from([None, (0, 0, 0), (1, 1, 1), (0, 0, 1e9)]),
    up=strategies.sampled_from([None, UP]),
)
def test_degenerate_clouds_yield_consecutive_labels(seed, point_count, extents, offset, sensor, up):
    points = np.random.default_rng(seed).uniform(-1, 1, (point_count, 3)) * extents + offset
    labels = segment_objects(points, sensor, up)
    assert labels.shape == (point_count,)
    assert (np.bincount(labels, minlength=1)[1:] >= 20).all()


def test_array_layouts_yield_same_labels(frame):
    expected = segment_objects(frame.points, frame.sensor)
    read_only = frame.points.copy()
    read_only.flags.writeable = False
    strided = np.c_[frame.points, frame.points][:, :3]
    for points in (
        frame.points.reshape(*RESOLUTION[::-1], 3),
        read_only,
        strided,
        frame.points.astype(">f4"),
    ):
        np.testing.assert_array_equal(segment_objects(points, frame.sensor), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": np.zeros((5, 2))}, r"points must have shape \(n, 3\), not \(5, 2\)"),
        ({"points": None}, "points must be an array of real numbers"),
        (
            {"points": np.broadcast_to(1.0, (MAX_POINT_COUNT + 1, 3))},
            "10,000,001 points, expected at most 10,000,000",
        ),
        ({"sensor": (0, np.nan, 0)}, "sensor must be three finite numbers"),
        ({"sensor": (0, 0, 1e30)}, "sensor must have coordinates below"),
        ({"up": (0, 0, 0)}, "up has no length"),
    ],
)
def test_invalid_argument_is_rejected(arguments, message):
    with pytest.raises(CompletionError, match=message):
        segment_objects(**{"points": np.ones((30, 3)), **arguments})


LIMITED_PROGRAM = """
import resource, time
import numpy as np, psutil
from pc_completion.segmentation import MAX_POINT_COUNT, segment_objects

points = np.random.default_rng(0).random((MAX_POINT_COUNT, 3), np.float32)
segment_objects(points[:50_000], (0.5, 0.5, -1))
memory_limit, cpu_limit = psutil.Process().memory_info().vms + 2**30, int(time.process_time()) + 60
resource.setrlimit(resource.RLIMIT_AS, (memory_limit, memory_limit))
resource.setrlimit(resource.RLIMIT_CPU, (cpu_limit, cpu_limit))
assert segment_objects(points, (0.5, 0.5, -1)).shape == (MAX_POINT_COUNT,)
"""


def test_largest_cloud_fits_memory_and_time_limits():
    """Points that fill a volume are the worst case: they occupy the most voxels."""
    subprocess.run([sys.executable, "-c", LIMITED_PROGRAM], check=True)
