"""Streams and memory that an `ExitStack` frees. A context must be active, both now and then."""

import ctypes
from contextlib import ExitStack
from math import prod
from typing import Any

import numpy as np
from cuda.bindings import driver

from pc_completion_plugins.gpu.compiler import check_cuda_result


def create_stream(resources: ExitStack) -> Any:
    """Return a stream that does not synchronise with the default one."""
    stream = check_cuda_result(driver.cuStreamCreate(int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))
    resources.callback(driver.cuStreamDestroy, stream)
    return stream


def allocate_device_memory(resources: ExitStack, byte_count: int, stream: Any) -> Any:
    """Return the address of device memory, which `stream` fills with zeros."""
    address = check_cuda_result(driver.cuMemAlloc(byte_count))
    resources.callback(driver.cuMemFree, address)
    check_cuda_result(driver.cuMemsetD8Async(address, 0, byte_count, stream))
    return address


def allocate_pinned_array(resources: ExitStack, shape: tuple[int, ...]) -> np.ndarray:
    """Return a zero-filled float32 array in page-locked host memory."""
    array_type = ctypes.c_float * prod(shape)
    address = check_cuda_result(driver.cuMemAllocHost(ctypes.sizeof(array_type)))
    resources.callback(driver.cuMemFreeHost, address)
    array = np.ctypeslib.as_array(array_type.from_address(int(address))).reshape(shape)
    array.fill(0)
    return array


def upload_array(array: np.ndarray, address: Any, stream: Any) -> None:
    """Enqueue a copy of the pinned, contiguous `array` to the device `address`."""
    check_cuda_result(driver.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, stream))


def download_array(array: np.ndarray, address: Any, stream: Any) -> None:
    """Enqueue a copy from the device `address` that fills the pinned, contiguous `array`."""
    check_cuda_result(driver.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, stream))
