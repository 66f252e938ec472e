"""ONNX export by TorchScript tracing, for PyTorch before 2.8, such as JetPack 6's 2.5."""

import io
from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.onnx import symbolic_helper

from pc_completion.networks.base import TensorShapes
from pc_completion_plugins.farthest_point_sampling.cuda import LAUNCHER as SAMPLING_LAUNCHER
from pc_completion_plugins.gpu.kernel import Launcher
from pc_completion_plugins.gpu.tensors import ONNX_DOMAIN, PLUGIN_NAMESPACE, PLUGIN_VERSION
from pc_completion_plugins.interpolation.cuda import LAUNCHER as INTERPOLATION_LAUNCHER
from pc_completion_plugins.nearest_neighbours.cuda import LAUNCHER as NEIGHBOUR_LAUNCHER
from pc_completion_plugins.registry import NAMESPACE
from pc_completion_plugins.vector_attention.cuda import LAUNCHER as ATTENTION_LAUNCHER

LAUNCHERS = {
    "farthest_point_sampling": SAMPLING_LAUNCHER,
    "interpolate": INTERPOLATION_LAUNCHER,
    "nearest_neighbours": NEIGHBOUR_LAUNCHER,
    "vector_attention": ATTENTION_LAUNCHER,
}


def _create_symbolic_function(launcher: Launcher) -> Callable[..., Any]:
    """Return a function that translates a traced operator call into its plugin's custom node."""
    input_count = len(launcher.inputs)

    def emit_node(graph: Any, *arguments: Any) -> Any:
        attributes = {
            f"{name}_i": int(symbolic_helper._get_const(value, "i", name))
            for name, value in zip(launcher.attributes, arguments[input_count:], strict=True)
        }
        output = graph.op(
            f"{ONNX_DOMAIN}::{launcher.name}",
            *arguments[:input_count],
            **attributes,
            plugin_version_s=PLUGIN_VERSION,
            plugin_namespace_s=PLUGIN_NAMESPACE,
        )
        traced_type = graph.original_node.output().type()
        return output.setType(traced_type.with_sizes([None, *traced_type.sizes()[1:]]))

    return emit_node


def _emit_matrix_transpose(graph: Any, matrices: Any) -> Any:
    """Translate `Tensor.mT`, which this exporter lacks."""
    rank = graph.original_node.output().type().dim()
    return graph.op("Transpose", matrices, perm_i=[*range(rank - 2), rank - 1, rank - 2])


def _emit_unflatten(graph: Any, values: Any, dimension: Any, sizes: Any) -> Any:
    """Translate `Tensor.unflatten` to a reshape in which only the first dimension is dynamic.

    The exporter's translation loses the tensor's rank, which the translations of later operators require.
    """
    traced_type = graph.original_node.output().type()
    sample_shape = traced_type.sizes()[1:]
    output = graph.op("Reshape", values, graph.op("Constant", value_t=torch.tensor([-1, *sample_shape])))
    return output.setType(traced_type.with_sizes([None, *sample_shape]))


def export_with_torchscript(
    network: nn.Module,
    examples: list[Tensor],
    input_shapes: TensorShapes,
    output_shapes: TensorShapes,
    opset: int,
    batch_dimension: str,
) -> onnx.ModelProto:
    """Trace `network(examples)`.

    Args:
        network: maps a list of inputs to a tuple of outputs.
        examples: one (B, ...) tensor for each input.
        input_shapes: the name and per-sample shape of each input, in order.
        output_shapes: the same for each output.
        opset: the ONNX opset version.
        batch_dimension: the name of the dynamic first dimension.
    """
    for name, launcher in LAUNCHERS.items():
        symbolic_function = _create_symbolic_function(launcher)
        torch.onnx.register_custom_op_symbolic(f"{NAMESPACE}::{name}", symbolic_function, opset)
    torch.onnx.register_custom_op_symbolic("aten::mT", _emit_matrix_transpose, opset)
    torch.onnx.register_custom_op_symbolic("aten::unflatten", _emit_unflatten, opset)
    file: Any = io.BytesIO()
    torch.onnx.export(
        network,
        (examples,),
        file,
        input_names=list(input_shapes),
        output_names=list(output_shapes),
        dynamic_axes={name: {0: batch_dimension} for name in input_shapes | output_shapes},
        opset_version=opset,
        custom_opsets={ONNX_DOMAIN: 1},
        dynamo=False,
    )
    onnx_model = onnx.load_from_string(file.getvalue())
    # The tracer's shape inference leaves some static dimensions unknown.
    for output in onnx_model.graph.output:
        shape: list[str | int] = [batch_dimension, *output_shapes[output.name]]
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape))
    return onnx_model
