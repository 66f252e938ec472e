"""The occupancy field in plain PyTorch."""

from torch import Tensor

from pc_completion_plugins.indexing import gather_rows
from pc_completion_plugins.nearest_neighbours import nearest_neighbours

HALF_SPACE_COUNT = 16
NEIGHBOUR_COUNT = 8
# Offsets from a seed are multiplied by this, which brings them to about unit size.
OFFSET_SCALE = 8.0
DISTANCE_WEIGHT = 2.0
# Per seed: its position; a, b, c and d of the half-spaces; their logit weights, then their blending weights.
FIELD_WIDTH = 3 + 6 * HALF_SPACE_COUNT


def compute_occupancy_logits(queries: Tensor, field: Tensor) -> Tensor:
    """Evaluate an occupancy field.

    Args:
        queries: (B, Q, 3) positions in the model frame.
        field: (B, S, FIELD_WIDTH), the network's `occupancy` output.

    Returns:
        (B, Q) logits of the probability that each query is inside the object.
    """
    seeds, half_spaces, readout = field.split([3, 4 * HALF_SPACE_COUNT, 2 * HALF_SPACE_COUNT], dim=-1)
    seeds = seeds.contiguous()
    neighbours = nearest_neighbours(queries, seeds, min(NEIGHBOUR_COUNT, seeds.shape[1]))
    offsets = OFFSET_SCALE * (queries[:, :, None] - gather_rows(seeds, neighbours))
    a, b, c, d = gather_rows(half_spaces.contiguous(), neighbours).chunk(4, dim=-1)
    x, y, z = offsets.split(1, dim=-1)
    hidden = (a * x + b * y + c * z + d).relu()
    # Every seed has the same readout.
    logit_weights, blending_weights = readout[:, :1, None].chunk(2, dim=-1)
    distances = (offsets.square().sum(dim=-1) + 1e-6).sqrt()
    weights = ((hidden * blending_weights).sum(dim=-1) - DISTANCE_WEIGHT * distances).softmax(dim=-1)
    return (weights * (hidden * logit_weights).sum(dim=-1)).sum(dim=-1)
