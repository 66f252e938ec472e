import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from pc_completion.completer import STAGES
from pc_completion.model_file import Model, save_model
from pc_completion.networks import build_network
from pc_completion.profiling import timing
from pc_completion.profiling.kernels import profile_kernels
from pc_completion.profiling.report import IncrementalReport
from tests.engine.networks.released import TINY_CRA_PCN


def test_benchmark_command_reports_every_batch_size(tmp_path):
    model_path, json_path = tmp_path / "tiny.safetensors", tmp_path / "timings.json"
    save_model(Model(build_network("cra-pcn", TINY_CRA_PCN)), model_path)
    command = [sys.executable, "-m", "pc_completion_ros.cli", "benchmark", "--backend=cpu", "--seconds=0"]
    output = subprocess.check_output(
        [*command, "--no-compiled", "--model", model_path, "--json", json_path], text=True
    )
    rows = json.loads(json_path.read_text())["rows"]
    assert [row["batch"] for row in rows] == [1, 8, 32]
    for row in rows:
        assert 0 < row["predict"]["median_ms"] <= row["predict"]["p99_ms"]
        assert row["predict"]["runs"] == 3
        assert tuple(row["stages_ms"]) == STAGES and min(row["stages_ms"].values()) > 0
        assert list(row["baseline_ms"]) == list(row["speed_up"]) == ["eager_cpu"]
        assert row["peak_memory_mb"] > 0
    assert "times faster than eager cpu" in output


def test_measure_time_excludes_warm_up(monkeypatch):
    clock, durations = [0.0], iter([100.0, 1.0, 3.0, 2.0])
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock[-1]))
    result = timing.measure_time(lambda: clock.append(clock[-1] + next(durations)), seconds=0)
    assert result == pytest.approx((2.0, 2.98, 3))


def test_report_saves_rows_before_and_after_failure(tmp_path):
    path = tmp_path / "report.json"
    report = IncrementalReport(path, gpu="none")
    with report.record_row(case="first") as row:
        row["median_ms"] = 1.5
    assert json.loads(path.read_text()) == {"gpu": "none", "rows": [{"case": "first", "median_ms": 1.5}]}
    assert report.exit_status == 0
    with report.record_row(case="second"):
        raise ValueError("out of memory")
    with report.record_row(case="third"):
        pass
    assert json.loads(path.read_text())["rows"][1:] == [
        {"case": "second", "error": "ValueError: out of memory"},
        {"case": "third"},
    ]
    assert report.exit_status == 1


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA device")
def test_profile_counts_launches_per_call():
    values = torch.ones(100_000, device="cuda")
    (kernel,) = profile_kernels(lambda: values.neg_().neg_())
    assert "neg" in kernel.name and kernel.launch_count == 2 and kernel.microseconds > 0
