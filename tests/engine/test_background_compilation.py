import os
import subprocess
import sys
import time

import numba
import psutil
import pytest

from pc_completion import background_compilation
from pc_completion.background_compilation import compile_in_background
from pc_completion.child_process import create_child_environment


@pytest.fixture
def marker_path(tmp_path, monkeypatch):
    """Replaces the child by one that writes its process id to this path, and then waits."""
    path = tmp_path / "child"
    program = f"import os, time; open('{path}', 'a').write(f'{{os.getpid()}}\\n'); time.sleep(600)"
    monkeypatch.setattr(background_compilation, "COMMAND", [sys.executable, "-c", program])
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    return path


def compile_kernel():
    assert numba.njit(lambda: 1)() == 1


def test_child_starts_once_and_ends_with_block(marker_path):
    with pytest.raises(KeyboardInterrupt), compile_in_background():
        compile_kernel()
        compile_kernel()
        deadline = time.monotonic() + 60
        while not (marker_path.exists() and marker_path.read_text()) and time.monotonic() < deadline:
            time.sleep(0.05)
        raise KeyboardInterrupt
    (process_id,) = marker_path.read_text().split()
    assert not psutil.pid_exists(int(process_id))


@pytest.mark.parametrize(("core_count", "compile_count"), [(2, 0), (1, 1)])
def test_no_child_with_full_cache_or_one_core(marker_path, monkeypatch, core_count, compile_count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(core_count)))
    children = set(psutil.Process().children())
    with compile_in_background():
        for _ in range(compile_count):
            compile_kernel()
        assert set(psutil.Process().children()) <= children


def test_child_that_cannot_start_is_ignored(marker_path, monkeypatch):
    monkeypatch.setattr(background_compilation, "COMMAND", [str(marker_path)])
    with compile_in_background():
        compile_kernel()


@pytest.mark.parametrize(("has_parent", "expected_code"), [(True, 0), (False, os.EX_UNAVAILABLE)])
def test_real_child_runs_while_parent_lives(completer, has_parent, expected_code):
    options = {"stdin": subprocess.PIPE, "cwd": "/", "env": create_child_environment()}
    with subprocess.Popen(background_compilation.COMMAND, **options) as child:
        if not has_parent:
            child.stdin.close()
        assert child.wait(600) == expected_code
