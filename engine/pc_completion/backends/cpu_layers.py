"""Inference-only replacements for PyTorch's layers, on the compiled CPU kernels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pc_completion.networks.base import replace_modules
from pc_completion.networks.fused_linear import FusedLinear
from pc_completion.networks.layers import SetAbstraction, VectorAttention
from pc_completion.networks.patch_transformer import PatchTransformer
from pc_completion.networks.transformer_layers import OCTAVE_COUNT, PositionEmbedding, TransformerLayer
from pc_completion_plugins.linear import apply_linear, apply_linear_in_chunks, pack_layer
from pc_completion_plugins.point_layers import attend_to_neighbours, embed_positions, pool_neighbours
from pc_completion_plugins.simd import LANES
from pc_completion_plugins.transformer_layer import apply_transformer_layer, normalise_rows
from pc_completion_plugins.vector_attention.cpu import flatten_neighbours

# Waking the other threads takes longer than this many multiplications.
MIN_PARALLEL_PRODUCT_COUNT = 2_000_000

_NO_RESIDUAL = np.empty(0, np.float32)


def _pad_width(width: int) -> int:
    return -(-width // LANES) * LANES


def _pack_linear(layer: nn.Module, *, has_padded_input: bool = False) -> np.ndarray:
    assert isinstance(layer, nn.Linear)
    bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias
    depth = _pad_width(layer.in_features) if has_padded_input else layer.in_features
    return pack_layer(layer.weight.contiguous().numpy()[None], bias.contiguous().numpy(), depth)


def _pack_chain(*layers: nn.Module) -> tuple[np.ndarray, ...]:
    """Pack layers of which each takes the padded output of the one before."""
    return tuple(_pack_linear(layer, has_padded_input=index > 0) for index, layer in enumerate(layers))


def _convert_to_rows(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.numpy()).reshape(-1, tensor.shape[-1])


def _convert_to_tensor(padded_rows: np.ndarray, like: Tensor, width: int) -> Tensor:
    """Return the first `width` values of each row, with the leading dimensions of `like`."""
    rows = padded_rows.reshape(*like.shape[:-1], _pad_width(width))
    return torch.from_numpy(np.ascontiguousarray(rows[..., :width]))


class PackedLinear(FusedLinear):
    """A linear layer with prepacked weights, whose ReLU or residual addition is part of the kernel."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer)
        self._packed = _pack_linear(layer)

    def forward(self, x: Tensor) -> Tensor:
        return self._compute(x, -np.inf, _NO_RESIDUAL)

    def compute_with_relu(self, x: Tensor) -> Tensor:
        return self._compute(x, 0.0, _NO_RESIDUAL)

    def compute_with_residual(self, x: Tensor, residual: Tensor, overwrite: bool) -> Tensor:
        if self.out_features % LANES or not residual.is_contiguous():
            # PyTorch accumulates into a strided tensor without a copy.
            return super().compute_with_residual(x, residual, overwrite)
        return self._compute(x, -np.inf, residual.numpy().ravel())

    def _compute(self, x: Tensor, lower_bound: float, residual: np.ndarray) -> Tensor:
        inputs, width = x.numpy().ravel(), len(self._packed) * LANES
        outputs = torch.empty((*x.shape[:-1], width), dtype=torch.float32)
        row_count, thread_count = len(inputs) // self.in_features, torch.get_num_threads()
        arguments = inputs, row_count, self._packed, lower_bound, residual, outputs.numpy().ravel()
        if thread_count > 1 and len(inputs) * width >= MIN_PARALLEL_PRODUCT_COUNT:
            apply_linear_in_chunks(thread_count, *arguments)
        else:
            apply_linear(*arguments)
        return outputs if width == self.out_features else outputs[..., : self.out_features].contiguous()


class PackedTransformerLayer(nn.Module):
    """A `TransformerLayer` as one kernel: (B, T, width) -> (B, T, width). LANES must divide the width."""

    def __init__(self, layer: TransformerLayer) -> None:
        super().__init__()
        norms = torch.stack(
            [torch.cat([norm.weight, norm.bias]) for norm in (layer.attention_norm, layer.mlp_norm)]
        )
        layers = tuple(map(_pack_linear, (layer.projections, layer.output, *layer.mlp.layers)))
        self._arguments = norms.numpy(), layers, layer.head_count, layer.logit_scale, layer.mlp_norm.eps

    def forward(self, x: Tensor) -> Tensor:
        outputs = torch.empty(x.shape, dtype=torch.float32)
        shape = len(x), -1
        apply_transformer_layer(
            x.contiguous().numpy().reshape(shape), *self._arguments, outputs.numpy().reshape(shape)
        )
        return outputs


class PackedLayerNorm(nn.Module):
    """A layer norm over the last dimension, which LANES must divide."""

    def __init__(self, norm: nn.LayerNorm) -> None:
        super().__init__()
        self._arguments = torch.cat([norm.weight, norm.bias]).numpy(), norm.eps

    def forward(self, x: Tensor) -> Tensor:
        outputs = np.empty(x.shape, np.float32)
        normalise_rows(x.numpy().ravel(), *self._arguments, outputs.ravel())
        return torch.from_numpy(outputs)


class PackedPositionEmbedding(nn.Module):
    """A `PositionEmbedding` as one kernel."""

    def __init__(self, embedding: PositionEmbedding) -> None:
        super().__init__()
        layers: list[Any] = list(embedding.mlp.layers)
        self._layers, self._width = _pack_chain(*layers), layers[-1].out_features

    def forward(self, xyz: Tensor) -> Tensor:
        return _convert_to_tensor(
            embed_positions(xyz.numpy().ravel(), OCTAVE_COUNT, self._layers), xyz, self._width
        )


class PackedSetAbstraction(nn.Module):
    """A `SetAbstraction` as one kernel."""

    def __init__(self, layer: SetAbstraction) -> None:
        super().__init__()
        self._layers, self._width = _pack_chain(layer.first, layer.second), layer.second.out_features

    def forward(self, centres: Tensor, xyz: Tensor, features: Tensor, neighbours: Tensor) -> Tensor:
        rows = map(_convert_to_rows, (centres, xyz, features))
        pooled = pool_neighbours(*rows, flatten_neighbours(neighbours, xyz.shape[1]), self._layers)
        return _convert_to_tensor(pooled, centres, self._width)


class PackedVectorAttention(nn.Module):
    """A `VectorAttention` with a softmax, one child, no batch norm and no residual, as one kernel."""

    def __init__(self, layer: VectorAttention) -> None:
        super().__init__()
        self._projections = (
            *map(_pack_linear, (layer.query, layer.key, layer.value)),
            _pack_linear(layer.output, has_padded_input=True),
        )
        self._layers = _pack_chain(*layer.position_mlp.layers, *layer.weight_mlp.layers)
        self._width = layer.output.out_features

    def forward(
        self, query_xyz: Tensor, query: Tensor, support_xyz: Tensor, support: Tensor, neighbours: Tensor
    ) -> Tensor:
        rows = attend_to_neighbours(
            (_convert_to_rows(query_xyz), _convert_to_rows(support_xyz)),
            (query.numpy().ravel(), support.numpy().ravel()),
            flatten_neighbours(neighbours, support.shape[1]),
            self._projections,
            self._layers,
        )
        return _convert_to_tensor(rows, query, self._width)


def pack_layers(network: nn.Module) -> None:
    """Replace the layers of a frozen float32 `network` that have a kernel, in place."""
    replace_modules(
        network,
        TransformerLayer,
        lambda layer: layer if layer.output.in_features % LANES else PackedTransformerLayer(layer),
    )
    # These kernels are serial. The papers' larger networks use the operators, which have several threads.
    for module in [module for module in network.modules() if isinstance(module, PatchTransformer)]:
        replace_modules(module, PositionEmbedding, PackedPositionEmbedding)
        replace_modules(module, SetAbstraction, PackedSetAbstraction)
        replace_modules(module, VectorAttention, PackedVectorAttention)
        if module.config.width % LANES == 0:
            replace_modules(module, nn.LayerNorm, PackedLayerNorm)
    replace_modules(network, nn.Linear, PackedLinear)
