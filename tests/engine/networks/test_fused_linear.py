"""Fused linear layers match the unfused ones."""

import pytest
import torch
from torch import nn

from pc_completion.backends.cpu_layers import PackedLinear
from pc_completion.networks.base import Inference, replace_modules
from pc_completion.networks.fused_linear import FusedLinear, apply_with_relu, apply_with_residual
from tests.engine.backends.models import MODEL_NAMES, assert_outputs_close, create_random_inputs, get_model

pytestmark = pytest.mark.parametrize("linear_type", [FusedLinear, PackedLinear])


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("overwrite", [False, True])
@torch.inference_mode()
def test_fused_layer_matches_unfused_layer_on_strided_tensors(linear_type, bias, overwrite):
    torch.manual_seed(0)
    layer, values = nn.Linear(8, 5, bias=bias).requires_grad_(False), torch.randn(2, 7, 13)
    initial_values, x, residual = values.clone(), values[..., :8], values[..., 8:]
    fused_layer, expected, expected_sum = linear_type(layer), layer(x), layer(x) + residual
    torch.testing.assert_close(fused_layer(x), expected)
    torch.testing.assert_close(apply_with_relu(fused_layer, x), expected.relu())
    torch.testing.assert_close(
        apply_with_residual(fused_layer, x, residual, overwrite=overwrite), expected_sum
    )
    preserved_width = 8 if overwrite else 13
    assert torch.equal(values[..., :preserved_width], initial_values[..., :preserved_width])


@pytest.mark.parametrize("name", MODEL_NAMES)
@torch.no_grad()
def test_fused_network_matches_unfolded_network(linear_type, name):
    model = get_model(name)
    inputs = {key: torch.from_numpy(array) for key, array in create_random_inputs(model, 3).items()}
    fused_network = Inference(model.network)
    replace_modules(fused_network, nn.Linear, linear_type)
    actual, expected = (
        {key: tensor.numpy() for key, tensor in network.compute_outputs(inputs).items()}
        for network in (fused_network, Inference(model.network, fold=False))
    )
    assert_outputs_close(actual, expected)
