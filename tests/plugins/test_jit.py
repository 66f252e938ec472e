"""The Numba cache under faults, and compiled kernels in a forked child."""

import errno
import importlib
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from numba.core import event

from pc_completion_plugins import jit_cache

CALLEE_SOURCE = """
from typing import NamedTuple
from pc_completion_plugins import jit

OFFSET = 1

class Pair(NamedTuple):
    first: int
    second: int

@jit.compile_inline
def double(value):
    return 2 * value

@jit.compile_serial
def scale(value):
    if value < 0:
        raise ValueError("value is negative")
    return Pair(double(value), 0) if value else None
"""
CALLER_SOURCE = """
from cached_callee import OFFSET, scale
from pc_completion_plugins import jit

@jit.compile_serial
def transform(value):
    pair = scale(value=value)
    return -1 if pair is None else pair.first + OFFSET
"""


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    directory = tmp_path / "package"
    directory.mkdir()
    (directory / "cached_callee.py").write_text(CALLEE_SOURCE)
    (directory / "cached_caller.py").write_text(CALLER_SOURCE)
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    jit_cache._warn_once.cache_clear()
    yield directory
    assert sorted(path.name for path in directory.iterdir()) == ["cached_callee.py", "cached_caller.py"]


def run_after_restart(value=10):
    """Import the kernels again, as a new process would. Return the result, and whether it was cached."""
    jit_cache._hash_file.cache_clear()
    kernel = importlib.import_module("cached_caller").transform
    try:
        with event.install_recorder("numba:compile") as compilations:
            return kernel(value), not compilations.buffer
    finally:
        del sys.modules["cached_caller"], sys.modules["cached_callee"]


def list_cache_files():
    return sorted(jit_cache.get_cache_directory().iterdir())


def zero_middle_bytes(content):
    return content[:1000] + bytes(512) + content[1512:]


@pytest.mark.parametrize(
    "corrupt",
    [lambda content: b"", lambda content: content[:-100], zero_middle_bytes],
    ids=["empty", "truncated", "zeroed"],
)
def test_damaged_cache_is_recompiled_and_repaired(package_directory, corrupt):
    assert run_after_restart() == (21, False)
    assert run_after_restart() == (21, True)
    for path in list_cache_files():
        path.write_bytes(corrupt(path.read_bytes()))
    assert run_after_restart() == (21, False)
    assert run_after_restart() == (21, True)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("2 * value", "3 * value", 31),
        ("= 1", "= 5", 25),
        ("first: int\n    second", "second: int\n    first", 1),
    ],
)
def test_change_in_another_module_invalidates_cache(package_directory, old, new, expected):
    run_after_restart()
    paths = list_cache_files()
    (package_directory / "cached_callee.py").write_text(CALLEE_SOURCE.replace(old, new))
    assert run_after_restart() == (expected, False)
    assert list_cache_files() == paths


@pytest.mark.parametrize("name", ["cached_callee.scale", "cached_caller.transform"])
def test_missing_entries_are_recompiled_beside_cached_ones(package_directory, name):
    run_after_restart()
    for path in jit_cache.get_cache_directory().glob(f"{name}-*"):
        path.unlink()
    assert run_after_restart() == (21, False)
    assert run_after_restart() == (21, True)


def test_callee_can_return_none_and_raise(package_directory):
    for is_cached in (False, True):
        assert run_after_restart(0) == (-1, is_cached)
    with pytest.raises(ValueError, match="value is negative"):
        run_after_restart(-1)


def test_unusable_cache_directory_warns_once(package_directory, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file in place of the directory")
    assert run_after_restart() == (21, False)
    (message,) = caplog.messages
    assert str(tmp_path / "cache") in message and "Not a directory" in message


@pytest.mark.parametrize("error_code", [errno.ENOSPC, errno.EROFS, errno.EACCES], ids=errno.errorcode.get)
def test_failed_write_leaves_no_file(package_directory, monkeypatch, error_code):
    def write_partially(path, content):
        path.write_text("partial")
        raise OSError(error_code, "write failed")

    monkeypatch.setattr(Path, "write_bytes", write_partially)
    assert run_after_restart() == (21, False)
    assert list_cache_files() == []


FORK_PROGRAM = """
import os, signal, threading, time
import torch
from numba.core.compiler_lock import global_compiler_lock
from pc_completion_plugins.farthest_point_sampling import farthest_point_sampling

torch.set_num_threads(2)
points, matrix = torch.rand(4, 300, 3), torch.rand(512, 512)
expected = farthest_point_sampling(points, 50).tolist()
(matrix @ matrix).exp()

def hold_compiler_lock():
    with global_compiler_lock:
        is_locked.set()
        time.sleep(0.5)

is_locked = threading.Event()
threading.Thread(target=hold_compiler_lock).start()
is_locked.wait()
if os.fork() == 0:
    signal.alarm(300)
    (matrix @ matrix).exp()
    os._exit(farthest_point_sampling(points, 50).tolist() != expected)
assert os.wait()[1] == 0
assert torch.get_num_threads() == 2 and farthest_point_sampling(points, 50).tolist() == expected
"""


def test_operators_run_in_forked_child():
    subprocess.run([sys.executable, "-c", FORK_PROGRAM], check=True)
