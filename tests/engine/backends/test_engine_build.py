import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from pc_completion import backends
from pc_completion.backends.tensorrt import build_subprocess
from pc_completion.backends.tensorrt.build_subprocess import BuildRequest, build_in_subprocess
from pc_completion.errors import CompletionError
from pc_completion_ros.cli import app
from tests.engine.backends.models import get_model
from tests.plugins.versions import import_plugins

OPERATORS = b"PcFarthestPointSampling", b"PcNearestNeighbours", b"PcVectorAttention"


@pytest.fixture
def trt():
    return import_plugins().trt


@pytest.fixture
def rtx(trt):
    if trt.__name__ == "tensorrt":
        pytest.skip("only TensorRT-RTX builds without the target GPU")


def build_engine(name, *settings, **named_settings):
    return build_in_subprocess(BuildRequest(get_model(name), *settings, **named_settings))


def test_command_builds_default_model_in_float16(rtx, tmp_path):
    output_path = tmp_path / "default.engine"
    CliRunner().invoke(app, ["build-engine", "--arch", "89", "-o", str(output_path)], catch_exceptions=False)
    engine = output_path.read_bytes()
    assert all(name in engine for name in (*OPERATORS, b"skip_origin"))


@pytest.mark.parametrize(
    ("name", "precision", "max_batch", "architecture", "expected_strings"),
    [
        ("cra-pcn", "float32", 4, 120, (*OPERATORS, b"PcInterpolate")),
        ("shapeformer", "float16", 1, 75, OPERATORS),
        ("multi-tensor", "float16", 6, 89, (b"partial", b"context", b"completed", b"features")),
    ],
    ids=["cra-pcn", "shapeformer", "multi-tensor"],
)
def test_other_networks_build(rtx, name, precision, max_batch, architecture, expected_strings):
    engine = build_engine(name, precision, max_batch, architecture)
    assert all(string in engine for string in expected_strings)


def test_default_model_builds_with_all_tensors_from_torchscript_export(rtx, monkeypatch):
    program = f"""
from pc_completion.backends import onnx_export
onnx_export._has_symbolic_operators = lambda: False
{build_subprocess.COMMAND[-1]}
"""
    monkeypatch.setattr(build_subprocess, "COMMAND", [sys.executable, "-c", program])
    engine, network = build_engine("default", "float16", 32, 89), get_model("default").network
    assert all(name in engine for name in OPERATORS)
    assert all(name.encode() in engine for name in network.input_shapes | network.output_shapes)


def test_unsupported_architecture_raises(rtx):
    with pytest.raises(CompletionError, match=r"architecture 87: expected one of .*89"):
        build_engine("multi-tensor", "float16", 1, architecture=87)


@pytest.mark.parametrize(
    ("architecture", "reason"), [(89, None), (90, "TensorRT-RTX does not support this GPU, sm_90")]
)
def test_rtx_is_unavailable_on_unsupported_gpu(rtx, monkeypatch, architecture, reason):
    device = SimpleNamespace(architecture=architecture)
    monkeypatch.setattr(backends, "_has_gpu", lambda: True)
    monkeypatch.setattr("pc_completion_plugins.gpu.driver.open_device", lambda ordinal: device)
    assert backends.get_unavailable_reason("tensorrt") == reason


@pytest.mark.skipif(backends._has_gpu(), reason="this machine has a GPU")
def test_build_without_gpu_or_architecture_raises(trt):
    with pytest.raises(CompletionError, match=r"no NVIDIA GPU.*--arch"):
        build_engine("multi-tensor", "float16", 1)


@pytest.mark.parametrize(
    ("program", "timeout", "message"),
    [
        ("import os; os.write(2, b'last line'); os.kill(os.getpid(), 9)", 600, r"Killed\): last line"),
        ("import time; time.sleep(600)", 0.1, "timed out after 0.1 s"),
    ],
)
def test_child_crash_or_timeout_raises(monkeypatch, program, timeout, message):
    monkeypatch.setattr(build_subprocess, "COMMAND", [sys.executable, "-c", program])
    monkeypatch.setattr(build_subprocess, "BUILD_TIMEOUT_SECONDS", timeout)
    with pytest.raises(CompletionError, match=message):
        build_engine("cra-pcn", "float16", 1)


def test_printed_text_stays_out_of_engine(monkeypatch):
    program = """
print("during import", flush=True)
from pc_completion.backends.tensorrt import build_subprocess
from pc_completion.backends.tensorrt.build_subprocess import BuildRequest, build_in_subprocess
build_subprocess._build_and_check_engine = lambda request: print("during build", flush=True) or b"engine"
build_subprocess.main()
"""
    monkeypatch.setattr(build_subprocess, "COMMAND", [sys.executable, "-c", program])
    assert build_engine("cra-pcn", "float16", 1) == b"engine"


def test_child_exits_silently_when_parent_exits():
    read_descriptor, write_descriptor = os.pipe()
    os.close(write_descriptor)
    with subprocess.Popen(
        [*build_subprocess.COMMAND, str(read_descriptor)],
        pass_fds=[read_descriptor],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as child:
        os.close(read_descriptor)
        assert (child.wait(600), child.stderr.read()) == (os.EX_UNAVAILABLE, b"")


@pytest.mark.parametrize(
    ("types", "accepted"),
    [
        (["float32", "float32", "float16", "int32", "float16"], True),
        (["float32", "float32", "float32", "int32", "float32"], True),
        (["float16"], False),
        (["float32", "float32", "bfloat16"], False),
        (["float32", "float32", "float16", "int64"], False),
        (["float32", "float32", "float16", "int32", "float32"], False),
    ],
)
def test_plugin_rejects_unsupported_dtypes(trt, types, accepted):
    plugin = import_plugins().InterpolationPlugin({})
    in_out = [trt.DynamicPluginTensorDesc() for _ in range(5)]
    for description, name in zip(in_out, types, strict=False):
        description.desc.type, description.desc.format = getattr(trt, name), trt.TensorFormat.LINEAR
    assert plugin.supports_format_combination(len(types) - 1, in_out, 4) is accepted
