"""Tests of the papers' metrics against independent computations."""

from itertools import permutations

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

from pc_completion_training.metrics import papers
from tests.training.clouds import compute_nearest_distances, create_cloud


def test_chamfer_and_f_score():
    output, ground_truth = create_cloud(2, 301, seed=0, size=0.1), create_cloud(2, 200, seed=1, size=0.1)
    actual = papers.compute_chamfer_metrics(output, ground_truth)
    for index in range(2):
        distances = cdist(output[index], ground_truth[index])
        a, b = distances.min(axis=1), distances.min(axis=0)
        precision, recall = np.mean(a < 0.01), np.mean(b < 0.01)
        assert 0 < precision < recall < 1
        assert actual["chamfer_l1"][index] == pytest.approx((a.mean() + b.mean()) / 2)
        assert actual["chamfer_l2"][index] == pytest.approx((a**2).mean() + (b**2).mean())
        assert actual["f_score"][index] == pytest.approx(2 / (1 / precision + 1 / recall))


def test_distant_clouds_have_zero_f_score():
    assert (
        papers.compute_chamfer_metrics(create_cloud(1, 9, seed=0), create_cloud(1, 9, seed=0) + 5)["f_score"]
        == 0
    )


def test_earth_mover_distance_matches_brute_force():
    a, b = create_cloud(7, seed=0).numpy(), create_cloud(7, seed=1).numpy()
    expected = np.linalg.norm(a - b[list(permutations(range(7)))], axis=-1).mean(axis=1).min()
    assert papers.compute_earth_mover_distance(a, b) == pytest.approx(expected)


def test_earth_mover_distance_matches_linear_program():
    a, b = create_cloud(60, seed=2).numpy(), create_cloud(60, seed=3).numpy()
    sums = np.vstack([np.kron(np.eye(60), np.ones(60)), np.kron(np.ones(60), np.eye(60))])
    transport = linprog(cdist(a, b).ravel(), A_eq=sums, b_eq=np.full(120, 1 / 60))
    assert papers.compute_earth_mover_distance(a, b) == pytest.approx(transport.fun)


def test_earth_mover_distance_downsamples_larger_cloud():
    points = create_cloud(50, seed=4).numpy()
    assert papers.compute_earth_mover_distance(points.repeat(3, axis=0), points) == 0


def test_minimal_matching_distance_matches_brute_force(monkeypatch):
    monkeypatch.setattr(papers, "MAX_POINTS_PER_CHUNK", 3 * 40)
    output, cars = create_cloud(1, 30, seed=5), create_cloud(20, 40, seed=6)
    a, b = compute_nearest_distances(output, cars)
    expected = (a.square().mean(dim=1) + b.square().mean(dim=1)).min()
    assert papers.compute_minimal_matching_distance(output, cars) == pytest.approx(float(expected))
