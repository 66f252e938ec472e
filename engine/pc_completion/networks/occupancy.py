"""The occupancy head, which predicts the field of the occupancy operator."""

import torch
from torch import Tensor, nn

from pc_completion_plugins.occupancy.reference import HALF_SPACE_COUNT

OCCUPANCY = "occupancy"


class OccupancyHead(nn.Module):
    """Maps seed features of size `width` to an occupancy field that can be evaluated without the network."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.planes = nn.Linear(width, 4 * HALF_SPACE_COUNT)
        self.readout = nn.Parameter(torch.randn(2, HALF_SPACE_COUNT) / HALF_SPACE_COUNT**0.5)

    def forward(self, seeds: Tensor, features: Tensor) -> Tensor:
        """Return the field (B, S, FIELD_WIDTH) of `seeds` (B, S, 3) with `features` (B, S, width)."""
        readout = self.readout.flatten().to(seeds.dtype).expand(*seeds.shape[:2], -1)
        return torch.cat([seeds, self.planes(features).to(seeds.dtype), readout], dim=-1)
