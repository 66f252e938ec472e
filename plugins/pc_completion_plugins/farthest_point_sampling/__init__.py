"""Farthest point sampling."""

import torch
from torch import Tensor

from pc_completion_plugins.farthest_point_sampling import cpu, cuda, reference
from pc_completion_plugins.registry import register

# The CPU implementation stores indices as float32.
MAX_POINT_COUNT = 2**24


def _allocate_output(points: Tensor, sample_count: int, skip_origin: bool) -> Tensor:
    return points.new_empty((points.shape[0], sample_count), dtype=torch.int32)


_run = register(
    "farthest_point_sampling(Tensor points, int count, bool skip_origin) -> Tensor",
    reference=reference.farthest_point_sampling,
    cpu=cpu.farthest_point_sampling,
    cuda=cuda.LAUNCHER,
    allocate_output=_allocate_output,
)


def farthest_point_sampling(points: Tensor, sample_count: int, skip_origin: bool = False) -> Tensor:
    """Downsample clouds by repeatedly selecting the point farthest from all earlier samples.

    The first sample is index 0, and ties resolve to the lowest index.

    Args:
        points: (B, N, 3).
        sample_count: Samples per cloud. Indices repeat if it exceeds the number of distinct points.
        skip_origin: After the first sample, ignore points with a squared norm of at most 1e-3. The papers'
            weights rely on this to ignore zero padding.

    Returns:
        (B, sample_count) int32 indices into `points`.
    """
    if sample_count < 1 or not 1 <= points.shape[1] <= MAX_POINT_COUNT:
        raise ValueError(
            f"expected sample_count >= 1 and 1 to {MAX_POINT_COUNT} points per cloud, "
            f"got sample_count={sample_count} and points of shape {tuple(points.shape)}"
        )
    return _run(points.detach(), sample_count, skip_origin)
