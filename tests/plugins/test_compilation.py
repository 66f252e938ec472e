"""NVRTC compiles the kernels that the networks launch, within every target GPU's limits."""

import re
from dataclasses import dataclass, field, replace

import pytest
import torch

from pc_completion_plugins.gpu.kernel import GpuError
from pc_completion_plugins.occupancy.cuda import KERNEL as OCCUPANCY_KERNEL
from tests.plugins.emulator import SHARED_BYTES_LIMITS, EmulatedStream
from tests.plugins.inputs import create_attention_arguments, create_clouds
from tests.plugins.versions import run_through_cuda_dispatch

pytest.importorskip("cuda.bindings")
from pc_completion_plugins.gpu.compiler import compile_kernel

REGISTERS_PER_BLOCK = 65536


@dataclass(frozen=True)
class RecordingStream(EmulatedStream):
    kernels: list = field(default_factory=list)

    def launch(self, kernel, grid, pointers, integers):
        self.kernels.append(kernel)


def create_interpolation_call(dtype):
    points = create_clouds("random", 1, 4)
    return "interpolate", points, points, points.to(dtype), points.int()


def create_attention_call(neighbour_count, widths, dtype, softmax=True):
    return (
        "vector_attention",
        *create_attention_arguments(1, 4, 64, neighbour_count, widths, 1, dtype),
        softmax,
    )


CALLS = {
    **{
        f"sample {n}": ("farthest_point_sampling", create_clouds("random", 1, n), 8, False)
        for n in (512, 2048, 16384)
    },
    **{f"{k} nearest": ("nearest_neighbours", *[create_clouds("random", 1, 64)] * 2, k) for k in (1, 16, 64)},
    "interpolate float16": create_interpolation_call(torch.float16),
    "interpolate float32": create_interpolation_call(torch.float32),
    **{f"attend to {k}": create_attention_call(k, (64, 64, 256), torch.float16) for k in (8, 16, 32, 64)},
    "attend without softmax": create_attention_call(16, (64, 64, 256), torch.float16, softmax=False),
    "attend with 32 channels": create_attention_call(16, (32, 32, 64), torch.float16),
    "attend in float32": create_attention_call(16, (64, 64, 256), torch.float32),
}


def record_kernel(call, architecture):
    stream = RecordingStream(architecture)
    run_through_cuda_dispatch(stream, *call)
    (kernel,) = stream.kernels
    return kernel


@pytest.mark.parametrize("architecture", SHARED_BYTES_LIMITS)
@pytest.mark.parametrize("call", [*CALLS, "occupancy"])
def test_compiles_without_spills(call, architecture):
    kernel = OCCUPANCY_KERNEL if call == "occupancy" else record_kernel(CALLS[call], architecture)
    compiled = compile_kernel(kernel, architecture, bypass_cache=True)
    print(f"{kernel.shared_bytes} bytes of shared memory", compiled.report, sep="\n")
    assert compiled.cubin.startswith(b"\x7fELF")
    assert f"entry function '{kernel.name}' for 'sm_{architecture}'" in compiled.report
    assert "warning" not in compiled.report
    assert " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in compiled.report
    assert int(re.search(r"Used (\d+) registers", compiled.report)[1]) * kernel.threads <= REGISTERS_PER_BLOCK
    assert kernel.shared_bytes <= SHARED_BYTES_LIMITS[architecture]


@pytest.mark.parametrize("architecture", SHARED_BYTES_LIMITS)
def test_float16_attention_uses_tensor_cores_from_sm_80(architecture):
    kernel = record_kernel(CALLS["attend to 16"], architecture)
    assert dict(kernel.macros)["TENSOR_CORES"] == (architecture >= 80)


def test_compile_error_includes_nvrtc_log():
    kernel = record_kernel(CALLS["1 nearest"], 89)
    with pytest.raises(GpuError, match=r"(?s)nearest_neighbours for sm_89.*SELECTION") as raised:
        compile_kernel(replace(kernel, macros=()), 89)
    assert "\0" not in str(raised.value)
