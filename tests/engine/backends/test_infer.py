"""`Backend.infer` on a network with two inputs and two outputs. CUDA is faked on the CPU."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import torch

from pc_completion.backends.cpu import CpuBackend
from pc_completion.backends.cuda import CudaBackend
from pc_completion.errors import CompletionError
from tests.engine.backends.fake_torch_cuda import patch_torch_cuda
from tests.engine.backends.models import create_random_inputs, get_model

MODEL = get_model("multi-tensor")


@pytest.fixture(params=["cpu", "cuda"])
def backend(request, monkeypatch):
    if request.param == "cuda":
        patch_torch_cuda(monkeypatch)
    with closing(
        CpuBackend(MODEL) if request.param == "cpu" else CudaBackend(MODEL, "float32", 6)
    ) as backend:
        yield backend


@torch.no_grad()
def assert_matches_network(outputs, inputs):
    expected = MODEL.network.compute_outputs(**{name: torch.tensor(array) for name, array in inputs.items()})
    torch.testing.assert_close({name: torch.from_numpy(array) for name, array in outputs.items()}, expected)


def test_outputs_match_network_and_survive_later_calls(backend):
    batches = [create_random_inputs(MODEL, batch_size) for batch_size in (1, 3, 6, 17, 2)]
    for outputs, inputs in [(backend.infer(inputs), inputs) for inputs in batches]:
        assert_matches_network(outputs, inputs)


def test_omitted_input_equals_zeros_after_call_that_had_it(backend):
    inputs = create_random_inputs(MODEL, 3)
    backend.infer(inputs)
    assert_matches_network(
        backend.infer({"partial": inputs["partial"]}), inputs | {"context": np.zeros((3, 4, 5), np.float32)}
    )


def test_float64_reversed_and_read_only_inputs_are_accepted(backend):
    inputs = create_random_inputs(MODEL, 3)
    context = inputs["context"][::-1].copy()[::-1]
    context.flags.writeable = False
    assert_matches_network(
        backend.infer({"partial": inputs["partial"].astype(float), "context": context}), inputs
    )


def test_empty_batch_gives_empty_outputs(backend):
    outputs = backend.infer(create_random_inputs(MODEL, 0))
    assert {name: array.shape for name, array in outputs.items()} == {
        "completed": (0, 6, 3),
        "features": (0, 2, 7),
    }


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"context": (2, 4, 5)}, r"names \['context'\], expected 'partial'"),
        (
            {"partial": (2, 12, 3), "colour": (2, 3)},
            r"'colour'.*no names other than \['partial', 'context'\]",
        ),
        ({"partial": (2, 11, 3)}, r"'partial' has shape \(2, 11, 3\), expected \(2, 12, 3\)"),
        ({"partial": (2, 12, 3), "context": (1, 4, 5)}, r"has shape \(1, 4, 5\), expected \(2, 4, 5\)"),
    ],
)
def test_invalid_inputs_raise(backend, shapes, message):
    with pytest.raises(CompletionError, match=message):
        backend.infer({name: np.zeros(shape, np.float32) for name, shape in shapes.items()})


def test_closed_backend_raises(backend):
    backend.close()
    backend.close()
    with pytest.raises(CompletionError, match=f"the {backend.name} backend is closed"):
        backend.infer(create_random_inputs(MODEL, 1))


@pytest.mark.parametrize(
    ("max_batch", "batch_size", "expected_calls"),
    [
        (32, 0, []),
        (32, 5, [(5, 8)]),
        (32, 65, [(32, 32), (32, 32), (1, 1)]),
        (6, 11, [(6, 6), (5, 6)]),
        (1, 2, [(1, 1), (1, 1)]),
    ],
)
def test_batches_are_padded_to_graph_size_and_split_at_max_batch(
    monkeypatch, max_batch, batch_size, expected_calls
):
    patch_torch_cuda(monkeypatch)
    backend, calls = CudaBackend(MODEL, "float32", max_batch), []
    monkeypatch.setattr(backend, "_replay_graph", lambda *sizes: calls.append(sizes))
    backend.infer(create_random_inputs(MODEL, batch_size))
    assert calls == expected_calls


FORK_PROGRAM = """
import multiprocessing
import pytest
from pc_completion.backends.cpu import CpuBackend
from pc_completion.backends.cuda import CudaBackend
from pc_completion.errors import CompletionError
from tests.engine.backends.fake_torch_cuda import patch_torch_cuda
from tests.engine.backends.models import assert_outputs_close, create_random_inputs, get_model

model = get_model("default")
cpu_backend = CpuBackend(model)
batches = [create_random_inputs(model, batch_size) for batch_size in (1, 5)]
expected_outputs = [cpu_backend.infer(inputs) for inputs in batches]
patch_torch_cuda(pytest.MonkeyPatch())
gpu_backend = CudaBackend(get_model("multi-tensor"), "float32", 1)

def run_child():
    for backend in (cpu_backend, CpuBackend(model)):
        for inputs, expected in zip(batches, expected_outputs):
            assert_outputs_close(backend.infer(inputs), expected)
        backend.close()
    with pytest.raises(CompletionError, match="spawn"):
        gpu_backend.infer(create_random_inputs(get_model("multi-tensor"), 1))
    gpu_backend.close()

child = multiprocessing.get_context("fork").Process(target=run_child, daemon=True)
with gpu_backend._lock:
    child.start()
child.join(600)
assert child.exitcode == 0
assert_outputs_close(cpu_backend.infer(batches[1]), expected_outputs[1])
"""


def test_after_fork_cpu_backend_works_and_gpu_backend_raises(request):
    subprocess.run([sys.executable, "-c", FORK_PROGRAM], cwd=request.config.rootpath, check=True)
