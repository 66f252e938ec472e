"""Wall-clock timing, shared by all benchmarks."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch


class Timing(NamedTuple):
    """The median and 99th percentile of `run_count` durations, in seconds."""

    median: float
    p99: float
    run_count: int


def measure_time(workload: Callable[[], object], seconds: float = 1.0, min_run_count: int = 3) -> Timing:
    """Time a function, after one untimed warm-up call.

    Args:
        workload: The function to time. It must block until its work has finished.
        seconds: The minimum total duration of the timed calls.
        min_run_count: The minimum number of timed calls.

    Returns:
        The statistics of the timed calls.
    """
    workload()
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(durations) < min_run_count or time.perf_counter() < deadline:
        start = time.perf_counter()
        workload()
        durations.append(time.perf_counter() - start)
    return Timing(float(np.median(durations)), float(np.percentile(durations, 99)), len(durations))


def measure_matmul_unit(seconds: float = 1.0) -> float:
    """Measure the matmul unit, which makes timings comparable between CPUs.

    Args:
        seconds: The minimum duration of the measurement.

    Returns:
        The median duration, in seconds, of a float32 product of two 2048 x 2048 matrices.
    """
    matrix = torch.randn(2048, 2048)
    return measure_time(lambda: matrix @ matrix, seconds).median
