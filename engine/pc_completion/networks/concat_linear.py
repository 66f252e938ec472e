"""Layers over concatenated inputs that do not materialise the concatenation."""

import torch
from torch import Tensor, nn

from pc_completion.networks.fused_linear import apply_with_residual


class ConcatLinear(nn.Module):
    """A linear layer over several inputs, as the sum of one part for each.

    Later inputs broadcast against the first, so a vector that all points share is multiplied once.
    """

    def __init__(self, input_widths: tuple[int, ...], output_width: int) -> None:
        super().__init__()
        self.parts = nn.ModuleList(
            nn.Linear(width, output_width, bias=index == len(input_widths) - 1)
            for index, width in enumerate(input_widths)
        )
        # Matches PyTorch's initialisation of one layer over the concatenation.
        bound = sum(input_widths) ** -0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, *inputs: Tensor) -> Tensor:
        dtype = next(self.parameters()).dtype
        first, *others = (part(x.to(dtype)) for part, x in zip(self.parts, inputs, strict=True))
        # The broadcast terms are small, so they are summed first.
        return first.add_(sum(others[1:], start=others[0])) if others else first


class ResidualMlp(nn.Module):
    """Linear, ReLU, linear, plus a linear shortcut. `first` outputs the hidden layer and the shortcut."""

    def __init__(self, input_widths: tuple[int, ...], hidden_width: int, output_width: int) -> None:
        super().__init__()
        self.first = ConcatLinear(input_widths, hidden_width + output_width)
        self.second = nn.Linear(hidden_width, output_width)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.apply_second_layer(self.first(*inputs))

    def apply_second_layer(self, first_output: Tensor) -> Tensor:
        """Map the output of `first`, (..., hidden + output), which may be overwritten, to (..., output)."""
        hidden_width = self.second.in_features
        hidden, shortcut = first_output[..., :hidden_width].relu(), first_output[..., hidden_width:]
        return apply_with_residual(self.second, hidden, shortcut, overwrite=True)

    def fold(self) -> None:
        """Move the bias of `second` into the shortcut, so that its product can accumulate there in place."""
        biased_part = self.first.parts[-1]
        assert isinstance(biased_part, nn.Linear)
        biased_part.bias[self.second.in_features :] += self.second.bias
        self.second = create_frozen_linear(self.second.weight)


def create_frozen_linear(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    """Return a layer without gradients that has `weight` (out, in) and `bias` (out,), for `fold` methods."""
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None, device=torch.device("meta"))
    layer.weight = nn.Parameter(weight.contiguous(), requires_grad=False)
    if bias is not None:
        layer.bias = nn.Parameter(bias, requires_grad=False)
    return layer.eval()
