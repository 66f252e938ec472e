"""Backend selection. CPU backends replace the GPU ones."""

import subprocess
import sys

import pytest

from pc_completion import backends
from pc_completion.backends import open_backend
from pc_completion.backends.cpu import CpuBackend
from pc_completion.errors import CompletionError
from tests.engine.backends.models import get_model

REQUIRES_NO_GPU = pytest.mark.skipif(backends._has_gpu(), reason="this machine has a GPU")


class FakeGpuBackend(CpuBackend):
    is_closed = False

    def __init__(self, scale=1):
        super().__init__(get_model("multi-tensor"))
        self.scale = scale

    def infer(self, inputs):
        return {name: self.scale * array for name, array in super().infer(inputs).items()}

    def close(self):
        super().close()
        self.is_closed = True


@pytest.fixture
def gpu_backends(monkeypatch):
    """Maps the name of each available GPU backend to its instance, or to the exception that it raises."""
    outcomes = {}

    def create_gpu_backend(name, *settings):
        if isinstance(outcomes[name], Exception):
            raise outcomes[name]
        return outcomes[name]

    monkeypatch.setattr(backends, "_has_gpu", lambda: True)
    monkeypatch.setattr(
        backends, "get_unavailable_reason", lambda name: None if name in outcomes else "not installed"
    )
    monkeypatch.setattr(backends, "_create_gpu_backend", create_gpu_backend)
    return outcomes


def open_test_backend(name):
    return open_backend(name, get_model("multi-tensor"), "float16", 32)


def test_auto_selects_first_available_backend(gpu_backends):
    assert type(open_test_backend("auto")) is CpuBackend
    for name in ("cuda", "tensorrt"):
        gpu_backends[name] = FakeGpuBackend()
        assert open_test_backend("auto") is gpu_backends[name]
        assert not gpu_backends[name].is_closed


def test_auto_skips_failing_backends_and_logs_causes(gpu_backends, caplog):
    gpu_backends.update(tensorrt=OSError("libnvinfer is broken"), cuda=FakeGpuBackend(scale=0))
    assert type(open_test_backend("auto")) is CpuBackend
    assert gpu_backends["cuda"].is_closed
    assert "libnvinfer is broken" in caplog.text and "cuda backend failed: self-check" in caplog.text


def test_named_backend_that_fails_self_check_raises(gpu_backends):
    gpu_backends["cuda"] = FakeGpuBackend(scale=0)
    with pytest.raises(CompletionError, match="the cuda backend failed: self-check of output 'completed'"):
        open_test_backend("cuda")


@REQUIRES_NO_GPU
@pytest.mark.parametrize("name", backends.GPU_BACKENDS)
def test_named_backend_that_is_unavailable_raises(name):
    with pytest.raises(CompletionError, match=f"the {name} backend is not available: there is no NVIDIA GPU"):
        open_test_backend(name)


@REQUIRES_NO_GPU
def test_auto_without_gpu_logs_nothing_and_imports_no_gpu_module():
    program = """
import sys
from pc_completion.model_file import load_model
model, initial_modules = load_model("default"), set(sys.modules)
from pc_completion.backends import open_backend
backend = open_backend("auto", model, "float16", 32)
new_modules = set(sys.modules) - initial_modules
print(backend.name, [name for name in new_modules if name.startswith(("cuda", "onnx", "tensorrt"))])
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("cpu []\n", "")


@pytest.mark.parametrize(
    ("name", "precision", "max_batch", "message"),
    [
        ("gpu", "float16", 1, "backend 'gpu'"),
        ("cpu", "half", 1, "precision 'half'"),
        ("auto", "float16", 0, "max_batch is 0, expected at least 1"),
    ],
)
def test_invalid_settings_raise(name, precision, max_batch, message):
    with pytest.raises(CompletionError, match=message):
        open_backend(name, get_model("multi-tensor"), precision, max_batch)
