"""The `cpu` backend."""

import torch

from pc_completion.backends.base import Backend, NamedArrays
from pc_completion.backends.cpu_layers import pack_layers
from pc_completion.errors import CompletionError
from pc_completion.model_file import Model
from pc_completion.networks.base import PARTIAL, Inference
from pc_completion.thread_pool import ThreadPool, get_worker_count

# The activations of a larger chunk overflow the processor's cache.
MAX_CHUNK_POINT_COUNT = 3072


class CpuBackend(Backend):
    """Runs the network in float32. A batch is split into chunks, which run on single-threaded workers."""

    name = "cpu"

    def __init__(self, model: Model) -> None:
        self.input_shapes, self.output_shapes = model.network.input_shapes, model.network.output_shapes
        self._network = Inference(model.network)
        pack_layers(self._network)
        self._max_chunk_size = max(1, MAX_CHUNK_POINT_COUNT // model.network.config.input_points)
        self._worker_count = get_worker_count()
        self._workers = ThreadPool(self._worker_count)
        self._closed = False

    def _infer_into(self, inputs: NamedArrays, outputs: NamedArrays) -> None:
        if self._closed:
            raise CompletionError(f"the {self.name} backend is closed")
        batch_size = len(inputs[PARTIAL])
        # Every worker gets the same number of chunks, whose sizes differ by at most 1.
        round_count = -(-batch_size // (self._max_chunk_size * self._worker_count))
        chunk_count = min(batch_size, round_count * self._worker_count)

        @torch.inference_mode()
        def infer_chunk(index: int) -> None:
            rows = slice(index * batch_size // chunk_count, (index + 1) * batch_size // chunk_count)
            tensors = {name: torch.from_numpy(array[rows]) for name, array in inputs.items()}
            for name, tensor in self._network.compute_outputs(tensors).items():
                outputs[name][rows] = tensor.numpy()

        # One large cloud has enough work in each operator for several threads.
        use_intra_op_threads = self._max_chunk_size == 1 and batch_size < self._worker_count
        map_chunks = map if use_intra_op_threads else self._workers.map
        list(map_chunks(infer_chunk, range(chunk_count)))

    def close(self) -> None:
        self._closed = True
        self._workers.shutdown()
