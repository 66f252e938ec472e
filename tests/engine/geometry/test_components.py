import numpy as np
import pytest
from scipy import ndimage

from pc_completion.geometry.components import label_components
from pc_completion.geometry.grids import fill_border


@pytest.mark.parametrize("density", [0, 0.08, 0.3, 0.7, 1])
@pytest.mark.parametrize("border", [False, True])
@pytest.mark.parametrize("connect_diagonals", [False, True])
def test_labels_match_scipy(density, border, connect_diagonals):
    mask = np.random.default_rng(0).random((11, 12, 13)) < density
    fill_border(mask, border)
    expected_labels, expected_count = ndimage.label(mask, np.ones((3, 3, 3)) if connect_diagonals else None)
    labels, label_count = label_components(mask, connect_diagonals)
    assert label_count == expected_count
    np.testing.assert_array_equal(labels, expected_labels)
