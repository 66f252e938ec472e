"""Launches the nearest neighbours kernel."""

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
THREADS = 128


def launch(stream: Stream, output: OutputPointers, query: Buffer, support: Buffer, *, count: int) -> None:
    batch_size, query_count, _ = query.shape
    selection = "RunningMinimum" if count == 1 else f"SortedList<{ceil(count / WARP_SIZE)}>"
    queries_per_warp = 8 if count == 1 else 1
    stream.launch(
        Kernel(
            SOURCE,
            "nearest_neighbours",
            THREADS,
            (("SELECTION", selection), ("QUERIES_PER_WARP", queries_per_warp)),
        ),
        (batch_size * ceil(query_count / (THREADS // WARP_SIZE * queries_per_warp)), 1),
        pointers=(query.address, support.address, output.result),
        integers=(query_count, support.shape[1], count),
    )


LAUNCHER = Launcher("PcNearestNeighbours", launch, (POINT_DTYPES, POINT_DTYPES), ("count",))
