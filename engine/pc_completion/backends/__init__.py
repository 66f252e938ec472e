"""Backend selection."""

import ctypes
import logging
from contextlib import ExitStack
from importlib.util import find_spec

import torch

from pc_completion.backends.base import Backend
from pc_completion.backends.cpu import CpuBackend
from pc_completion.backends.precision import check_settings
from pc_completion.backends.self_check import check_against_cpu
from pc_completion.errors import CompletionError
from pc_completion.model_file import Model
from pc_completion_plugins.gpu import TENSORRT_MODULES

GPU_BACKENDS = ("tensorrt", "cuda")
BACKENDS = (*GPU_BACKENDS, "cpu")

_logger = logging.getLogger(__name__)


def get_unavailable_reason(name: str) -> str | None:
    """Return the missing requirement of backend `name`, or None. Without a GPU, this imports nothing."""
    if name == "cpu":
        return None
    if not _has_gpu():
        return "there is no NVIDIA GPU, or no driver for it"
    if not (find_spec("cuda") and find_spec("cuda.bindings")):
        return "the Python package cuda-bindings is not installed"
    if name == "cuda" and not torch.cuda.is_available():
        return f"PyTorch {torch.__version__} cannot use the GPU"
    if name == "tensorrt" and not any(map(find_spec, TENSORRT_MODULES)):
        return "neither TensorRT nor TensorRT-RTX is installed"
    if name == "tensorrt" and not find_spec("tensorrt"):
        return _get_rtx_unavailable_reason()
    return None


def _get_rtx_unavailable_reason() -> str | None:
    """TensorRT-RTX installs on any machine, but does not support some GPUs, such as the H100."""
    try:
        from pc_completion_plugins.gpu.driver import open_device
        from pc_completion_plugins.gpu.tensorrt_library import trt

        architecture = open_device(0).architecture
    except Exception as error:  # A broken driver or library can raise any exception type.
        return f"TensorRT-RTX cannot start: {error}"
    if f"SM{architecture}" not in trt.ComputeCapability.__members__:
        return f"TensorRT-RTX does not support this GPU, sm_{architecture}"
    return None


def open_backend(name: str, model: Model, precision: str, max_batch: int) -> Backend:
    """Create a backend that runs `model`. A GPU backend must pass the self-check.

    Args:
        name: one of `BACKENDS`, or "auto" for the first of them that is available and passes.
        model: the network and its weights.
        precision: "float16" or "float32". The CPU backend always uses float32.
        max_batch: the largest batch that a GPU backend runs at once. Larger batches are split.

    Raises:
        CompletionError: a setting is invalid, or an explicitly named backend is unavailable or fails.
    """
    if name not in ("auto", *BACKENDS):
        raise CompletionError(f"unknown backend '{name}': expected one of auto, {', '.join(BACKENDS)}")
    check_settings(precision, max_batch)
    if name in GPU_BACKENDS:
        if reason := get_unavailable_reason(name):
            raise CompletionError(f"the {name} backend is not available: {reason}")
        return _open_checked_backend(name, model, precision, max_batch)
    if name == "auto" and _has_gpu():
        for candidate in GPU_BACKENDS:
            try:
                return open_backend(candidate, model, precision, max_batch)
            except CompletionError as error:
                _logger.warning("%s; trying the next backend", error)
    return CpuBackend(model)


def _has_gpu() -> bool:
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def _open_checked_backend(name: str, model: Model, precision: str, max_batch: int) -> Backend:
    try:
        with ExitStack() as on_failure:
            backend = _create_gpu_backend(name, model, precision, max_batch)
            on_failure.callback(backend.close)
            check_against_cpu(backend, model, max_batch)
            on_failure.pop_all()
    except Exception as error:  # A broken driver or library can raise any exception type.
        raise CompletionError(f"the {name} backend failed: {error}") from error
    return backend


def _create_gpu_backend(name: str, model: Model, precision: str, max_batch: int) -> Backend:
    if name == "cuda":
        from pc_completion.backends.cuda import CudaBackend

        return CudaBackend(model, precision, max_batch)
    from pc_completion.backends.tensorrt.cache import open_cached_backend

    return open_cached_backend(model, precision, max_batch)
