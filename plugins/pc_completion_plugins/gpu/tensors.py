"""Applies a launcher to PyTorch tensors, as a kernel launch or as an ONNX node."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pc_completion_plugins.gpu.kernel import Buffer, Launcher, OutputPointers, Stream

DTYPE_NAMES = {torch.float32: "float", torch.float16: "half", torch.int32: "int"}
ONNX_DOMAIN = "pc_completion"
PLUGIN_VERSION = "1"
PLUGIN_NAMESPACE = ""


def get_current_stream(device: torch.device) -> Stream:
    """Return PyTorch's current stream on a CUDA `device`."""
    from pc_completion_plugins.gpu.driver import DriverStream, open_device  # cuda-python is optional.

    return DriverStream(open_device(device.index), torch.cuda.current_stream(device).cuda_stream)


def run_kernel(
    launcher: Launcher,
    allocate_output: Callable[..., Tensor],
    reference: Callable[..., Tensor],
    *arguments: Any,
) -> Tensor:
    """Launch on PyTorch's current stream. Unsupported dtypes, such as bfloat16, use `reference`."""
    tensors, attributes = launcher.split_arguments(arguments)
    device = tensors[0].device
    if any(tensor.device != device for tensor in tensors):
        devices = sorted({str(tensor.device) for tensor in tensors})
        raise ValueError(f"{launcher.name} expects all tensors on one device, got {devices}")
    if not launcher.supports_dtypes([DTYPE_NAMES.get(tensor.dtype, "") for tensor in tensors]):
        return reference(*arguments)

    # A contiguous view may still be misaligned.
    tensors = [tensor.clone() if tensor.data_ptr() % 16 else tensor for tensor in tensors]
    result = allocate_output(*arguments)
    workspace = result.new_empty(launcher.compute_workspace_bytes(tensors[0].shape), dtype=torch.uint8)
    if result.numel():
        launcher.launch(
            get_current_stream(device),
            OutputPointers(result.data_ptr(), workspace.data_ptr()),
            *(
                Buffer(tensor.data_ptr(), tuple(tensor.shape), DTYPE_NAMES[tensor.dtype])
                for tensor in tensors
            ),
            **attributes,
        )
    return result


def create_onnx_node(launcher: Launcher, allocate_output: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """Emit the custom ONNX node that TensorRT's parser resolves to the operator's plugin."""
    tensors, attributes = launcher.split_arguments(arguments)
    result = allocate_output(*arguments)
    return torch.onnx.ops.symbolic(
        f"{ONNX_DOMAIN}::{launcher.name}",
        tensors,
        {**attributes, "plugin_version": PLUGIN_VERSION, "plugin_namespace": PLUGIN_NAMESPACE},
        dtype=result.dtype,
        shape=result.shape,
        version=1,
    )
