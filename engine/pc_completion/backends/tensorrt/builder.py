"""Builds an engine in this process. Call it through `build_subprocess`, since TensorRT can abort."""

from typing import Any

from pc_completion.backends import get_unavailable_reason
from pc_completion.backends.onnx_export import export_onnx
from pc_completion.backends.tensorrt.build_subprocess import BuildRequest
from pc_completion.errors import CompletionError
from pc_completion_plugins.gpu.driver import open_device
from pc_completion_plugins.gpu.tensorrt_library import IS_RTX, LOGGER, trt
from pc_completion_plugins.tensorrt_plugins import register_plugins

# The batch size for which TensorRT selects its kernels.
OPTIMAL_BATCH_SIZE = 8


def build_engine(request: BuildRequest) -> bytes:
    """Return a serialised engine for batch sizes from 1 to `request.max_batch`."""
    _check_target(request.architecture)
    register_plugins()
    builder = trt.Builder(LOGGER)
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # TF32 would round coordinates to 10 mantissa bits.
    if IS_RTX:
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # Required for CUDA graph capture.
        config.num_compute_capabilities = 1
        if not config.set_compute_capability(_get_rtx_target(request.architecture), 0):
            raise CompletionError(
                f"TensorRT-RTX rejected the architecture {request.architecture or 'of this GPU'}"
            )

    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, LOGGER)
    onnx_model = export_onnx(request.model, request.precision, all_tensors=request.all_tensors)
    serialised_onnx = onnx_model.SerializeToString()  # The parsed network refers to these bytes.
    if not parser.parse(serialised_onnx):
        causes = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise CompletionError(f"TensorRT cannot parse the exported network: {causes}")

    profile = builder.create_optimization_profile()
    batch_sizes = 1, min(OPTIMAL_BATCH_SIZE, request.max_batch), request.max_batch
    for name in (network.get_input(index).name for index in range(network.num_inputs)):
        profile.set_shape(
            name, *((batch_size, *request.model.network.input_shapes[name]) for batch_size in batch_sizes)
        )
    config.add_optimization_profile(profile)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise CompletionError("TensorRT cannot build the engine")
    return bytes(engine)


def _check_target(architecture: int | None) -> None:
    if IS_RTX and architecture is not None:
        return
    if reason := get_unavailable_reason("tensorrt"):
        raise CompletionError(f"{reason}; only TensorRT-RTX builds for another machine, with --arch")
    local_architecture = open_device(0).architecture
    if architecture not in (None, local_architecture):
        raise CompletionError(
            f"TensorRT builds only for the local GPU, sm_{local_architecture}, not sm_{architecture}"
        )


def _get_rtx_target(architecture: int | None) -> Any:
    targets = trt.ComputeCapability.__members__
    if architecture is None:
        return targets["CURRENT"]
    if f"SM{architecture}" not in targets:
        supported = ", ".join(name.removeprefix("SM") for name in targets if name.startswith("SM"))
        raise CompletionError(
            f"TensorRT-RTX cannot build for architecture {architecture}: expected one of {supported}"
        )
    return targets[f"SM{architecture}"]
