"""Runs `CudaBackend` on the CPU. A fake graph records operators and replays them on the same tensors.

This tests the backend's buffers and capture order, not CUDA.
"""

from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pc_completion.backends import cuda


class FakeGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        output = operator(*args, **kwargs or {})
        if not operator.is_view:
            self.calls.append((operator, args, kwargs or {}, output))
        return output

    def replay(self):
        for operator, args, kwargs, output in self.calls:
            output.copy_(operator(*args, **kwargs))


def patch_torch_cuda(monkeypatch):
    create_zeros = torch.zeros
    monkeypatch.setattr(cuda, "DEVICE", torch.device("cpu"))
    monkeypatch.setattr(
        torch, "zeros", lambda *args, pin_memory=False, **kwargs: create_zeros(*args, **kwargs)
    )
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: SimpleNamespace(synchronize=lambda: None))
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", FakeGraph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, pool, stream, capture_error_mode: graph)
