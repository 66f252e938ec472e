"""The pruned nearest-neighbour search matches the reference, including ties."""

import numpy as np
import pytest
import torch

from pc_completion_plugins.nearest_neighbours import cpu_pruned, reference

DISTRIBUTIONS = {
    "spread": lambda points: points,
    "tied": lambda points: np.round(3 * points),
    "flat": lambda points: points * np.float32([1, 1, 0]),
    "identical": np.ones_like,
    "with far points": lambda points: np.where(points > 3, 1e9, points).astype(np.float32),
}


def search_pruned(query, support):
    nearest = np.zeros((*query.shape[:2], 1), np.int32)
    cpu_pruned.search_batch(query, support, nearest)
    return nearest


@pytest.mark.parametrize("kind", DISTRIBUTIONS)
@pytest.mark.parametrize(("query_count", "support_count"), [(1, 1), (33, 65), (517, 2051)])
def test_pruned_search_matches_reference(kind, query_count, support_count):
    random = np.random.default_rng(0)
    query, support = (
        DISTRIBUTIONS[kind](random.standard_normal((2, n, 3), np.float32))
        for n in (query_count, support_count)
    )
    query[1] += 4
    expected = reference.nearest_neighbours(torch.from_numpy(query), torch.from_numpy(support), 1)
    np.testing.assert_array_equal(search_pruned(query, support), expected)


@pytest.mark.parametrize("non_finite_value", [np.nan, np.inf, -np.inf])
def test_pruned_search_of_non_finite_points_yields_valid_indices(non_finite_value):
    clouds = np.random.default_rng(0).standard_normal((2, 3, 300, 3), np.float32)
    clouds[0, 0, ::7], clouds[1, 1, ::5], clouds[:, 2] = non_finite_value, non_finite_value, non_finite_value
    assert np.isin(search_pruned(*clouds), range(300)).all()
