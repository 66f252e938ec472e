import numpy as np
import pytest
from scipy.spatial.distance import cdist

from pc_completion.geometry import free_space


@pytest.mark.parametrize("ray_count", [20, 3000])
def test_free_space_mask_matches_brute_force(ray_count):
    rng, sensor = np.random.default_rng(0), np.array([0.0, 0.0, -100.0])
    observed, points = (rng.uniform(-1, 1, (size, 3)).astype(np.float32) for size in (ray_count, 5000))
    (observed_ranges, rays), (ranges, bearings) = (
        (np.linalg.norm(cloud - sensor, axis=1), cloud[:, :2] / (cloud[:, 2:] + 100))
        for cloud in (observed, points)
    )
    angles, passes = cdist(bearings, rays), ranges[:, None] + 0.1 < observed_ranges
    to_passing, to_stopping = (angles.min(axis=1, where=mask, initial=np.inf) for mask in (passes, ~passes))
    is_on_ray = to_passing < free_space.RAY_RADIUS * np.sqrt(np.ptp(rays, axis=0).prod() / ray_count)
    expected = is_on_ray & (to_passing < free_space.PASSING_RAY_ALLOWANCE * to_stopping)
    assert 1000 < expected.sum() < 4000
    assert (
        np.count_nonzero(free_space.compute_free_space_mask(points, observed, tuple(sensor), 0.1) != expected)
        <= 2
    )
