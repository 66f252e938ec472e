"""The self-check accepts float16 rounding and rejects injected faults."""

from contextlib import closing
from copy import deepcopy

import numpy as np
import pytest
import torch

from pc_completion.backends.cpu import CpuBackend
from pc_completion.backends.self_check import check_against_cpu
from pc_completion.errors import CompletionError
from pc_completion.model_file import Model
from pc_completion.networks.layers import VectorAttention
from pc_completion.networks.transformer_layers import TransformerLayer
from tests.engine.backends.models import MODEL_NAMES, Float16CpuBackend, create_tiny_model, get_model


class CorruptedBackend(CpuBackend):
    """Applies `corrupt` to one output, at one batch size or at all of them."""

    def __init__(self, model, corrupt, output_name="completed", batch_size=None):
        super().__init__(model)
        self.corrupt, self.output_name, self.batch_size = corrupt, output_name, batch_size

    def infer(self, inputs):
        outputs = super().infer(inputs)
        if self.batch_size in (None, len(inputs["partial"])):
            outputs[self.output_name] = self.corrupt(outputs[self.output_name])
        return outputs


def assert_rejected(backend, model, message, max_batch=2):
    with closing(backend), pytest.raises(CompletionError, match=f"self-check of output {message}"):
        check_against_cpu(backend, model, max_batch)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_float16_passes(name):
    check_against_cpu(Float16CpuBackend(get_model(name)), get_model(name), max_batch=1)


@pytest.mark.parametrize("name", ["default", "cra-pcn"])
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda output: output[::-1].copy(),
        lambda output: output[[0] * len(output)],
        lambda output: output[:, 1:],
        lambda output: output * np.float32(2),
        lambda output: np.where(output == output.max(), np.float32(np.nan), output),
    ],
    ids=["rows reversed", "first row repeated", "point missing", "scaled", "one NaN"],
)
def test_corrupted_points_are_rejected(name, corrupt):
    assert_rejected(CorruptedBackend(get_model(name), corrupt), get_model(name), "'completed'")


@pytest.mark.parametrize("factors", [[1.05, 1.05, 1.05, 1], [1, 1, 1, 1.05], [1, 1, 1, 0]], ids=str)
def test_scaled_channel_is_rejected(factors):
    model = get_model("default")
    backend = CorruptedBackend(model, lambda output: output * np.float32(factors))
    assert_rejected(backend, model, "'completed' .* relative error")


@pytest.mark.parametrize("output_name", ["completed", "features"])
@pytest.mark.parametrize("batch_size", [1, 2, 4, 8, 12])
def test_fault_in_last_row_of_one_graph_is_rejected(output_name, batch_size):
    def corrupt_last_row(output):
        output[-1] *= 1.2
        return output

    model = get_model("multi-tensor")
    backend = CorruptedBackend(model, corrupt_last_row, output_name, batch_size)
    assert_rejected(backend, model, f"'{output_name}' at batch size {batch_size}: row {batch_size - 1} ", 12)


def test_graph_that_leaves_its_output_buffer_stale_is_rejected():
    buffer = np.zeros((8, 2, 7), np.float32)

    def skip_first_row_at_size_8(output):
        first_row = int(len(output) == 8)
        buffer[first_row : len(output)] = output[first_row:]
        return buffer[: len(output)].copy()

    model = get_model("multi-tensor")
    backend = CorruptedBackend(model, skip_first_row_at_size_8, "features")
    assert_rejected(backend, model, "'features' at batch size 8: row 0", 8)


def test_ignored_optional_input_is_rejected():
    class PartialOnlyBackend(CpuBackend):
        def infer(self, inputs):
            return super().infer({"partial": inputs["partial"]})

    assert_rejected(PartialOnlyBackend(get_model("multi-tensor")), get_model("multi-tensor"), "")


@pytest.mark.parametrize("factor", [2.5, 1 / 2.5])
@pytest.mark.parametrize("layer_type", [TransformerLayer, VectorAttention])
@torch.no_grad()
def test_scaled_attention_logits_are_rejected(layer_type, factor):
    network = deepcopy(get_model("default").network)
    for layer in (module for module in network.modules() if isinstance(module, layer_type)):
        if layer_type is TransformerLayer:
            layer.projections.weight.chunk(3)[0].mul_(factor)
        else:
            layer.weight_mlp.layers[-1].weight.mul_(factor)
    assert_rejected(CpuBackend(Model(network)), get_model("default"), "'completed' at batch size 1")


@pytest.mark.parametrize("factor", [2.5, 1 / 2.5])
@torch.no_grad()
def test_scaled_cra_pcn_attention_logits_are_rejected(factor):
    model = create_tiny_model("cra-pcn")
    # The default initialisation gives almost uniform attention, and seeds that barely depend on it.
    for layer in (*model.network.encoder.modules(), *model.network.seed_generator.modules()):
        if isinstance(layer, torch.nn.Linear):
            layer.weight.mul_(2)
    check_against_cpu(Float16CpuBackend(model), model, max_batch=1)
    network = deepcopy(model.network)
    for layer in network.modules():
        if isinstance(layer, VectorAttention) and layer.softmax:
            layer.weight_mlp.layers[-1].weight.mul_(factor)
    assert_rejected(CpuBackend(Model(network)), model, "'seeds' .* relative error")


@torch.no_grad()
def test_permuted_attention_channels_are_rejected():
    network = deepcopy(get_model("shapeformer").network)
    for layer in (module for module in network.modules() if isinstance(module, VectorAttention)):
        layer.output.weight.copy_(layer.output.weight.roll(-1, dims=1))
    assert_rejected(CpuBackend(Model(network)), get_model("shapeformer"), "'completed' .* set distance")
