"""The measure of a segmenter's accuracy."""

import numpy as np


def compute_best_ious(labels: np.ndarray, true_labels: np.ndarray) -> np.ndarray:
    """Match every true object to the predicted label with the highest point IoU.

    Args:
        labels: (n,) predicted non-negative integers, 0 for background.
        true_labels: (n,) ground truth, in the same form.

    Returns:
        One IoU per true label that occurs, in ascending order of label.
    """
    counts = np.zeros((int(true_labels.max()) + 1, int(labels.max()) + 1))
    np.add.at(counts, (true_labels, labels), 1)
    true_sizes = counts.sum(axis=1, keepdims=True)
    ious = counts / (true_sizes + counts.sum(axis=0) - counts).clip(1)
    return ious[1:, 1:].max(axis=1, initial=0)[true_sizes[1:, 0] > 0]
