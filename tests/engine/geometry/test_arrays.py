import numpy as np
import pytest

from pc_completion.geometry import arrays


@pytest.mark.parametrize("distinct_count", [1, 3, 1000])
def test_ranked_value_matches_sort(distinct_count):
    values = np.random.default_rng(0).integers(distinct_count, size=101).astype(np.float64)
    assert [arrays.find_ranked_value(values, rank) for rank in range(101)] == sorted(values)


@pytest.mark.parametrize(("size", "fraction"), [(0, 1), (1, 0), (1, 1), (70, 0), (70, 0.5), (70, 1)])
def test_selection_matches_numpy(size, fraction):
    rng = np.random.default_rng(0)
    rows, mask = rng.random((size, 3)), rng.random(size) < fraction
    assert arrays.count_true(mask) == mask.sum()
    np.testing.assert_array_equal(arrays.find_indices(mask), np.flatnonzero(mask))
    np.testing.assert_array_equal(arrays.select_rows(rows, mask), rows[mask])
    np.testing.assert_array_equal(arrays.concatenate_rows(rows, rows[mask]), np.vstack([rows, rows[mask]]))


def test_tanh_matches_numpy():
    values = np.array([*np.linspace(-30, 30, 1001), -1e30, 1e30], np.float32)
    np.testing.assert_allclose(arrays.compute_tanh(values, 0.5), np.tanh(values / 2), atol=3e-7)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38])
def test_finite_check_covers_last_element(value):
    assert arrays.is_finite(np.array([*range(100), value], np.float32)) == np.isfinite(value)
