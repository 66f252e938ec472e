"""Step selection and failure handling of tests/run_on_gpu.sh, with fake executables in place of its steps."""

import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "run_on_gpu.sh"
FAKE_EXECUTABLE = """#!/bin/sh
case "$*" in
-) echo cuda ;;
*--profile*) echo "profile error" >&2; exit 3 ;;
*gpu_operators*) exec sleep "${OPERATORS_SECONDS:-0}" ;;
esac
"""


@pytest.fixture
def run_script(tmp_path):
    for name in ("python", "compute-sanitizer"):
        (tmp_path / name).write_text(FAKE_EXECUTABLE)
        (tmp_path / name).chmod(0o755)

    def run(**variables):
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", **variables}
        return subprocess.run(["sh", SCRIPT, tmp_path], env=environment, capture_output=True, text=True)

    return run


def read_outcomes(directory):
    return dict(
        line.rpartition(",")[0].split(": ") for line in (directory / "summary.txt").read_text().splitlines()
    )


def test_failed_step_does_not_stop_later_steps(run_script, tmp_path):
    assert run_script().returncode == 1
    outcomes = read_outcomes(tmp_path)
    assert list(outcomes)[:6] == ["targets", "default-cuda", "pcn-cuda", "profile", "operators", "tests"]
    assert outcomes.pop("profile") == "FAILED (exit status 3)"
    assert list(outcomes.values()) == ["passed"] * 9
    assert "[profile] profile error" in (tmp_path / "log.txt").read_text()


def test_steps_variable_selects_steps(run_script, tmp_path):
    assert run_script(STEPS="tests memcheck").returncode == 0
    assert read_outcomes(tmp_path) == {"tests": "passed", "memcheck": "passed"}


def test_step_timeout_fails_step(run_script, tmp_path):
    assert run_script(STEPS="operators", STEP_TIMEOUT="0.1", OPERATORS_SECONDS="60").returncode == 1
    assert read_outcomes(tmp_path) == {"operators": "FAILED (timeout)"}


@pytest.mark.parametrize(
    ("steps", "message"), [("tests memchek", "'memchek'"), ("pcn-tensorrt", "no step ran")]
)
def test_invalid_selection_is_rejected(run_script, steps, message):
    result = run_script(STEPS=steps)
    assert result.returncode == 1 and message in result.stderr
