"""The compiled CPU layers match PyTorch's."""

import pytest
import torch
from torch import nn

from pc_completion.backends.cpu_layers import PackedLinear, PackedTransformerLayer, pack_layers
from pc_completion.networks import build_network
from pc_completion.networks.base import Inference
from pc_completion.networks.transformer_layers import TransformerLayer


@pytest.mark.parametrize("row_count", [1, 5, 6, 97, 1001])
@pytest.mark.parametrize(("in_features", "out_features"), [(1, 1), (3, 64), (130, 33), (160, 160)])
@torch.inference_mode()
def test_packed_linear_matches_pytorch(row_count, in_features, out_features):
    torch.manual_seed(0)
    layer = nn.Linear(in_features, out_features).requires_grad_(False)
    x, residual = torch.randn(row_count, in_features), torch.randn(row_count, out_features)
    packed, expected = PackedLinear(layer), layer(x)
    torch.testing.assert_close(packed(x), expected)
    torch.testing.assert_close(packed.compute_with_relu(x), expected.relu())
    torch.testing.assert_close(packed.compute_with_residual(x, residual, False), expected + residual)


@pytest.mark.parametrize(
    ("token_count", "width", "head_count"), [(1, 32, 1), (33, 64, 16), (132, 160, 4), (192, 96, 3)]
)
@torch.inference_mode()
def test_packed_transformer_layer_matches_pytorch(token_count, width, head_count):
    torch.manual_seed(0)
    layer = TransformerLayer(width, head_count).eval().requires_grad_(False)
    for norm in (layer.attention_norm, layer.mlp_norm):
        norm.weight.uniform_(1, 4)
        norm.bias.normal_()
    x = torch.randn(3, token_count, width) + 2
    torch.testing.assert_close(PackedTransformerLayer(layer)(x), layer(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("width", [24, 32])
@torch.inference_mode()
def test_packed_network_propagates_nan_within_its_sample(width):
    network = nn.Sequential(TransformerLayer(width, 2)).eval().requires_grad_(False)
    x = torch.randn(2, 40, width)
    x[0, 3, 3] = torch.nan
    expected = network(x)
    pack_layers(network)
    torch.testing.assert_close(network(x), expected, equal_nan=True)


@pytest.mark.parametrize(("width", "local_width"), [(160, 32), (12, 5), (64, 40)])
@torch.inference_mode()
def test_packed_patch_transformer_matches_pytorch(width, local_width):
    torch.manual_seed(0)
    config = {"width": width, "local_width": local_width, "scene_input": True, "occupancy_output": True}
    network = Inference(build_network("patch-transformer", config))
    inputs = {name: torch.rand(3, *shape) - 0.5 for name, shape in network.input_shapes.items()}
    expected = network.compute_outputs(inputs)
    pack_layers(network)
    names = {type(module).__name__ for module in network.modules()}
    assert names.isdisjoint({"PositionEmbedding", "SetAbstraction", "VectorAttention"})
    torch.testing.assert_close(network.compute_outputs(inputs), expected, atol=1e-4, rtol=1e-4)
