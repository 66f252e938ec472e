"""Estimation of the view direction and up. One view may be ambiguous, so medians are over twelve."""

from functools import cache

import numpy as np
import pytest

from pc_completion.preprocessing.direction_estimation import estimate_view_and_up
from pc_completion.preprocessing.normalisation import normalise_to_pca_frame
from pc_completion.preprocessing.orientation import compute_patches
from tests.engine.scans import UP, simulate_scan

VIEW_DIRECTIONS = [(1, 0.6, 0.7), (-0.4, 1, 0.5), (0.8, -1, 0.9)]


@cache
def simulate_views(kind):
    scans = (simulate_scan(kind, VIEW_DIRECTIONS[seed % 3], seed=seed) for seed in range(100, 112))
    return [normalise_to_pca_frame(scan.partial, scan.sensor, UP, 768)[1:] for scan in scans]


def compute_median_errors(kind, *, has_view=False, has_up=False):
    cosines = []
    for samples, view, up in simulate_views(kind):
        estimates = estimate_view_and_up(
            compute_patches(samples), view if has_view else None, up if has_up else None
        )
        np.testing.assert_allclose(np.linalg.norm(estimates, axis=1), 1, atol=1e-5)
        cosines.append(np.sum(np.array(estimates) * (view, up), axis=1))
    return np.median(np.degrees(np.arccos(np.clip(cosines, -1, 1))), axis=0)


@pytest.mark.parametrize("kind", ["bottle", "bowl", "mug", "table", "chair", "sofa"])
def test_up_estimate_for_upright_objects(kind):
    view, up = compute_median_errors(kind, has_view=True)
    assert view < 0.1 and up < 12


@pytest.mark.parametrize("has_up", [False, True])
@pytest.mark.parametrize("kind", ["box", "can", "mug", "chair", "sofa"])
def test_view_direction_estimate(kind, has_up):
    view, up = compute_median_errors(kind, has_up=has_up)
    assert view < 30
    assert up < 0.1 or not has_up
