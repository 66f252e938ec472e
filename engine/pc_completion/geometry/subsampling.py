"""Deterministic subsampling that does not alias with the rows of an organised cloud."""

import numpy as np


def subsample_rows(rows: np.ndarray, max_count: int) -> np.ndarray:
    """Return one of `rows` from each of `max_count` equal intervals, or all if there are fewer."""
    # Numba is slow to import, and the commands' help and the node's parameters do not need it.
    from pc_completion.geometry.arrays import compute_subsample_indices

    return (
        rows if len(rows) <= max_count else rows.take(compute_subsample_indices(len(rows), max_count), axis=0)
    )
