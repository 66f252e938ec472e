import numpy as np
import pytest
import trimesh

from pc_completion_training.simulation import coarse
from pc_completion_training.simulation.render import deproject_depth, render_depth

FOCAL, RANGE, WALL, RADIUS, BLUR = 400, 4.0, 6.0, 0.3, 0.03


def apply_errors(depth, mask, seed):
    depth, mask, has_return = coarse.apply_coarse_errors(
        depth, mask, FOCAL, BLUR, np.random.default_rng(seed)
    )
    return depth, mask & has_return


@pytest.fixture(scope="module")
def sphere_image():
    sphere = trimesh.creation.icosphere(4, RADIUS)
    depth = render_depth(sphere.vertices + np.array([0, 0, RANGE]), sphere.faces, FOCAL, (90, 90))
    return np.minimum(depth, WALL), np.isfinite(depth)


@pytest.fixture(scope="module")
def coarsened(sphere_image):
    return [apply_errors(*sphere_image, seed) for seed in range(40)]


def test_mask_is_eroded_with_little_bleed(sphere_image, coarsened):
    _, silhouette = sphere_image
    retained = np.array([(mask & silhouette).sum() / silhouette.sum() for _, mask in coarsened])
    bleed = np.array([(mask & ~silhouette).sum() / mask.sum() for _, mask in coarsened])
    assert retained.min() > 0.6 and np.median(retained) < 0.95
    assert 0 < bleed.max() < 0.1


def test_depth_error_scales_with_blur(sphere_image, coarsened):
    _, silhouette = sphere_image
    errors = [
        np.abs(
            np.linalg.norm(deproject_depth(depth, FOCAL, silhouette) - (0, 0, RANGE), axis=1) - RADIUS
        ).max()
        for depth, _ in coarsened
    ]
    assert np.median(errors) > 0.1 * BLUR and max(errors) < 2.5 * BLUR


def test_smoothing_rounds_ridge():
    ridge = np.tile(RANGE + np.abs(np.arange(-40, 41)) * RANGE / FOCAL, (80, 1))
    results = [apply_errors(ridge, ridge > 0, seed) for seed in range(40)]
    change = np.mean([depth - ridge for depth, _ in results], axis=(0, 1))
    assert change[40] > 0.25 * BLUR and np.abs(change[[20, 60]]).max() < 0.1 * BLUR


def test_arguments_are_not_modified(sphere_image):
    depth, mask = (image.copy() for image in sphere_image)
    for seed in range(8):
        apply_errors(depth, mask, seed)
    np.testing.assert_equal((depth, mask), sphere_image)
