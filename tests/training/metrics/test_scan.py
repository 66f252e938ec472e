"""Tests of the scan score and of calibration, against values computed independently."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from pc_completion_training.metrics.calibration import compute_calibration
from pc_completion_training.metrics.scan import compute_hit_mask, compute_scan_score

# Unit spacing, with a diagonal of 30.
GRID = np.indices((21, 21, 11)).reshape(3, -1).T * 1.0


def test_scan_score_matches_distance_matrix_and_ignores_density():
    rng = np.random.default_rng(0)
    ground_truth = np.indices((20, 20, 2)).reshape(3, -1).T * 1.0
    points = ground_truth[:500] + rng.uniform(-0.2, 0.2, (500, 3)) + (0, 0, 0.4)
    distances = cdist(points, ground_truth) / np.linalg.norm((19, 19, 1))
    precision, recall = (np.mean(distances.min(axis=axis) < 0.02) for axis in (1, 0))
    chamfer = 50 * (distances.min(axis=0).mean() + distances.min(axis=1).mean())
    with_duplicates = np.vstack([points, points[:5].repeat(1000, axis=0)])
    assert compute_scan_score(with_duplicates, ground_truth) == pytest.approx(
        (chamfer, 2 * precision * recall / (precision + recall))
    )


def test_scan_score_of_known_offset():
    assert compute_scan_score(GRID + np.array([0.3, 0, 0]), GRID) == pytest.approx((1.0, 1.0))


def test_scan_score_accepts_distant_outlier():
    assert compute_scan_score(np.vstack([GRID, [1e9, 1e9, 1e9]]), GRID).f_score == pytest.approx(1, abs=1e-3)


def test_hit_radius_is_two_percent_of_diagonal():
    assert compute_hit_mask(np.array([[-0.59, 0, 0], [-0.61, 0, 0]]), GRID).tolist() == [True, False]


def test_calibration_bins_by_count_or_by_range():
    probabilities = np.array([1.0, 0.0, 0.1, 0.0, 0.1, 0.0, 0.5, 0.0, 0.5, 0.9])
    outcomes = np.array([1, 0, 0, 0, 1, 0, 1, 0, 0, 1], bool)
    by_count = compute_calibration(probabilities, outcomes)
    assert by_count["predicted"] == pytest.approx([0, 0, 0.1, 0.5, 0.95])
    assert by_count["actual"] == [0, 0, 0.5, 0.5, 1]
    assert (by_count["mean_gap"], by_count["max_gap"]) == pytest.approx((0.09, 0.4))
    by_range = compute_calibration(probabilities, outcomes, "uniform")
    assert by_range["counts"] == [6, 2, 2]
    assert by_range["actual"] == pytest.approx([1 / 6, 0.5, 1])
