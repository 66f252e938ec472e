"""The occupancy head's loss."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, grid_sample

from pc_completion_plugins.occupancy.reference import compute_occupancy_logits

QUERY_COUNT = 768
# In model-frame units, in which the observed points have a diagonal of 2.
QUERY_DEVIATIONS = (0.03, 0.08, 0.2, 0.45)
LOSS_WEIGHT = 1.5


def compute_occupancy_labels(queries: Tensor, distances: Tensor, to_grid: Tensor) -> Tensor:
    """Look up whether points are inside the true shape.

    Args:
        queries: (B, Q, 3) positions in the model frame.
        distances: (B, G, G, G) signed distances, indexed by x, y and z.
        to_grid: (B, 4, 3) affine map of row vectors from the model frame to the grid, which spans -1 to 1.

    Returns:
        (B, Q) bool.
    """
    coordinates = (queries[..., None] * to_grid[:, None, :3]).sum(dim=2) + to_grid[:, 3:]
    grid = coordinates.flip(-1)[:, None, None]
    return (
        grid_sample(distances[:, None].float(), grid, padding_mode="border", align_corners=True).flatten(1)
        < 0
    )


def compute_occupancy_loss(field: Tensor, completed: Tensor, distances: Tensor, to_grid: Tensor) -> Tensor:
    """Compute the cross-entropy of random queries around the predicted surface.

    Queries around the true surface would bias the head, since their density would reveal the label.

    Args:
        field: (B, S, FIELD_WIDTH) the network's `occupancy` output.
        completed: (B, M, 3 or 4) its `completed` output.
        distances: As for `compute_occupancy_labels`.
        to_grid: As for `compute_occupancy_labels`.

    Returns:
        The weighted scalar loss.
    """
    indices = torch.randint(completed.shape[1], (QUERY_COUNT,), device=completed.device)
    centres = completed.detach()[:, indices, :3]
    parts = torch.randn_like(centres).chunk(len(QUERY_DEVIATIONS), dim=1)
    queries = centres + torch.cat([part * QUERY_DEVIATIONS[index] for index, part in enumerate(parts)], dim=1)
    labels = compute_occupancy_labels(queries, distances, to_grid)
    return LOSS_WEIGHT * binary_cross_entropy_with_logits(
        compute_occupancy_logits(queries, field), labels.float()
    )
