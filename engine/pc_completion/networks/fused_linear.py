"""Linear layers whose ReLU or residual addition a backend can fuse into the matrix product."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


class FusedLinear(nn.Linear):
    """An inference-only replacement for `layer`, which shares its parameters."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, device=torch.device("meta"))
        self.weight, self.bias = layer.weight, layer.bias

    def reset_parameters(self) -> None:
        """Do nothing: initialising the placeholders would import PyTorch's compiler, which is slow."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_contiguous():
            return linear(x, self.weight, self.bias)
        # On a strided tensor of rank 3, PyTorch would add the bias in a separate kernel.
        rows = linear(x.reshape(-1, self.in_features), self.weight, self.bias)
        return rows.view(*x.shape[:-1], self.out_features)

    def compute_with_relu(self, x: Tensor) -> Tensor:
        """Return relu(self(x)). On a GPU, the ReLU runs in cuBLASLt's epilogue."""
        if self.bias is None:
            return self(x).relu_()
        rows = torch._addmm_activation(self.bias, x.reshape(-1, self.in_features), self.weight.T)
        return rows.view(*x.shape[:-1], self.out_features)

    def compute_with_residual(self, x: Tensor, residual: Tensor, overwrite: bool) -> Tensor:
        """Return self(x) + residual. With `overwrite`, the product may accumulate into `residual`."""
        if self.bias is not None or not overwrite:
            return self(x).add_(residual)
        residual.view(-1, self.out_features).addmm_(x.reshape(-1, self.in_features), self.weight.T)
        return residual


def apply_with_relu(layer: nn.Module, x: Tensor) -> Tensor:
    """Return relu(layer(x)), (..., out_features), for `x` (..., in_features)."""
    return layer.compute_with_relu(x) if isinstance(layer, FusedLinear) else layer(x).relu_()


def apply_with_residual(
    layer: nn.Module, x: Tensor, residual: Tensor | None, *, overwrite: bool = False
) -> Tensor:
    """Return layer(x) + residual.

    Args:
        layer: a linear layer.
        x: (..., in_features).
        residual: (..., out_features), without broadcasting, or None for no residual.
        overwrite: the caller no longer needs `residual`, so the result may reuse its memory.
    """
    if residual is None:
        return layer(x)
    if isinstance(layer, FusedLinear):
        return layer.compute_with_residual(x, residual, overwrite)
    return layer(x) + residual
