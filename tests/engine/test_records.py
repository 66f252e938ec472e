from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial import KDTree

from pc_completion.colours import decode_packed_colours, transfer_colours
from pc_completion.records import compute_completion_colours, get_positions, pack_completions, pack_objects

POINTS = np.float32([[0, 0, 1], [1, 0, 1], [0.9, 0, 2], [0.1, 0, 2]])
COMPLETION = SimpleNamespace(
    points=POINTS, observed=np.arange(4) < 2, confidence=np.float32([1, 1, 0.5, 0.25]), normals=-POINTS
)


def test_pack_completions_stores_every_field():
    colours = np.uint32([0xFF0000, 0x800001, 0x0000FF, 0])
    records = pack_completions(
        [3, 9], [COMPLETION] * 2, normals=True, colours=[colours] * 2, track_ids=[5, 6]
    )
    assert_array_equal(get_positions(records), np.tile(POINTS, (2, 1)))
    assert records["label"].tolist() == [3] * 4 + [9] * 4
    assert records["track_id"].tolist() == [5] * 4 + [6] * 4
    assert records["observed"].tolist() == [1, 1, 0, 0] * 2
    assert records["confidence"].tolist() == [1, 1, 0.5, 0.25] * 2
    assert records["normal_z"].tolist() == [-1, -1, -2, -2] * 2
    assert_array_equal(decode_packed_colours(records["rgb"]), np.tile(colours, 2))


def test_pack_objects_uses_float64_only_far_from_the_origin():
    assert pack_objects([0], [POINTS.astype(np.float64)]).dtype["x"] == np.float32
    assert pack_objects([0], [POINTS - 9000]).dtype["x"] == np.float64
    assert pack_objects([], []).dtype.names == ("x", "y", "z", "label")


def test_inferred_points_take_the_colour_of_the_nearest_observed_point():
    outlier = [0.9, 0, 2.01]
    input_points = np.float32([POINTS[1], outlier, POINTS[0]])
    (colours,) = compute_completion_colours([COMPLETION], [input_points], [np.uint32([11, 99, 10])])
    assert colours.tolist() == [10, 11, 11, 10]


@pytest.mark.parametrize("source_count", [1, 33, 3000])
@pytest.mark.parametrize("offset", [0, 4_649_776])
def test_colour_transfer_matches_a_kd_tree(source_count, offset):
    random = np.random.default_rng(0)
    source_points, points = (random.uniform(0, 0.1, (count, 3)) + offset for count in (source_count, 500))
    colours = transfer_colours(source_points, np.arange(source_count, dtype=np.uint32), points)
    assert_array_equal(colours, KDTree(source_points).query(points)[1])
