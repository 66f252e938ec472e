"""Launches the occupancy kernel."""

from math import ceil
from pathlib import Path

from pc_completion_plugins.gpu.kernel import Buffer, Kernel, Stream
from pc_completion_plugins.occupancy import reference

_MACROS = ("HALF_SPACE_COUNT", "NEIGHBOUR_COUNT", "OFFSET_SCALE", "DISTANCE_WEIGHT")
# A grid has a few thousand queries, so small blocks reach more multiprocessors.
KERNEL = Kernel(
    Path(__file__).with_name("kernel.cu"),
    "evaluate_occupancy",
    32,
    tuple(
        (name, f"{value}f" if isinstance(value := getattr(reference, name), float) else value)
        for name in _MACROS
    ),
)


def launch(stream: Stream, result_address: int, field: Buffer, queries: Buffer) -> None:
    """Write the (Q,) logits of `field` (S, FIELD_WIDTH) at `queries` (Q, 3), Q >= 1. All are float32."""
    stream.launch(
        KERNEL,
        (ceil(queries.shape[0] / KERNEL.threads), 1),
        pointers=(field.address, queries.address, result_address),
        integers=(field.shape[0], queries.shape[0]),
    )
