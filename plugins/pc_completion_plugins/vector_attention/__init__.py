"""Vector attention, fused with its two per-edge MLPs."""

from collections.abc import Sequence

from torch import Tensor

from pc_completion_plugins.registry import register
from pc_completion_plugins.vector_attention import cpu, cuda, reference


def _allocate_output(query_xyz: Tensor, support_xyz: Tensor, q: Tensor, *rest: Tensor) -> Tensor:
    *_, weight_b2, _softmax = rest
    return q.new_empty((*q.shape[:2], weight_b2.shape[0]))


_run = register(
    "vector_attention(Tensor query_xyz, Tensor support_xyz, Tensor q, Tensor k, Tensor v, Tensor neighbours, "
    "Tensor position_w1, Tensor position_b1, Tensor position_w2, Tensor position_b2, "
    "Tensor weight_w1, Tensor weight_b1, Tensor weight_w2, Tensor weight_b2, bool softmax) -> Tensor",
    reference=reference.vector_attention,
    cpu=cpu.vector_attention,
    cuda=cuda.LAUNCHER,
    allocate_output=_allocate_output,
)


def vector_attention(
    query_xyz: Tensor,
    support_xyz: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    neighbours: Tensor,
    parameters: Sequence[Tensor],
    softmax: bool = True,
) -> Tensor:
    """Attend from every query to its neighbours, with one weight per channel.

        position = position_mlp(query_xyz - neighbour_xyz)
        result = sum over neighbours of softmax(weight_mlp(q - k + position)) * (v + position)

    Args:
        query_xyz: (B, Q, 3).
        support_xyz: (B, S, 3).
        q: (B, Q, C).
        k: (B, S, C).
        v: (B, S, C).
        neighbours: (B, Q, K) int32 indices into the support.
        parameters: Weight, bias, weight, bias of the position MLP (3 -> hidden -> C), then of the weight MLP
            (C -> hidden -> G * C). Both are linear, ReLU, linear, with weights as (out, in). G is the number
            of output groups: an upsampling layer has one per child point.
        softmax: Normalise the weights over the neighbours.

    Returns:
        (B, Q, G * C), group-major, with the dtype of `q`.
    """
    return _run(query_xyz, support_xyz, q, k, v, neighbours, *parameters, softmax)
