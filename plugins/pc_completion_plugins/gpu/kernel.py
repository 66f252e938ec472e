"""The types that launchers use: kernel descriptions, device buffers and streams."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

WARP_SIZE = 32
HEADER_DIRECTORY = Path(__file__).parent

# The C++ element types that an operator input supports.
POINT_DTYPES = ("float",)
INDEX_DTYPES = ("int",)
FEATURE_DTYPES = ("float", "half")


class GpuError(RuntimeError):
    """A CUDA, NVRTC or TensorRT call failed, or a kernel does not support its arguments."""


class Buffer(NamedTuple):
    """A contiguous device tensor, aligned to 16 bytes. `dtype` is "float", "half" or "int"."""

    address: int
    shape: tuple[int, ...]
    dtype: str


class OutputPointers(NamedTuple):
    """Device addresses of a launch's result and of its workspace."""

    result: int
    workspace: int


@dataclass(frozen=True)
class Kernel:
    """The entry point of a `.cu` file, with its compile-time parameters.

    These never depend on the batch size, so one run at any batch size compiles all of a network's kernels.
    """

    source: Path
    name: str
    threads: int
    macros: tuple[tuple[str, int | str], ...]
    shared_bytes: int = 0

    @property
    def options(self) -> list[str]:
        macros = (("THREADS", self.threads), *self.macros)
        return ["--std=c++17", *(f"-D{name}={value}" for name, value in macros)]


class Stream(Protocol):
    """A queue of work on one GPU."""

    @property
    def architecture(self) -> int:
        """The compute capability, such as 89."""

    @property
    def shared_bytes_limit(self) -> int:
        """The maximum dynamic shared memory per block, in bytes."""

    def count_resident_blocks(self, kernel: Kernel) -> int:
        """Return how many blocks of `kernel` the GPU can run concurrently."""

    def launch(
        self, kernel: Kernel, grid: tuple[int, int], pointers: Sequence[int], integers: Sequence[int]
    ) -> None:
        """Enqueue `kernel` on an (x, y) `grid`. Its parameters are `pointers`, then 32-bit `integers`."""


@dataclass(frozen=True)
class Launcher:
    """An operator's kernel launch, shared by PyTorch and TensorRT.

    Attributes:
        name: The ONNX node type and TensorRT plugin name.
        launch: Takes a `Stream`, `OutputPointers`, one `Buffer` per input, and the attributes by keyword.
        inputs: The supported dtypes of every input.
        attributes: The names of the integer attributes.
        compute_workspace_bytes: Maps the first input's shape to the workspace size.
    """

    name: str
    launch: Callable[..., None]
    inputs: tuple[tuple[str, ...], ...]
    attributes: tuple[str, ...] = ()
    compute_workspace_bytes: Callable[[Sequence[int]], int] = lambda shape: 0

    def supports_dtypes(self, dtypes: Sequence[str]) -> bool:
        """Return whether the leading inputs may have `dtypes`. All feature inputs must share one dtype."""
        pairs = list(zip(dtypes, self.inputs, strict=False))
        feature_dtypes = {dtype for dtype, allowed in pairs if allowed == FEATURE_DTYPES}
        return len(feature_dtypes) <= 1 and all(dtype in allowed for dtype, allowed in pairs)

    def split_arguments(self, arguments: Sequence[Any]) -> tuple[list[Any], dict[str, int]]:
        """Split an operator's positional `arguments` into its inputs and its attributes by name."""
        input_count = len(self.inputs)
        return list(arguments[:input_count]), dict(
            zip(self.attributes, map(int, arguments[input_count:]), strict=True)
        )


class KernelArguments:
    """The `kernelParams` array of cuLaunchKernel. `address` is valid while this object is alive."""

    def __init__(self, pointers: Sequence[int], integers: Sequence[int]) -> None:
        self._values = [*map(ctypes.c_void_p, pointers), *map(ctypes.c_int, integers)]
        self._table = (ctypes.c_void_p * len(self._values))(*map(ctypes.addressof, self._values))
        self.address = ctypes.addressof(self._table)
