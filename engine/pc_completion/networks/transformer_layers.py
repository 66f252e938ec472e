"""Generic transformer layers over tokens that have positions."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from pc_completion.networks.fused_linear import apply_with_residual
from pc_completion.networks.layers import Mlp

OCTAVE_COUNT = 4


class PositionEmbedding(nn.Module):
    """An MLP on Fourier features: (..., 3) coordinates in the model frame -> (..., width)."""

    octave_factors: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        # An integer buffer keeps its dtype when the module is cast to float16.
        self.register_buffer("octave_factors", 2 ** torch.arange(OCTAVE_COUNT)[:, None], persistent=False)
        self.mlp = Mlp(3 + 6 * OCTAVE_COUNT, width // 2, width)

    def forward(self, xyz: Tensor) -> Tensor:
        angles = ((xyz * (math.pi / 2)).unsqueeze(-2) * self.octave_factors).flatten(-2)
        return self.mlp(torch.cat([2 * xyz, angles.sin(), angles.cos()], dim=-1))


class TransformerLayer(nn.Module):
    """Pre-norm multi-head self-attention and an MLP, each with a residual: (B, T, width) -> (B, T, width)."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.logit_scale = (width // head_count) ** -0.5
        self.use_fused_attention = True
        self.attention_norm = nn.LayerNorm(width)
        self.projections = nn.Linear(width, 3 * width, bias=False)
        self.output = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = Mlp(width, 2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        projected = self.projections(self.attention_norm(x)).unflatten(-1, (3, self.head_count, -1))
        q, k, v = projected.permute(2, 0, 3, 1, 4).unbind(0)
        # The fused kernel's bfloat16 gradient is several times slower on a CPU.
        if self.use_fused_attention and not (self.training and x.is_cpu):
            attended = scaled_dot_product_attention(q, k, v)
        else:
            attended = ((q * self.logit_scale) @ k.mT).softmax(dim=-1) @ v
        x = apply_with_residual(self.output, attended.transpose(1, 2).flatten(2), x)
        return self.mlp(self.mlp_norm(x), residual=x)
