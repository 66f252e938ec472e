"""The base of the GPU backends: fixed buffers, and one CUDA graph for each of a few batch sizes."""

import os
import threading
from abc import abstractmethod
from bisect import bisect_left

from pc_completion.backends.base import Backend, NamedArrays
from pc_completion.errors import CompletionError
from pc_completion.networks.base import PARTIAL


def list_graph_sizes(max_batch: int) -> list[int]:
    """Return the batch sizes that get a CUDA graph: the powers of two below `max_batch`, and `max_batch`."""
    return [*(2**exponent for exponent in range((max_batch - 1).bit_length())), max_batch]


class ReplayingBackend(Backend):
    """Pads a batch to the next size that has a graph, and splits a batch larger than `max_batch`.

    Subclasses capture every graph in their constructor, so `infer` never waits for a capture.
    """

    # Pinned host memory, (max_batch, ...) for each tensor.
    _host_inputs: NamedArrays
    _host_outputs: NamedArrays

    def __init__(self, max_batch: int) -> None:
        self._graph_sizes = list_graph_sizes(max_batch)
        self._lock = threading.Lock()
        self._closed = False
        self._process_id = os.getpid()

    @abstractmethod
    def _replay_graph(self, row_count: int, graph_size: int) -> None:
        """Upload `row_count` rows of each input, replay the graph, download the outputs, and synchronise."""

    @abstractmethod
    def _release_resources(self) -> None:
        """Free the graphs and the device memory."""

    def _infer_into(self, inputs: NamedArrays, outputs: NamedArrays) -> None:
        # Checked before taking the lock, which another thread may have held during the fork.
        if os.getpid() != self._process_id:
            raise CompletionError(
                f"the {self.name} backend was created in process {self._process_id}, and CUDA does not "
                "survive a fork: use multiprocessing's 'spawn' start method"
            )
        batch_size, max_batch = len(inputs[PARTIAL]), self._graph_sizes[-1]
        with self._lock:
            if self._closed:
                raise CompletionError(f"the {self.name} backend is closed")
            for start in range(0, batch_size, max_batch):
                row_count = min(max_batch, batch_size - start)
                rows = slice(start, start + row_count)
                for name, buffer in self._host_inputs.items():
                    buffer[:row_count] = inputs[name][rows] if name in inputs else 0
                self._replay_graph(row_count, self._graph_sizes[bisect_left(self._graph_sizes, row_count)])
                for name, buffer in self._host_outputs.items():
                    outputs[name][rows] = buffer[:row_count]

    def close(self) -> None:
        if os.getpid() != self._process_id:
            return
        with self._lock:
            if not self._closed:
                self._closed = True
                del self._host_inputs, self._host_outputs
                self._release_resources()
