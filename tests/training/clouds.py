"""Random clouds and brute-force distances, for the tests of metrics and losses."""

import torch


def create_cloud(*shape, seed, size=1.0):
    return size * torch.rand(*shape, 3, generator=torch.Generator().manual_seed(seed))


def compute_nearest_distances(a, b):
    distances = torch.cdist(a.double(), b.double(), compute_mode="donot_use_mm_for_euclid_dist")
    return distances.amin(dim=-1), distances.amin(dim=-2)
