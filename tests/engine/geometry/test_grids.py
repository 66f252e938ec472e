import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from pc_completion.geometry import grids

SHAPE = (12, 16, 20)
FIELD = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)
POINTS = np.random.default_rng(1).uniform(0, np.array(SHAPE) - 1, (300, 3)).astype(np.float32)


def test_interpolate_field_matches_scipy():
    expected = ndimage.map_coordinates(FIELD, POINTS.T, order=1)
    np.testing.assert_allclose(grids.interpolate_field(FIELD, POINTS, 9), expected, atol=1e-5)
    outside = np.array([[-0.1, 1, 1], [1, 15.1, 1], [np.nan, 1, 1], [1, 1, np.inf]], np.float32)
    np.testing.assert_array_equal(grids.interpolate_field(FIELD, outside, 9), 9)


def test_blur_field_matches_scipy_away_from_border():
    expected = FIELD
    for axis in range(3):
        expected = ndimage.correlate1d(expected, np.array([1, 4, 6, 4, 1]) / 16, axis)
    inner = (slice(3, -3),) * 3
    np.testing.assert_allclose(grids.blur_field(FIELD, 2)[inner], expected[inner], atol=1e-5)


def test_distance_field_matches_kd_tree():
    expected = (
        KDTree(POINTS).query(grids.create_node_coordinates(SHAPE, (0.0, 0.0, 0.0), 1.0))[0].clip(max=1.7)
    )
    np.testing.assert_allclose(grids.compute_distance_field(POINTS, SHAPE, 1.7).ravel(), expected, atol=1e-5)


def test_upsample_field_matches_scipy():
    upsampled = grids.upsample_field(FIELD)
    np.testing.assert_allclose(
        upsampled, ndimage.map_coordinates(FIELD, np.indices(upsampled.shape) / 2, order=1), atol=1e-5
    )


def test_tile_order_is_permutation():
    np.testing.assert_array_equal(np.sort(grids.compute_tile_order((5, 8, 3))), np.arange(120))


def test_raise_field_bounds_values_at_points():
    raised = grids.raise_field(FIELD, POINTS[:20], 0.5)
    assert grids.interpolate_field(raised, POINTS[:20], 0).min() > 0.499
    assert (raised >= FIELD).all() and np.count_nonzero(raised != FIELD) <= 8 * 20


def test_nodes_above_level_have_their_coordinates():
    field = np.random.default_rng(0).normal(size=(97, 83, 101)).astype(np.float32)
    nodes, coordinates = grids.find_nodes_above(field, -1.0)
    np.testing.assert_array_equal(nodes, np.flatnonzero(field > -1))
    np.testing.assert_array_equal(coordinates, np.argwhere(field > -1))
