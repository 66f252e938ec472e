"""Launches the farthest point sampling kernel."""

from collections.abc import Sequence
from math import ceil
from pathlib import Path

from pc_completion_plugins.gpu.kernel import (
    POINT_DTYPES,
    WARP_SIZE,
    Buffer,
    Kernel,
    Launcher,
    OutputPointers,
    Stream,
)

SOURCE = Path(__file__).with_name("kernel.cu")
MAX_THREADS = 512
MAX_POINTS_PER_THREAD = 16


def compute_workspace_bytes(points_shape: Sequence[int]) -> int:
    """Return the size of the distances of the points that do not fit in registers."""
    batch_size, point_count, _ = points_shape
    return 4 * batch_size * max(point_count - MAX_THREADS * MAX_POINTS_PER_THREAD, 0)


def launch(stream: Stream, output: OutputPointers, points: Buffer, *, count: int, skip_origin: int) -> None:
    batch_size, point_count, _ = points.shape
    # Every warp repeats the final reduction, so small clouds get few warps.
    thread_count = 128 if point_count <= 1024 else 256 if point_count <= 4096 else MAX_THREADS
    points_per_thread = min(ceil(point_count / thread_count), MAX_POINTS_PER_THREAD)
    macros = (
        ("POINTS_PER_THREAD", points_per_thread),
        ("HAS_OVERFLOW", int(point_count > thread_count * points_per_thread)),
    )
    shared_bytes = 2 * (thread_count // WARP_SIZE) * 8  # Two buffers of one Candidate per warp.
    stream.launch(
        Kernel(SOURCE, "farthest_point_sampling", thread_count, macros, shared_bytes),
        (batch_size, 1),
        pointers=(points.address, output.result, output.workspace),
        integers=(point_count, count, skip_origin),
    )


LAUNCHER = Launcher(
    "PcFarthestPointSampling", launch, (POINT_DTYPES,), ("count", "skip_origin"), compute_workspace_bytes
)
