"""ONNX export, with the operators as custom nodes and a dynamic batch dimension."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import onnx
import torch
from torch import Tensor, nn

from pc_completion.backends.precision import create_inference_network
from pc_completion.backends.torchscript_export import export_with_torchscript
from pc_completion.model_file import Model
from pc_completion.networks.base import COMPLETED, PARTIAL, Inference, replace_modules
from pc_completion.networks.transformer_layers import TransformerLayer

OPSET = 18
BATCH_DIMENSION = "batch"


class _DecomposedLayerNorm(nn.Module):
    """Layer norm from elementary operators, with float32 statistics.

    Before 10.6, TensorRT's parser sets a compute precision on LayerNormalization, which a strongly typed
    network rejects.
    """

    def __init__(self, norm: nn.LayerNorm) -> None:
        super().__init__()
        self.weight, self.bias, self.epsilon = norm.weight, norm.bias, norm.eps
        self.dimensions = tuple(range(-len(norm.normalized_shape), 0))

    def forward(self, x: Tensor) -> Tensor:
        values = x.float()
        centred = values - values.mean(self.dimensions, keepdim=True)
        variance = (centred * centred).mean(self.dimensions, keepdim=True)
        normalised = (centred / (variance + self.epsilon).sqrt()).to(x.dtype)
        scaled = normalised if self.weight is None else normalised * self.weight
        return scaled if self.bias is None else scaled + self.bias


class _ExportedNetwork(nn.Module):
    """Gives `inference` positional arguments and results, and layers that TensorRT 10.3 to 11 compile."""

    def __init__(self, inference: Inference, all_tensors: bool) -> None:
        super().__init__()
        self.inference = inference
        self.input_names = list(inference.input_shapes) if all_tensors else [PARTIAL]
        self.output_names = list(inference.output_shapes) if all_tensors else [COMPLETED]
        replace_modules(inference, nn.LayerNorm, _DecomposedLayerNorm)
        for module in inference.modules():
            if isinstance(module, TransformerLayer):
                # The fused form exports with both q and k scaled, which TensorRT 10.7 miscompiles.
                module.use_fused_attention = False
        self.eval()

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        outputs = self.inference.compute_outputs(dict(zip(self.input_names, inputs, strict=True)))
        return tuple(outputs[name] for name in self.output_names)


def export_onnx(model: Model, precision: str, *, all_tensors: bool = False) -> onnx.ModelProto:
    """Export `model` with a dynamic batch dimension.

    Args:
        model: the network and its weights.
        precision: the dtype of the weights and activations. TensorRT 11 takes it from the graph alone.
        all_tensors: expose every input and output that the network declares. Otherwise the graph maps
            `partial` to `completed`, with the optional inputs absent.

    Returns:
        A graph whose inputs and outputs are float32.
    """
    network = _ExportedNetwork(create_inference_network(model, precision), all_tensors)
    shapes = model.network.input_shapes
    # The exporters would specialise a batch size of 1.
    examples = [torch.zeros((2, *shapes[name]), dtype=torch.float32) for name in network.input_names]
    with _suppress_export_warnings():
        if _has_symbolic_operators():
            return _export_with_dynamo(network, examples)
        input_shapes = {name: shapes[name] for name in network.input_names}
        output_shapes = {name: model.network.output_shapes[name] for name in network.output_names}
        return export_with_torchscript(network, examples, input_shapes, output_shapes, OPSET, BATCH_DIMENSION)


def _has_symbolic_operators() -> bool:
    """Return whether `torch.export` can emit custom ONNX nodes, which it can from PyTorch 2.8."""
    return hasattr(torch.onnx, "ops")


def _export_with_dynamo(network: _ExportedNetwork, examples: list[Tensor]) -> onnx.ModelProto:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    batch = torch.export.Dim(BATCH_DIMENSION)
    program = torch.onnx.export(
        network,
        (examples,),
        input_names=network.input_names,
        output_names=network.output_names,
        dynamic_shapes=([{0: batch} for _ in examples],),
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # Removes stack traces, which contain local paths.
    return program.model_proto


@contextmanager
def _suppress_export_warnings() -> Iterator[None]:
    """The exporters warn about their internals, and about packages that these networks do not use."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
