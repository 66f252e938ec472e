"""Vector attention in plain PyTorch."""

from collections.abc import Callable

from torch import Tensor
from torch.nn.functional import linear

from pc_completion_plugins.indexing import gather_rows

Mlp = Callable[[Tensor], Tensor]


def compute_edge_weights_and_values(
    query_xyz: Tensor,
    support_xyz: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    neighbours: Tensor,
    position_mlp: Mlp,
    weight_mlp: Mlp,
    softmax: bool,
) -> tuple[Tensor, Tensor]:
    """Compute the attention weights and values of every (query, neighbour) edge.

    The arguments are those of `vector_attention`, with the two MLPs as callables.

    Returns:
        Weights (B, Q, K, G, C) and values (B, Q, K, 1, C), where G is the number of output groups.
    """
    offsets = query_xyz[:, :, None] - gather_rows(support_xyz, neighbours)
    position = position_mlp(offsets.to(q.dtype))
    weights = weight_mlp(q[:, :, None] - gather_rows(k, neighbours) + position).unflatten(
        -1, (-1, q.shape[-1])
    )
    values = gather_rows(v, neighbours) + position
    return weights.softmax(dim=2) if softmax else weights, values[:, :, :, None]


def compute_weighted_sum(weights: Tensor, values: Tensor) -> Tensor:
    """Reduce `weights` (B, Q, K, G, C) and `values` (B, Q, K, 1, C) to (B, Q, G * C)."""
    return (weights * values).sum(dim=2).flatten(2)


def vector_attention(
    query_xyz: Tensor,
    support_xyz: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    neighbours: Tensor,
    position_w1: Tensor,
    position_b1: Tensor,
    position_w2: Tensor,
    position_b2: Tensor,
    weight_w1: Tensor,
    weight_b1: Tensor,
    weight_w2: Tensor,
    weight_b2: Tensor,
    softmax: bool,
) -> Tensor:
    def apply_position_mlp(offsets: Tensor) -> Tensor:
        return linear(linear(offsets, position_w1, position_b1).relu(), position_w2, position_b2)

    def apply_weight_mlp(relations: Tensor) -> Tensor:
        return linear(linear(relations, weight_w1, weight_b1).relu(), weight_w2, weight_b2)

    return compute_weighted_sum(
        *compute_edge_weights_and_values(
            query_xyz, support_xyz, q, k, v, neighbours, apply_position_mlp, apply_weight_mlp, softmax
        )
    )
