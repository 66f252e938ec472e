"""Runs the unmodified CUDA kernel sources on the CPU, through the real launchers."""

import ctypes
import mmap
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from pc_completion_plugins.gpu.kernel import HEADER_DIRECTORY, KernelArguments

EMULATOR_DIRECTORY = Path(__file__).parent
SHARED_BYTES_LIMITS = {75: 64 * 1024, 87: 163 * 1024, 89: 99 * 1024, 90: 227 * 1024}
# Unfused arithmetic as in `__fmul_rn`; a trap on misaligned or out-of-range access; a longjmp between stacks.
FLAGS = [
    *("-O1", "-shared", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off"),
    *("-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"),
    *("-U_FORTIFY_SOURCE", "-fcf-protection=none"),
]


def allocate_guarded_bytes(size):
    """Allocate NaN-filled memory followed by a guard page, so that an overrun faults."""
    padded = -(-size // 16) * 16
    usable = -(-padded // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = torch.frombuffer(mmap.mmap(-1, usable + mmap.PAGESIZE), dtype=torch.uint8).fill_(0xFF)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.data_ptr() + usable), mmap.PAGESIZE, 0) == 0
    return memory[usable - padded :][:size]


def allocate_guarded_like(tensor):
    return allocate_guarded_bytes(tensor.nbytes).view(tensor.dtype).view(tensor.shape)


@cache
def _compile_kernel(kernel, architecture):
    with tempfile.TemporaryDirectory() as directory:
        library = Path(directory) / "kernel.so"
        includes = [
            f"-I{directory}" for directory in (EMULATOR_DIRECTORY, kernel.source.parent, HEADER_DIRECTORY)
        ]
        macros = [*kernel.options, f"-DKERNEL={kernel.name}", f"-D__CUDA_ARCH__={architecture}0"]
        subprocess.run(
            ["g++", *FLAGS, *includes, *macros, EMULATOR_DIRECTORY / "main.cpp", "-o", library], check=True
        )
        launch = ctypes.CDLL(str(library)).launch
    launch.argtypes = ctypes.c_uint, ctypes.c_uint, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p
    launch.restype = ctypes.c_bool
    return launch


@dataclass(frozen=True)
class EmulatedStream:
    architecture: int

    @property
    def shared_bytes_limit(self):
        return SHARED_BYTES_LIMITS[self.architecture]

    def count_resident_blocks(self, kernel):
        return 2

    def launch(self, kernel, grid, pointers, integers):
        assert kernel.shared_bytes <= self.shared_bytes_limit and min(grid) > 0
        shared, arguments = (
            allocate_guarded_bytes(max(kernel.shared_bytes, 1)),
            KernelArguments(pointers, integers),
        )
        launch = _compile_kernel(kernel, self.architecture)
        assert launch(*grid, shared.data_ptr(), kernel.shared_bytes, arguments.address), "threads diverged"
