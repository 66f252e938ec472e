import numpy as np
import pytest

from pc_completion.geometry.proximity import compute_proximity_mask


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 0), (np.float64, 5e6)])
@pytest.mark.parametrize("include_adjacent", [False, True])
def test_proximity_mask_matches_voxel_distances(dtype, offset, include_adjacent):
    rng = np.random.default_rng(0)
    points, others = ((rng.normal(size=(1000, 3)) * scale + offset).astype(dtype) for scale in (1.5, 1))
    points[0] = 1e11
    low, voxel_size = others.min(axis=0), 0.03 * np.linalg.norm(np.ptp(others, axis=0))
    voxels, occupied = (np.floor((cloud - low) / voxel_size + 0.5) for cloud in (points, others))
    expected = np.abs(voxels[:, None] - occupied).max(axis=2).min(axis=1) <= include_adjacent
    assert 100 < expected.sum() < 900
    actual = compute_proximity_mask(points, others, 0.03, include_adjacent=include_adjacent)
    np.testing.assert_array_equal(actual, expected)
