import numpy as np
import pytest

from pc_completion.geometry.range_image import compute_clearances, create_range_image
from pc_completion.geometry.transform import SimilarityTransform

IDENTITY = SimilarityTransform(np.zeros(3), np.eye(3), 1.0)


def project_returns(returns, sensor):
    return create_range_image((returns - sensor).astype(np.float32), tuple(sensor), tuple(sensor))


def create_wall(half_width=0.5, pixel_count=200):
    x, y = np.meshgrid(*[np.linspace(-half_width, half_width, pixel_count)] * 2)
    return np.stack([x, y, np.full_like(x, 2)], axis=-1).reshape(-1, 3)


def test_clearance_is_range_difference_in_any_local_frame():
    sensor = np.array([5e5, 5.4e6, 300])
    image = project_returns(create_wall() + sensor, sensor)
    targets = np.random.default_rng(0).uniform((-0.45, -0.45, 2), (0.45, 0.45, 2), (2000, 3))
    origin, axes = sensor + np.array([0, 0, 1]), 0.2 * np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, 1]])
    for fraction in (0.5, 1.2):
        local = (fraction * targets + sensor - origin) @ np.linalg.inv(axes).T
        expected = (1 - fraction) * np.linalg.norm(targets, axis=1)
        clearances = compute_clearances(image, SimilarityTransform(origin, axes / 0.2, 0.2), local)
        np.testing.assert_allclose(0.2 * clearances, expected, atol=0.005)


def test_missing_returns_are_not_free_space():
    wall = create_wall()
    image = project_returns(wall[np.hypot(wall[:, 0], wall[:, 1]) > 0.1], np.zeros(3))
    points = np.array([[0, 0, 1], [0.04, 0, 1], [0.3, 0, 1], [0, 0, -1], [np.nan, 0, 1]])
    assert (compute_clearances(image, IDENTITY, points) == -np.inf).all()


def test_resolution_follows_ray_density_of_separate_patches():
    patches = [create_wall(0.05, 50) + np.array([offset, offset, 0]) for offset in (-0.6, 0.6)]
    image = project_returns(np.vstack(patches), np.zeros(3))
    points = np.array([[0.6, 0.6, 2], [0.66, 0.6, 2]]) / 2
    assert (compute_clearances(image, IDENTITY, points) > 0).tolist() == [True, False]


def test_full_sweep_is_covered():
    azimuth, elevation = np.meshgrid(np.linspace(0, 2 * np.pi, 1000), np.linspace(-0.3, 0.3, 100))
    sweep = 10 * np.stack([np.cos(azimuth), np.sin(azimuth), elevation], axis=-1).reshape(-1, 3)
    image = project_returns(sweep, np.zeros(3))
    assert np.mean(compute_clearances(image, IDENTITY, sweep / 2) > 4.5) > 0.99


@pytest.mark.parametrize("returns", [np.zeros((1, 3)), np.ones((5, 3)), np.eye(3)[:2]])
def test_degenerate_returns_give_small_image(returns):
    image = project_returns(returns, np.zeros(3))
    assert image.ranges.size <= 1027**2
    assert not (compute_clearances(image, IDENTITY, np.array([[-1.0, -2, 0.5]])) > 0).any()
