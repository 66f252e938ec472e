"""Launches the vector attention kernel, on tensor cores where the GPU and the sizes allow."""

from dataclasses import replace
from math import ceil
from pathlib import Path

from pc_completion_plugins.gpu.kernel import (
    FEATURE_DTYPES,
    INDEX_DTYPES,
    POINT_DTYPES,
    WARP_SIZE,
    Buffer,
    GpuError,
    Kernel,
    Launcher,
    OutputPointers,
    Stream,
)

SOURCE = Path(__file__).with_name("kernel.cu")
THREADS = 256
SCALAR_TILE_EDGES = 64
# More channels than this do not fit in a warp's registers.
MAX_TENSOR_CORE_CHANNELS = 64


def launch(
    stream: Stream,
    output: OutputPointers,
    query_xyz: Buffer,
    support_xyz: Buffer,
    q: Buffer,
    k: Buffer,
    v: Buffer,
    neighbours: Buffer,
    *parameters: Buffer,
    softmax: int,
) -> None:
    batch_size, query_count, neighbour_count = neighbours.shape
    channel_count = q.shape[2]
    position_hidden, _, weight_hidden, output_count = (bias.shape[0] for bias in parameters[1::2])
    macros: dict[str, int | str] = {
        "FEATURE": q.dtype,
        "CHANNELS": channel_count,
        "POSITION_HIDDEN": position_hidden,
        "WEIGHT_HIDDEN": weight_hidden,
        "SOFTMAX": softmax,
    }
    kernel = Kernel(SOURCE, "vector_attention", THREADS, tuple(macros.items()))

    # The size of SharedMlps: three float16 matrices, then the float32 biases and offset weights.
    mlp_bytes = 2 * channel_count * (position_hidden + 2 * weight_hidden)
    mlp_bytes += 4 * (4 * position_hidden + weight_hidden + 2 * channel_count)
    if (
        q.dtype == "half"
        and stream.architecture >= 80
        and channel_count <= MAX_TENSOR_CORE_CHANNELS
        and not any(width % 16 for width in (channel_count, position_hidden, weight_hidden))
        and mlp_bytes <= stream.shared_bytes_limit
    ):
        kernel, block_count = _configure_tensor_core_kernel(
            stream, replace(kernel, shared_bytes=mlp_bytes), batch_size * query_count, neighbour_count
        )
    else:
        kernel, block_count = _configure_scalar_kernel(
            stream, kernel, batch_size * query_count, neighbour_count, channel_count
        )

    inputs = (query_xyz, support_xyz, q, k, v, neighbours, *parameters)
    stream.launch(
        kernel,
        (block_count, output_count // channel_count),
        pointers=(*(buffer.address for buffer in inputs), output.result),
        integers=(batch_size, query_count, support_xyz.shape[1], neighbour_count),
    )


def _configure_tensor_core_kernel(
    stream: Stream, kernel: Kernel, total_query_count: int, neighbour_count: int
) -> tuple[Kernel, int]:
    groups_per_query = next((groups for groups in (1, 2, 4) if 4 * groups >= neighbour_count), 8)
    macros = (
        ("TENSOR_CORES", 1),
        ("GROUPS_PER_QUERY", groups_per_query),
        ("PASSES", ceil(neighbour_count / (4 * groups_per_query))),
    )
    kernel = replace(kernel, macros=(*kernel.macros, *macros))
    queries_per_block = THREADS // WARP_SIZE * (8 // groups_per_query)
    # Every block copies the weights, so the grid is limited to the resident block count.
    return kernel, min(ceil(total_query_count / queries_per_block), stream.count_resident_blocks(kernel))


def _configure_scalar_kernel(
    stream: Stream, kernel: Kernel, total_query_count: int, neighbour_count: int, channel_count: int
) -> tuple[Kernel, int]:
    tile_bytes = 4 * SCALAR_TILE_EDGES * ((16 * ceil(channel_count / 16) + 4) + (64 + 4))  # The size of Tile.
    if neighbour_count > SCALAR_TILE_EDGES or tile_bytes > stream.shared_bytes_limit:
        raise GpuError(
            f"vector_attention supports at most {SCALAR_TILE_EDGES} neighbours and "
            f"{stream.shared_bytes_limit} bytes of shared memory on this GPU, "
            f"got {neighbour_count} neighbours and {tile_bytes} bytes for {channel_count} channels"
        )
    kernel = replace(kernel, macros=(*kernel.macros, ("TENSOR_CORES", 0)), shared_bytes=tile_bytes)
    return kernel, ceil(total_query_count / (SCALAR_TILE_EDGES // neighbour_count))


LAUNCHER = Launcher(
    "PcVectorAttention",
    launch,
    (POINT_DTYPES, POINT_DTYPES, *[FEATURE_DTYPES] * 3, INDEX_DTYPES, *[FEATURE_DTYPES] * 8),
    ("softmax",),
)
