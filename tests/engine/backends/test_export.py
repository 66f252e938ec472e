"""Exported graphs, run by ONNX's reference evaluator."""

from contextlib import closing

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from pc_completion import networks
from pc_completion.backends.base import Backend
from pc_completion.backends.cpu import CpuBackend
from pc_completion.backends.precision import create_inference_network
from pc_completion.backends.self_check import check_against_cpu
from pc_completion.errors import CompletionError
from pc_completion.model_file import save_model
from pc_completion_plugins.farthest_point_sampling.reference import farthest_point_sampling
from pc_completion_plugins.interpolation.reference import interpolate
from pc_completion_plugins.nearest_neighbours.reference import nearest_neighbours
from pc_completion_plugins.vector_attention.reference import vector_attention
from pc_completion_ros.cli import app
from tests.engine.backends.models import (
    MODEL_NAMES,
    MultiTensorConfig,
    MultiTensorNetwork,
    assert_outputs_close,
    create_random_inputs,
    get_model,
)

onnx = pytest.importorskip("onnx")
from onnx.reference import ReferenceEvaluator  # noqa: E402
from onnx.reference.op_run import OpRun  # noqa: E402

from pc_completion.backends import onnx_export  # noqa: E402

# Each custom node's reference, and the number of leading inputs that are coordinates.
CUSTOM_NODES = {
    "PcFarthestPointSampling": (farthest_point_sampling, 1),
    "PcNearestNeighbours": (nearest_neighbours, 2),
    "PcInterpolate": (interpolate, 2),
    "PcVectorAttention": (vector_attention, 2),
}


def create_reference_node(name):
    reference, coordinate_count = CUSTOM_NODES[name]

    def run_node(self, *inputs, plugin_version, plugin_namespace, **attributes):
        assert all(array.dtype == np.float32 for array in inputs[:coordinate_count])
        settings = [attributes[key] for key in ("count", "skip_origin", "softmax") if key in attributes]
        return (reference(*map(torch.tensor, inputs), *settings).numpy(),)

    return type(name, (OpRun,), {"op_domain": "pc_completion", "_run": run_node})


def get_sample_shapes(values):
    """Return the shapes of graph inputs or outputs, which must be float32 with a dynamic batch."""
    shapes = {}
    for value in values:
        batch, *dimensions = value.type.tensor_type.shape.dim
        assert batch.dim_param and value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
        shapes[value.name] = tuple(dimension.dim_value for dimension in dimensions)
    return shapes


class OnnxBackend(Backend):
    name = "onnx"

    def __init__(self, onnx_model):
        onnx.checker.check_model(onnx_model, full_check=True)
        self.input_shapes = get_sample_shapes(onnx_model.graph.input)
        self.output_shapes = get_sample_shapes(onnx_model.graph.output)
        self._evaluator = ReferenceEvaluator(onnx_model, new_ops=[*map(create_reference_node, CUSTOM_NODES)])

    def _infer_into(self, inputs, outputs):
        outputs.update(zip(outputs, self._evaluator.run(list(outputs), inputs), strict=True))

    def close(self):
        pass


@pytest.fixture(params=["dynamo", "torchscript"])
def exporter(request, monkeypatch):
    if request.param == "dynamo" and not onnx_export._has_symbolic_operators():
        pytest.skip("this exporter needs PyTorch 2.8")
    monkeypatch.setattr(onnx_export, "_has_symbolic_operators", lambda: request.param == "dynamo")


def infer_on_cpu(model, inputs):
    with closing(CpuBackend(model)) as backend:
        return backend.infer(inputs)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_graph_matches_cpu_at_any_batch_size(exporter, name):
    model = get_model(name)
    onnx_model = onnx_export.export_onnx(model, "float32", all_tensors=True)
    assert "PcFarthestPointSampling" in {node.op_type for node in onnx_model.graph.node}
    assert b"site-packages" not in onnx_model.SerializeToString()
    backend = OnnxBackend(onnx_model)
    assert backend.input_shapes == model.network.input_shapes
    assert backend.output_shapes == model.network.output_shapes
    for batch_size in (1, 3):
        inputs = create_random_inputs(model, batch_size)
        assert_outputs_close(backend.infer(inputs), infer_on_cpu(model, inputs))


@pytest.mark.parametrize(
    ("options", "input_names", "output_names"),
    [
        ([], ["partial"], ["completed"]),
        (["--all-tensors"], ["partial", "context"], ["completed", "features"]),
    ],
)
def test_command_exposes_extra_tensors_only_on_request(
    exporter, monkeypatch, tmp_path, options, input_names, output_names
):
    monkeypatch.setitem(networks.ARCHITECTURES, "multi-tensor", (MultiTensorNetwork, MultiTensorConfig))
    model, model_path, onnx_path = get_model("multi-tensor"), tmp_path / "model", tmp_path / "model.onnx"
    save_model(model, model_path)
    arguments = ["export", "--model", str(model_path), "-o", str(onnx_path), *options]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    backend = OnnxBackend(onnx.load(onnx_path))
    assert (list(backend.input_shapes), list(backend.output_shapes)) == (input_names, output_names)
    inputs = {name: create_random_inputs(model, 3)[name] for name in input_names}
    expected = infer_on_cpu(model, inputs)
    assert_outputs_close(backend.infer(inputs), {name: expected[name] for name in output_names})


def count_scaling_nodes(producers, name):
    """Count the Mul and Div nodes between the tensor `name` and the linear layer that it comes from."""
    scaling_count = 0
    while (node := producers[name]).op_type not in ("MatMul", "Gemm"):
        scaling_count += node.op_type in ("Mul", "Div")
        name = node.input[0]
    return scaling_count


def test_default_float16_graph_is_accurate_and_avoids_forms_that_tensorrt_10_mishandles(exporter):
    model = get_model("default")
    onnx_model = onnx_export.export_onnx(model, "float16")
    graph, backend = onnx_model.graph, OnnxBackend(onnx_model)
    assert (list(backend.input_shapes), list(backend.output_shapes)) == (["partial"], ["completed"])
    matrices = [tensor for tensor in graph.initializer if np.prod(tensor.dims) > 1000]
    assert {tensor.data_type for tensor in matrices} == {onnx.TensorProto.FLOAT16}
    check_against_cpu(backend, model, max_batch=1)

    operator_types = {node.op_type for node in graph.node}
    assert {"PcFarthestPointSampling", "PcNearestNeighbours", "PcVectorAttention"} <= operator_types
    assert "LayerNormalization" not in operator_types
    producers = {name: node for node in graph.node for name in node.output}
    logit_nodes = [producers[node.input[0]] for node in graph.node if node.op_type == "Softmax"]
    assert len(logit_nodes) == model.network.config.encoder_layers + model.network.config.decoder_layers
    for node in logit_nodes:
        assert node.op_type == "MatMul"
        assert [count_scaling_nodes(producers, name) for name in node.input] == [1, 0]


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_networks_need_no_synchronisation_and_no_host_tensors(name):
    """Either would break a CUDA graph's capture. Both also fail on the meta device."""
    model = get_model(name)
    inputs = {name: torch.tensor(array).to("meta") for name, array in create_random_inputs(model, 2).items()}
    outputs = create_inference_network(model, "float16").to("meta").compute_outputs(inputs)
    assert {name: (tensor.dtype, tensor.shape[1:]) for name, tensor in outputs.items()} == {
        name: (torch.float32, shape) for name, shape in model.network.output_shapes.items()
    }


@pytest.mark.parametrize("command", ["export", "build-engine"])
def test_invalid_options_leave_files_unchanged(tmp_path, command):
    model_path, output_path = tmp_path / "model.safetensors", tmp_path / "output"
    save_model(get_model("cra-pcn"), model_path)
    output_path.write_text("previous contents")
    initial_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for options, message in [
        (["-o", model_path], "overwrite"),
        (["-o", output_path, "--precision", "int8"], "precision 'int8'"),
    ]:
        arguments = [command, "--model", *map(str, [model_path, *options])]
        with pytest.raises(CompletionError, match=message):
            CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == initial_files
