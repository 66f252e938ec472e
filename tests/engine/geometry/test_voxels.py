import numpy as np

from pc_completion.geometry.voxels import select_first_per_voxel, voxelise


def test_voxelise_matches_numpy():
    points = np.random.default_rng(0).normal(size=(5000, 3)).astype(np.float32)
    _, first, inverse = np.unique(np.rint(points / 0.5), axis=0, return_index=True, return_inverse=True)
    voxels = voxelise(points, 0.5)
    np.testing.assert_array_equal(select_first_per_voxel(points, 0.5), np.sort(first))
    np.testing.assert_array_equal(
        voxels.counts[voxels.of_point], np.bincount(inverse.ravel())[inverse.ravel()]
    )
    np.testing.assert_allclose(voxels.counts @ voxels.means, points.sum(axis=0), atol=1e-3)


def test_dense_and_hashed_voxels_agree():
    points = np.random.default_rng(0).normal(size=(3000, 3)).astype(np.float32)
    dense, hashed = voxelise(points, 0.3), voxelise(np.vstack([points, np.float32([1e4, 1e4, 1e4])]), 0.3)
    for dense_values, hashed_values in zip(dense, hashed, strict=True):
        np.testing.assert_array_equal(dense_values, hashed_values[:-1])
