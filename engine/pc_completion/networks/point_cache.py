"""A point cloud that memoises its farthest point sampling and neighbour searches, for reuse across layers."""

import torch
from torch import Tensor

from pc_completion_plugins.farthest_point_sampling import farthest_point_sampling
from pc_completion_plugins.nearest_neighbours import nearest_neighbours


class _CacheKey:
    """Identifies a `PointCache` without referring to it."""


class PointCache:
    """A batch of clouds, valid for one forward pass.

    A smaller farthest point sample is a prefix of a larger one, so one sampling serves every resolution.

    Args:
        xyz: (B, N, 3) coordinates.
        sample_count: the largest sample that will be requested, or None if `xyz` is in sampling order.
        skip_origin: exclude points near the origin from the sampling.
    """

    def __init__(self, xyz: Tensor, sample_count: int | None = None, skip_origin: bool = False) -> None:
        self.xyz = xyz
        self.point_count = int(xyz.shape[1])  # TorchScript tracing would yield a tensor.
        self._sample_count = sample_count
        self._skip_origin = skip_origin
        self._downsampled: dict[int, PointCache] = {}
        # Indices into the flattened batch, so that gathering each further tensor is one kernel launch.
        self._sample_rows: Tensor | None = None
        self._flat_sample_rows: dict[int, Tensor] = {}
        # Using `self` as the key would create a reference cycle, which keeps tensors alive after the pass.
        self._key = _CacheKey()
        self._neighbours: dict[tuple[_CacheKey, int], Tensor] = {}

    def gather_samples(self, values: Tensor, sample_count: int) -> Tensor:
        """Return the rows of `values` (B, N, C) at the first `sample_count` samples, in sampling order."""
        if self._sample_count is None:
            return values[:, :sample_count].contiguous()
        if self._sample_rows is None:
            indices = farthest_point_sampling(self.xyz, self._sample_count, self._skip_origin)
            batch_indices = torch.arange(self.xyz.shape[0], device=indices.device)[:, None]
            self._sample_rows = indices + batch_indices * self.point_count
        if sample_count not in self._flat_sample_rows:
            self._flat_sample_rows[sample_count] = self._sample_rows[:, :sample_count].flatten()
        rows = values.flatten(0, 1).index_select(0, self._flat_sample_rows[sample_count])
        return rows.unflatten(0, (-1, sample_count))

    def downsample_values(self, values: Tensor, point_count: int) -> Tensor:
        """Return the rows of `values` (B, N, C) that correspond to `downsample(point_count)`."""
        return values if point_count == self.point_count else self.gather_samples(values, point_count)

    def downsample(self, point_count: int) -> "PointCache":
        """Return the cloud of the first `point_count` samples, or this cloud if it has that many points."""
        if point_count == self.point_count:
            return self
        if point_count not in self._downsampled:
            self._downsampled[point_count] = PointCache(self.gather_samples(self.xyz, point_count))
        return self._downsampled[point_count]

    def find_neighbours(self, support: "PointCache", neighbour_count: int) -> Tensor:
        """Return (B, N, neighbour_count) indices of each point's nearest neighbours in `support`."""
        key = support._key, neighbour_count
        if key not in self._neighbours:
            self._neighbours[key] = nearest_neighbours(self.xyz, support.xyz, neighbour_count)
        return self._neighbours[key]
