"""Three-neighbour interpolation on the CPU: vectorised over channels, parallel over queries."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from pc_completion_plugins import jit
from pc_completion_plugins.interpolation.reference import EPSILON


@jit.compile_inline
def _compute_weight(a: np.ndarray, b: np.ndarray) -> np.float32:
    x, y, z = a[0] - b[0], a[1] - b[1], a[2] - b[2]
    return np.float32(1) / ((x * x + y * y) + z * z + np.float32(EPSILON))


@jit.compile_parallel
def _interpolate_batch(
    query: np.ndarray, support: np.ndarray, features: np.ndarray, neighbours: np.ndarray, result: np.ndarray
) -> None:
    for task in prange(query.shape[0] * query.shape[1]):
        cloud, row = divmod(np.int64(task), query.shape[1])
        a, b, c = neighbours[cloud, row, 0], neighbours[cloud, row, 1], neighbours[cloud, row, 2]
        weight_a = _compute_weight(query[cloud, row], support[cloud, a])
        weight_b = _compute_weight(query[cloud, row], support[cloud, b])
        weight_c = _compute_weight(query[cloud, row], support[cloud, c])
        total = weight_a + weight_b + weight_c
        weight_a, weight_b, weight_c = weight_a / total, weight_b / total, weight_c / total
        for channel in range(features.shape[2]):
            result[cloud, row, channel] = (
                weight_a * features[cloud, a, channel]
                + weight_b * features[cloud, b, channel]
                + weight_c * features[cloud, c, channel]
            )


def interpolate(query: Tensor, support: Tensor, features: Tensor, neighbours: Tensor) -> Tensor:
    result = torch.empty((*query.shape[:2], features.shape[2]), dtype=torch.float32)
    _interpolate_batch(
        query.numpy(), support.numpy(), features.float().numpy(), neighbours.numpy(), result.numpy()
    )
    return result.to(features.dtype)
