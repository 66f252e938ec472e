"""Durations by stage. The node imports this before it is configured, so it must not load PyTorch."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def time_stage(stage_seconds: dict[str, float], stage: str) -> Iterator[None]:
    """Add the duration of the `with` block to `stage_seconds[stage]`."""
    start = time.perf_counter()
    yield
    stage_seconds[stage] = stage_seconds.get(stage, 0.0) + time.perf_counter() - start
