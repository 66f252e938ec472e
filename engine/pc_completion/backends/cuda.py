"""The `cuda` backend: the network in PyTorch, on the project's kernels."""

import torch
from torch import Tensor, nn

from pc_completion.backends.precision import create_inference_network
from pc_completion.backends.replay import ReplayingBackend
from pc_completion.model_file import Model
from pc_completion.networks.base import Inference, TensorShapes, replace_modules
from pc_completion.networks.fused_linear import FusedLinear

DEVICE = torch.device("cuda", 0)


def create_cuda_network(model: Model, precision: str) -> Inference:
    """Return the network that this backend captures, with fused linear layers, still on the CPU."""
    network = create_inference_network(model, precision)
    replace_modules(network, nn.Linear, FusedLinear)
    return network


def _allocate_tensors(shapes: TensorShapes, max_batch: int, *, pinned: bool) -> dict[str, Tensor]:
    device = "cpu" if pinned else DEVICE
    return {
        name: torch.zeros((max_batch, *shape), dtype=torch.float32, device=device, pin_memory=pinned)
        for name, shape in shapes.items()
    }


class CudaBackend(ReplayingBackend):
    name = "cuda"

    @torch.no_grad()
    def __init__(self, model: Model, precision: str, max_batch: int) -> None:
        super().__init__(max_batch)
        self.input_shapes, self.output_shapes = model.network.input_shapes, model.network.output_shapes
        self._stream = torch.cuda.Stream(DEVICE)
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}
        with torch.cuda.stream(self._stream):
            self._network = create_cuda_network(model, precision).to(DEVICE)
            self._device_inputs = _allocate_tensors(self.input_shapes, max_batch, pinned=False)
            self._device_outputs = _allocate_tensors(self.output_shapes, max_batch, pinned=False)
            # The graphs never run concurrently, so they share one memory pool, sized by the largest.
            memory_pool = torch.cuda.graph_pool_handle()
            for graph_size in reversed(self._graph_sizes):
                self._enqueue_network(graph_size)  # Library initialisation is illegal during a capture.
                graph = self._graphs[graph_size] = torch.cuda.CUDAGraph()
                with torch.cuda.graph(
                    graph, pool=memory_pool, stream=self._stream, capture_error_mode="thread_local"
                ):
                    self._enqueue_network(graph_size)
        self._pinned_inputs = _allocate_tensors(self.input_shapes, max_batch, pinned=True)
        self._pinned_outputs = _allocate_tensors(self.output_shapes, max_batch, pinned=True)
        self._host_inputs = {name: tensor.numpy() for name, tensor in self._pinned_inputs.items()}
        self._host_outputs = {name: tensor.numpy() for name, tensor in self._pinned_outputs.items()}
        for graph_size in self._graph_sizes:
            self._replay_graph(0, graph_size)  # A graph's first launch uploads it.

    def _enqueue_network(self, batch_size: int) -> None:
        inputs = {name: tensor[:batch_size] for name, tensor in self._device_inputs.items()}
        for name, tensor in self._network.compute_outputs(inputs).items():
            self._device_outputs[name][:batch_size] = tensor

    @torch.inference_mode()
    def _replay_graph(self, row_count: int, graph_size: int) -> None:
        with torch.cuda.stream(self._stream):
            for name, tensor in self._pinned_inputs.items():
                self._device_inputs[name][:row_count].copy_(tensor[:row_count], non_blocking=True)
            self._graphs[graph_size].replay()
            for name, tensor in self._pinned_outputs.items():
                tensor[:row_count].copy_(self._device_outputs[name][:row_count], non_blocking=True)
        self._stream.synchronize()

    def _release_resources(self) -> None:
        del self._graphs, self._network, self._device_inputs, self._device_outputs
        del self._pinned_inputs, self._pinned_outputs
        torch.cuda.empty_cache()
