"""Operator implementations behind one signature: run_operator(name, *arguments) -> CPU tensor."""

import importlib
import shutil
from functools import partial
from unittest.mock import patch

import pytest
import torch

from tests.plugins.emulator import EmulatedStream, allocate_guarded_like

NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")]
NEEDS_COMPILER = pytest.mark.skipif(not shutil.which("g++"), reason="the kernel emulator needs g++")


def map_tensors(function, arguments):
    return [function(argument) if torch.is_tensor(argument) else argument for argument in arguments]


def import_plugins():
    pytest.importorskip("cuda.bindings")
    return pytest.importorskip(
        "pc_completion_plugins.tensorrt_plugins", reason="needs TensorRT or TensorRT-RTX"
    )


def _get_operator(name):
    importlib.import_module("pc_completion_plugins." + name.replace("interpolate", "interpolation"))
    return getattr(torch.ops.pc_completion, name).default


def run_on_cpu(name, *arguments):
    return _get_operator(name)(*arguments)


def run_on_gpu(name, *arguments):
    return _get_operator(name)(*map_tensors(torch.Tensor.cuda, arguments)).cpu()


def run_through_cuda_dispatch(stream, name, *arguments):
    """Run the operator's CUDA dispatch path on guarded CPU tensors, launching on `stream`."""

    def new_empty(like, shape, dtype=None):
        return allocate_guarded_like(torch.empty(shape, dtype=dtype or like.dtype))

    arguments = map_tensors(lambda argument: allocate_guarded_like(argument).copy_(argument), arguments)
    with (
        patch("pc_completion_plugins.gpu.tensors.get_current_stream", lambda device: stream),
        patch.object(torch.Tensor, "new_empty", new_empty),
    ):
        return _get_operator(name).redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), *arguments)


def run_through_plugin(name, *arguments):
    """Call the plugin's `enqueue` with real TensorRT tensor descriptions, on an emulated stream."""
    plugins = import_plugins()
    trt = plugins.trt
    creator = plugins.register_plugins()["Pc" + name.title().replace("_", "")]
    types = {torch.float32: trt.float32, torch.float16: trt.float16, torch.int32: trt.int32}

    def describe(tensor):
        description = trt.PluginTensorDesc()
        description.dims, description.type = trt.Dims(tensor.shape), types[tensor.dtype]
        return description

    inputs = [argument for argument in arguments if torch.is_tensor(argument)]
    attributes = zip((field.name for field in creator.field_names), arguments[len(inputs) :], strict=True)
    parsed = importlib.import_module("pc_completion_plugins.gpu.plugin").PluginFields(dict(attributes))
    built = creator.create_plugin(name, parsed.collection, trt.TensorRTPhase.BUILD)
    loaded = creator.create_plugin(name, built.get_fields_to_serialize(), trt.TensorRTPhase.RUNTIME)
    plugin = loaded.attach_to_context(None)

    meta = _get_operator(name)(*map_tensors(lambda argument: argument.to("meta"), arguments))
    result = allocate_guarded_like(torch.empty_like(meta, device="cpu"))
    max_description = trt.DynamicPluginTensorDesc()
    max_description.max = trt.Dims(inputs[0].shape)
    workspace = allocate_guarded_like(
        torch.empty(plugin.get_workspace_size([max_description], []), dtype=torch.uint8)
    )
    with patch("pc_completion_plugins.gpu.plugin.DriverStream.from_handle", EmulatedStream):
        pointers = [argument.data_ptr() for argument in inputs], [result.data_ptr()], workspace.data_ptr()
        architecture_as_handle = 90
        plugin.enqueue([*map(describe, inputs)], [describe(result)], *pointers, architecture_as_handle)
    return result


def create_emulated_runner(architecture):
    return partial(run_through_cuda_dispatch, EmulatedStream(architecture))


_CUDA_IMPLEMENTATIONS = [
    pytest.param(create_emulated_runner(75), id="emulated-sm_75", marks=NEEDS_COMPILER),
    pytest.param(create_emulated_runner(90), id="emulated-sm_90", marks=NEEDS_COMPILER),
    pytest.param(run_on_gpu, id="gpu", marks=NEEDS_GPU),
]
_OTHER_IMPLEMENTATIONS = [
    pytest.param(run_on_cpu, id="cpu"),
    pytest.param(run_through_plugin, id="emulated-plugin", marks=NEEDS_COMPILER),
]
parametrize_cuda_implementations = pytest.mark.parametrize("run_operator", _CUDA_IMPLEMENTATIONS)
parametrize_implementations = pytest.mark.parametrize(
    "run_operator", _CUDA_IMPLEMENTATIONS + _OTHER_IMPLEMENTATIONS
)
