"""Launches the interpolation kernel."""

from math import ceil
from pathlib import Path

from pc_completion_plugins.gpu.kernel import (
    FEATURE_DTYPES,
    INDEX_DTYPES,
    POINT_DTYPES,
    WARP_SIZE,
    Buffer,
    Kernel,
    Launcher,
    OutputPointers,
    Stream,
)

SOURCE = Path(__file__).with_name("kernel.cu")
THREADS = 256


def launch(
    stream: Stream,
    output: OutputPointers,
    query: Buffer,
    support: Buffer,
    features: Buffer,
    neighbours: Buffer,
) -> None:
    batch_size, query_count, _ = query.shape
    _, support_count, channel_count = features.shape
    stream.launch(
        Kernel(SOURCE, "interpolate", THREADS, (("FEATURE", features.dtype),)),
        (ceil(batch_size * query_count / (THREADS // WARP_SIZE)), 1),
        pointers=(query.address, support.address, features.address, neighbours.address, output.result),
        integers=(batch_size, query_count, support_count, channel_count),
    )


LAUNCHER = Launcher("PcInterpolate", launch, (POINT_DTYPES, POINT_DTYPES, FEATURE_DTYPES, INDEX_DTYPES))
