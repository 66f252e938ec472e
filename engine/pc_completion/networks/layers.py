"""Layers shared by the networks. Tensors are channels-last, and coordinates keep their own dtype."""

from itertools import pairwise
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import linear
from torch.nn.utils.fusion import fuse_linear_bn_eval

from pc_completion.networks.fused_linear import apply_with_relu, apply_with_residual
from pc_completion_plugins.indexing import gather_rows
from pc_completion_plugins.vector_attention import reference, vector_attention


class Mlp(nn.Module):
    """Linear layers with ReLU and optional batch norm between them: (..., widths[0]) -> (..., widths[-1])."""

    def __init__(self, *widths: int, batch_norm: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for width in widths[1:-1] if batch_norm)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """Apply the layers to `x`, and add `residual`, which has the output's shape."""
        layers: list[Any] = list(self.layers)
        norms = list(self.norms)
        rows = x.flatten(0, -2).to(layers[0].weight.dtype)
        for index, layer in enumerate(layers[:-1]):
            rows = norms[index](layer(rows)).relu_() if norms else apply_with_relu(layer, rows)
        return apply_with_residual(layers[-1], rows.unflatten(0, x.shape[:-1]), residual)

    def fold(self) -> None:
        """Merge each batch norm into the preceding linear layer."""
        for index, norm in enumerate(self.norms):
            layer = self.layers[index]
            assert isinstance(layer, nn.Linear) and isinstance(norm, nn.BatchNorm1d)
            self.layers[index] = fuse_linear_bn_eval(layer, norm)
        self.norms = nn.ModuleList()


class SetAbstraction(nn.Module):
    """The maximum, over each centre's neighbours, of an MLP on [neighbour - centre, neighbour's features]."""

    def __init__(self, feature_width: int, hidden_width: int, output_width: int) -> None:
        super().__init__()
        self.first = nn.Linear(3 + feature_width, hidden_width)
        self.second = nn.Linear(hidden_width, output_width)

    def forward(self, centres: Tensor, xyz: Tensor, features: Tensor, neighbours: Tensor) -> Tensor:
        """Pool the features around each centre.

        Args:
            centres: (B, Q, 3) coordinates.
            xyz: (B, S, 3) coordinates, in the same frame.
            features: (B, S, feature_width).
            neighbours: (B, Q, K) indices into `xyz`.

        Returns:
            (B, Q, output_width) features.
        """
        weight = self.first.weight
        offsets = gather_rows(xyz, neighbours) - centres[:, :, None]
        # The feature columns of the first layer give the same result on every edge to a point.
        per_point = linear(features.to(weight.dtype), weight[:, 3:], self.first.bias)
        hidden = gather_rows(per_point, neighbours).add_(linear(offsets.to(weight.dtype), weight[:, :3]))
        return self.second(hidden.relu_()).amax(dim=2)


class VectorAttention(nn.Module):
    """Vector attention with its projections.

    With several `children`, each query gives that many consecutive output rows.
    """

    def __init__(
        self,
        features: int,
        width: int,
        hidden: int,
        *,
        outputs: int | None = None,
        children: int = 1,
        softmax: bool = True,
        batch_norm: bool = True,
    ) -> None:
        super().__init__()
        self.softmax = softmax
        self.query = nn.Linear(features, width)
        self.key = nn.Linear(features, width)
        self.value = nn.Linear(features, width)
        self.position_mlp = Mlp(3, width, width, batch_norm=batch_norm)
        self.weight_mlp = Mlp(width, hidden, children * width, batch_norm=batch_norm)
        self.output = nn.Linear(width, outputs or features)

    def forward(
        self,
        query_xyz: Tensor,
        query: Tensor,
        support_xyz: Tensor,
        support: Tensor,
        neighbours: Tensor,
        *,
        residual: Tensor | None = None,
    ) -> Tensor:
        """Attend from each query to its neighbours.

        Args:
            query_xyz: (B, Q, 3) coordinates.
            query: (B, Q, features).
            support_xyz: (B, S, 3) coordinates, in the same frame.
            support: (B, S, features).
            neighbours: (B, Q, K) indices into the support.
            residual: added to the result, whose shape it has.

        Returns:
            (B, Q * children, outputs) features.
        """
        inputs = query_xyz, support_xyz, self.query(query), self.key(support), self.value(support), neighbours
        if self.weight_mlp.norms:
            edges = reference.compute_edge_weights_and_values(
                *inputs, self.position_mlp, self.weight_mlp, self.softmax
            )
            attended = reference.compute_weighted_sum(*edges)
        else:
            # `parameters()` would walk the module tree on every call.
            layers: list[Any] = [*self.position_mlp.layers, *self.weight_mlp.layers]
            parameters = [parameter for layer in layers for parameter in (layer.weight, layer.bias)]
            attended = vector_attention(*inputs, parameters, self.softmax)
        rows = attended.unflatten(2, (-1, self.output.in_features)).flatten(1, 2)
        return apply_with_residual(self.output, rows, residual)
