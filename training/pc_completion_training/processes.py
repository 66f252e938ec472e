"""Parallel preparation of shapes and samples, in forked processes."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from torch.utils.data import DataLoader

from pc_completion_training.progress import track_progress

CHUNK_SIZE = 16
MIN_CHUNKS_PER_WORKER = 4

Argument = TypeVar("Argument")
Result = TypeVar("Result")


def create_forked_loader(dataset: Any, worker_count: int, **options: Any) -> DataLoader:
    """Create a DataLoader whose workers are forked, and so inherit the shapes and the compiled kernels.

    Args:
        dataset: A map-style dataset.
        worker_count: The number of worker processes, or 0 to load in this process.
        **options: Further arguments of `DataLoader`.

    Returns:
        The loader. The start method is explicit because Python 3.14's default is not fork.
    """
    context = "fork" if worker_count else None
    return DataLoader(dataset, num_workers=worker_count, multiprocessing_context=context, **options)


def map_in_processes(
    function: Callable[[Argument], Result], arguments: Sequence[Argument], description: str
) -> Iterator[Result]:
    """Apply `function` to each argument in parallel.

    The first call runs in this process, so that the workers inherit the kernels that it compiles.

    Args:
        function: Need not be picklable, but its results must be.
        arguments: One argument per call.
        description: The label of the progress bar.

    Yields:
        The results, in the order of `arguments`.
    """
    yield from map(function, arguments[:1])
    remaining = arguments[1:]
    worker_count = min(len(os.sched_getaffinity(0)), len(remaining) // (MIN_CHUNKS_PER_WORKER * CHUNK_SIZE))
    chunks = create_forked_loader(
        remaining, worker_count, batch_size=CHUNK_SIZE, collate_fn=lambda chunk: list(map(function, chunk))
    )
    for results in track_progress(chunks, description):
        yield from results
