"""Calibration of predicted probabilities, in five bins."""

from typing import Any, Literal

import numpy as np

BIN_COUNT = 5


def compute_calibration(
    probabilities: np.ndarray, outcomes: np.ndarray, binning: Literal["quantile", "uniform"] = "quantile"
) -> dict[str, Any]:
    """Compare predicted probabilities with the frequency of the event.

    Args:
        probabilities: (N,) predictions in [0, 1], N > 0.
        outcomes: (N,) bool, whether the event occurred.
        binning: "quantile" for bins of equal count, or "uniform" for bins of equal width.

    Returns:
        The lists `predicted`, `actual` and `counts`, with an entry per non-empty bin in ascending order, and
        `mean_gap` and `max_gap`, the mean and maximum of |predicted - actual| over those bins.
    """
    if binning == "quantile":
        bins = np.array_split(np.argsort(probabilities, kind="stable"), BIN_COUNT)
    else:
        bin_indices = np.minimum((probabilities * BIN_COUNT).astype(int), BIN_COUNT - 1)
        bins = [np.flatnonzero(bin_indices == index) for index in range(BIN_COUNT)]
    bins = [indices for indices in bins if len(indices)]
    predicted, actual = (
        np.array([values[indices].mean(dtype=np.float64) for indices in bins])
        for values in (probabilities, outcomes)
    )
    gaps = np.abs(predicted - actual)
    return {
        "predicted": predicted.tolist(),
        "actual": actual.tolist(),
        "counts": [len(indices) for indices in bins],
        "mean_gap": float(gaps.mean()),
        "max_gap": float(gaps.max()),
    }
