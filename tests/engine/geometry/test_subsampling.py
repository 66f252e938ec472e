import numpy as np
import pytest

from pc_completion.geometry.subsampling import subsample_rows


@pytest.mark.parametrize("row_count", [0, 999, 1000, 1001, 1500, 5_000_000])
def test_samples_are_distinct_and_ordered(row_count):
    samples = subsample_rows(np.arange(row_count), 1000)
    assert len(samples) == min(row_count, 1000)
    assert (np.diff(samples) > 0).all()


def test_samples_cover_every_column_of_an_image():
    columns = subsample_rows(np.tile(np.arange(64), 1000), 1000)
    assert np.bincount(columns, minlength=64).min() >= 10
