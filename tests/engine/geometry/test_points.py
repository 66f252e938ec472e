import numpy as np
import pytest
from scipy.spatial import KDTree

from pc_completion.geometry.points import compute_aabb, compute_principal_axes, find_nearest_neighbours
from pc_completion.geometry.transform import transform_from_local, transform_to_local


@pytest.mark.parametrize("point_count", [1, 63, 64, 65, 1000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_aabb_matches_numpy(point_count, dtype):
    points = np.random.default_rng(0).normal(size=(point_count, 3)).astype(dtype)
    np.testing.assert_array_equal(compute_aabb(points), [points.min(axis=0), points.max(axis=0)])


def test_transforms_match_numpy_far_from_origin():
    rng = np.random.default_rng(0)
    origin, axes, local = (
        np.array([5e5, 5.4e6, 300]),
        np.linalg.qr(rng.normal(size=(3, 3)))[0],
        rng.random((101, 3)),
    )
    points = transform_from_local(local, origin, axes)
    np.testing.assert_allclose(points, local @ axes.T + origin, rtol=0, atol=1e-8)
    np.testing.assert_allclose(transform_to_local(points, origin, axes), local, atol=1e-6)
    np.testing.assert_allclose(transform_to_local(np.asfortranarray(points), origin, axes), local, atol=1e-6)


@pytest.mark.parametrize("scales", [(1, 2, 3), (1, 1, 1), (0, 1, 1), (0, 0, 1), (0, 0, 0), (1e-6, 1e-3, 1)])
def test_principal_axes_diagonalise_covariance(scales):
    rng = np.random.default_rng(0)
    for _ in range(50):
        points = rng.normal(size=(200, 3)) * scales @ np.linalg.qr(rng.normal(size=(3, 3)))[0] + 100
        mean, axes, deviations = compute_principal_axes(points)
        covariance = np.cov(points.T, bias=True)
        np.testing.assert_allclose(mean, points.mean(axis=0))
        np.testing.assert_allclose(deviations**2, np.linalg.eigvalsh(covariance), atol=1e-12)
        np.testing.assert_allclose(axes * deviations**2 @ axes.T, covariance, atol=1e-12)


@pytest.mark.parametrize("neighbour_count", [1, 12])
def test_nearest_neighbours_match_kd_tree(neighbour_count):
    query, support = np.random.default_rng(0).random((2, 500, 3), np.float32)
    expected = KDTree(support).query(query, range(1, neighbour_count + 1))[1]
    np.testing.assert_array_equal(find_nearest_neighbours(query, support, neighbour_count), expected)
