"""A pool of single-threaded workers that survives a fork."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import torch

from pc_completion_plugins.jit import limit_threads_after_fork

Element = TypeVar("Element")
Result = TypeVar("Result")

# More threads than this only contend for the interpreter lock between their kernels.
MAX_WORKER_COUNT = 8


def get_worker_count() -> int:
    """Return the number of threads for one stage, which follows PyTorch's setting."""
    return min(torch.get_num_threads(), MAX_WORKER_COUNT)


class Executor:
    """Runs functions on the calling thread."""

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Return the future result of `function(*arguments)`. Calls start in the order of submission."""
        future: Future[Result] = Future()
        future.set_result(function(*arguments))
        return future

    def map(self, function: Callable[[Element], Result], elements: Iterable[Element]) -> list[Result]:
        """Return `function` of each element, in order."""
        return list(map(function, elements))


SERIAL_EXECUTOR = Executor()


class ThreadPool(Executor):
    """Each worker uses one PyTorch thread, so one busy core does not stall the others.

    Args:
        worker_count: The number of threads.
    """

    def __init__(self, worker_count: int) -> None:
        limit_threads_after_fork()
        self._process_id = os.getpid()
        self._executor, self._worker_count = ThreadPoolExecutor(worker_count), worker_count
        thread_count, barrier = torch.get_num_threads(), threading.Barrier(worker_count)

        def initialise_worker(_: int) -> None:
            torch.get_num_threads()  # A thread's first call adopts the process's setting.
            torch.set_num_threads(1)
            barrier.wait()

        list(self._executor.map(initialise_worker, range(worker_count)))
        torch.set_num_threads(thread_count)  # New threads inherit the most recent setting.

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Schedule `function(*arguments)`. A forked child has no workers, and runs it at once."""
        submit = self._executor.submit if os.getpid() == self._process_id else super().submit
        return submit(function, *arguments)

    def map(self, function: Callable[[Element], Result], elements: Iterable[Element]) -> list[Result]:
        # One task per worker, not per element: a future costs as much as a small kernel.
        pending = deque(enumerate(elements))
        results: list[Any] = [None] * len(pending)

        def drain_queue() -> None:
            while True:
                try:
                    index, element = pending.popleft()
                except IndexError:
                    return
                results[index] = function(element)

        futures = [self.submit(drain_queue) for _ in range(min(self._worker_count, len(pending)))]
        wait(futures)
        for future in futures:
            future.result()
        return results

    def shutdown(self) -> None:
        """Wait for the running calls, and stop the workers."""
        if os.getpid() == self._process_id:
            self._executor.shutdown()
