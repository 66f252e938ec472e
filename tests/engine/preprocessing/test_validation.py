import numpy as np
import pytest

from pc_completion.preprocessing.validation import compute_valid_mask


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([[1, 2, 3], [np.nan, 0, 1], [0, -np.inf, 1], [1, 1, 3.4e38]], [True, False, False, False]),
        ([[0, 0, 0], [0, 0, 1], [0, 1, 0], [1, 0, 0]], [True, True, True, True]),
        ([[0, 0, 0], [0, 0, 1], [0, -0.0, 0]], [False, True, False]),
        (np.empty((0, 3)), []),
    ],
)
def test_compute_valid_mask(points, expected, dtype):
    assert compute_valid_mask(np.array(points, dtype)).tolist() == expected
