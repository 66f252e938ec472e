"""A profile of a workload by GPU kernel."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from pc_completion.errors import CompletionError


class KernelProfile(NamedTuple):
    """One kernel's launch count and total duration, both per call of the workload."""

    name: str
    launch_count: float
    microseconds: float


def profile_kernels(workload: Callable[[], object], run_count: int = 5) -> list[KernelProfile]:
    """Record a workload's GPU kernels and copies, including those in CUDA graphs, after one warm-up call.

    Args:
        workload: The function to profile.
        run_count: The number of calls to average over.

    Returns:
        One entry per kernel, by descending duration.
    """
    workload()
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        for _ in range(run_count):
            workload()
        torch.cuda.synchronize()
    kernels = [
        KernelProfile(event.key, event.count / run_count, event.self_device_time_total / run_count)
        for event in profiler.key_averages()
        if event.device_type == DeviceType.CUDA
    ]
    if not kernels:
        raise CompletionError("the profiler recorded no GPU kernel: expected a GPU workload, and CUPTI")
    return sorted(kernels, key=lambda kernel: -kernel.microseconds)
