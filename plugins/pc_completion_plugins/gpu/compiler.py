"""Compiles CUDA C++ with NVRTC. This requires neither a GPU nor a driver."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from cuda.bindings import nvrtc

from pc_completion_plugins.gpu.kernel import HEADER_DIRECTORY, GpuError, Kernel


@dataclass(frozen=True)
class CompiledKernel:
    cubin: bytes
    report: str
    """The ptxas log of registers, spills and shared memory. Complete only with `bypass_cache`."""


def check_cuda_result(result: tuple[Any, ...]) -> Any:
    """Unwrap the (status, value) tuple that cuda-python calls return.

    Returns:
        The value, or None for a call that has only a status.

    Raises:
        GpuError: The status is an error.
    """
    status, *values = result
    if status:
        raise GpuError(f"CUDA call failed with {status.name}")
    return values[0] if values else None


@cache
def compile_kernel(kernel: Kernel, architecture: int, *, bypass_cache: bool = False) -> CompiledKernel:
    """Compile a kernel to a cubin. PTX is avoided because a driver older than NVRTC rejects it.

    Args:
        kernel: The source file, entry point and macros.
        architecture: The compute capability, such as 89.
        bypass_cache: Disable NVRTC's disk cache, so that the report is complete.

    Returns:
        The cubin and the compiler's log.
    """
    # Headers are passed by content, because NVRTC's include paths must be ASCII.
    headers = [*HEADER_DIRECTORY.glob("*.cuh"), *kernel.source.parent.glob("*.cuh")]
    options = [*kernel.options, f"--gpu-architecture=sm_{architecture}", "--ptxas-options=--verbose"]
    # With a driver installed, NVRTC 12.9 and later cache the cubin but not the ptxas log.
    if bypass_cache and nvrtc.nvrtcVersion()[1:] >= (12, 9):
        options.append("--no-cache")
    program = check_cuda_result(
        nvrtc.nvrtcCreateProgram(
            kernel.source.read_bytes(),
            kernel.source.name.encode(),
            len(headers),
            [header.read_bytes() for header in headers],
            [header.name.encode() for header in headers],
        )
    )
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = bytearray(check_cuda_result(nvrtc.nvrtcGetProgramLogSize(program)))
        check_cuda_result(nvrtc.nvrtcGetProgramLog(program, log))
        report = log.rstrip(b"\0").decode()
        if status:
            raise GpuError(f"NVRTC cannot compile {kernel.name} for sm_{architecture}: {report}")
        cubin = bytearray(check_cuda_result(nvrtc.nvrtcGetCUBINSize(program)))
        check_cuda_result(nvrtc.nvrtcGetCUBIN(program, cubin))
        return CompiledKernel(bytes(cubin), report)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
