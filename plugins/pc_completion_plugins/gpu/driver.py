"""The CUDA driver: devices, their primary contexts, and kernel launches."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from cuda.bindings import driver

from pc_completion_plugins.gpu.compiler import check_cuda_result, compile_kernel
from pc_completion_plugins.gpu.kernel import GpuError, Kernel, KernelArguments


class Device:
    """One GPU, accessed through the primary context that PyTorch, CuPy and TensorRT also use."""

    def __init__(self, ordinal: int) -> None:
        check_cuda_result(driver.cuInit(0))
        handle = check_cuda_result(driver.cuDeviceGet(ordinal))

        def get_attribute(name: str) -> int:
            key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return check_cuda_result(driver.cuDeviceGetAttribute(key, handle))

        self.name: str = check_cuda_result(driver.cuDeviceGetName(256, handle)).partition(b"\0")[0].decode()
        self.driver_version: int = check_cuda_result(driver.cuDriverGetVersion())
        self.architecture = 10 * get_attribute("COMPUTE_CAPABILITY_MAJOR") + get_attribute(
            "COMPUTE_CAPABILITY_MINOR"
        )
        self.multiprocessors = get_attribute("MULTIPROCESSOR_COUNT")
        self.shared_bytes_limit = get_attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        # Never released: loaded modules must stay valid until the process exits.
        self._context = check_cuda_result(driver.cuDevicePrimaryCtxRetain(handle))
        self._process_id = os.getpid()

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Push this device's context on the calling thread, and pop it on exit."""
        if os.getpid() != self._process_id:
            raise GpuError(
                f"CUDA was initialised in process {self._process_id} and cannot be used in a forked child: "
                "use the 'spawn' start method"
            )
        check_cuda_result(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()


@cache
def open_device(ordinal: int) -> Device:
    """Return the process-wide `Device` for a CUDA device ordinal."""
    return Device(ordinal)


@cache
def _load_function(kernel: Kernel, device: Device) -> Any:
    module = check_cuda_result(driver.cuModuleLoadData(compile_kernel(kernel, device.architecture).cubin))
    function = check_cuda_result(driver.cuModuleGetFunction(module, kernel.name.encode()))
    shared_limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    check_cuda_result(driver.cuFuncSetAttribute(function, shared_limit, kernel.shared_bytes))
    return function


@dataclass(frozen=True)
class DriverStream:
    """A `Stream` over a CUDA stream handle that PyTorch or TensorRT owns."""

    device: Device
    handle: int

    @classmethod
    def from_handle(cls, handle: int) -> "DriverStream":
        return cls(open_device(int(check_cuda_result(driver.cuCtxGetDevice()))), handle)

    @property
    def architecture(self) -> int:
        return self.device.architecture

    @property
    def shared_bytes_limit(self) -> int:
        return self.device.shared_bytes_limit

    def count_resident_blocks(self, kernel: Kernel) -> int:
        with self.device.activate():
            per_multiprocessor = check_cuda_result(
                driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    _load_function(kernel, self.device), kernel.threads, kernel.shared_bytes
                )
            )
        return per_multiprocessor * self.device.multiprocessors

    def launch(
        self, kernel: Kernel, grid: tuple[int, int], pointers: Sequence[int], integers: Sequence[int]
    ) -> None:
        arguments = KernelArguments(pointers, integers)
        with self.device.activate():
            check_cuda_result(
                driver.cuLaunchKernel(
                    _load_function(kernel, self.device),
                    *(*grid, 1),
                    *(kernel.threads, 1, 1),
                    kernel.shared_bytes,
                    driver.CUstream(self.handle),
                    arguments.address,
                    0,
                )
            )
