import errno
import os
import resource
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from pc_completion.backends.tensorrt import cache
from pc_completion.backends.tensorrt.cache import compute_engine_path, load_or_build_engine
from pc_completion.errors import CompletionError
from tests.engine.backends.models import create_tiny_model, get_model
from tests.plugins.versions import import_plugins

PLATFORM = "NVIDIA RTX A2000", 86, 26, 13000, "tensorrt", "10.16.1"


def load_cached_engine(path):
    return load_or_build_engine(path, lambda: pytest.fail(f"expected a cache hit for {path}"))


def test_any_change_gives_different_cache_key(tmp_path, monkeypatch):
    def compute_key(model=None, precision="float16", max_batch=32, platform=PLATFORM):
        return compute_engine_path(model or create_tiny_model("cra-pcn"), precision, max_batch, platform)

    assert {"vector_attention", "cra_pcn", "tensorrt"} <= {
        path.name for directory in cache.SOURCE_DIRECTORIES for path in directory.iterdir()
    }
    monkeypatch.setattr(cache, "SOURCE_DIRECTORIES", [tmp_path])
    changed_weight, changed_config = create_tiny_model("cra-pcn"), create_tiny_model("cra-pcn")
    with torch.no_grad():
        list(changed_weight.network.parameters())[-1][0] += 1e-3
    changed_config.network.config = replace(changed_config.network.config, neighbours=(4, 4, 4))

    assert compute_key() == compute_key()
    keys = [compute_key(), compute_key(changed_weight), compute_key(changed_config)]
    keys += [compute_key(precision="float32"), compute_key(max_batch=8)]
    for index in range(len(PLATFORM)):
        keys.append(compute_key(platform=(*PLATFORM[:index], "other", *PLATFORM[index + 1 :])))
    for source_name in ("kernel.cu", "common.cuh", "plugin.py"):
        (tmp_path / source_name).write_text("changed")
        keys.append(compute_key())
    assert len(set(keys)) == len(keys)


def test_engine_is_built_once(tmp_path):
    path = tmp_path / "new directory" / "a.cached"
    assert load_or_build_engine(path, lambda: b"engine") == load_cached_engine(path) == b"engine"


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"\0", lambda data: data[:32]],
    ids=["empty", "truncated", "altered", "checksum only"],
)
def test_corrupt_engine_is_rebuilt(tmp_path, corrupt):
    path = tmp_path / "a.cached"
    load_or_build_engine(path, lambda: b"first")
    path.write_bytes(corrupt(path.read_bytes()))
    assert load_or_build_engine(path, lambda: b"second") == load_cached_engine(path) == b"second"


def test_renamed_engine_is_rebuilt(tmp_path):
    load_or_build_engine(tmp_path / "a.cached", lambda: b"first")
    (tmp_path / "a.cached").rename(tmp_path / "b.cached")
    assert load_or_build_engine(tmp_path / "b.cached", lambda: b"second") == b"second"


def test_failed_build_does_not_block_next_build(tmp_path):
    with pytest.raises(CompletionError):
        load_or_build_engine(tmp_path / "a.cached", Mock(side_effect=CompletionError("build failed")))
    assert load_or_build_engine(tmp_path / "a.cached", lambda: b"engine") == b"engine"


def test_oldest_engines_are_evicted(tmp_path):
    paths = [tmp_path / f"{index}.cached" for index in range(cache.MAX_ENGINE_COUNT + 2)]
    for index, path in enumerate(paths):
        load_or_build_engine(path, lambda: b"engine")
        os.utime(path, (index, index))
    assert set(tmp_path.glob("*.cached")) == set(paths[2:])


def test_cache_directory_that_is_a_file_is_bypassed(tmp_path, caplog):
    (tmp_path / "engines").touch()
    assert load_or_build_engine(tmp_path / "engines" / "a.cached", lambda: b"engine") == b"engine"
    assert f"cannot cache the engine in {tmp_path / 'engines'}" in caplog.text


@pytest.mark.parametrize("name", ["a.cached", "building.lock"])
def test_cache_file_that_is_a_directory_is_bypassed(tmp_path, name):
    (tmp_path / name).mkdir()
    assert load_or_build_engine(tmp_path / "a.cached", lambda: b"engine") == b"engine"


def test_read_only_cache_serves_hits_and_builds_misses(tmp_path, monkeypatch, caplog):
    """The file system calls are patched, since permission bits do not restrict root."""
    load_or_build_engine(tmp_path / "a.cached", lambda: b"first")
    raise_read_only = Mock(side_effect=OSError(errno.EROFS, os.strerror(errno.EROFS)))
    with monkeypatch.context() as patch:
        for owner, name in [(os, "open"), (Path, "write_bytes"), (Path, "unlink")]:
            patch.setattr(owner, name, raise_read_only)
        assert load_cached_engine(tmp_path / "a.cached") == b"first"
        assert load_or_build_engine(tmp_path / "b.cached", lambda: b"second") == b"second"
        assert load_or_build_engine(tmp_path / "a.cached", lambda: b"third", b"first") == b"third"
    assert "Read-only file system" in caplog.text


def test_write_that_runs_out_of_space_leaves_no_partial_file(tmp_path, caplog):
    engine, limits = bytes(2**24), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(engine) // 2, limits[1]))
    try:
        assert load_or_build_engine(tmp_path / "a.cached", lambda: engine) is engine
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot cache the engine" in caplog.text
    assert {path.name for path in tmp_path.iterdir()} <= {"building.lock"}


def test_engine_rejected_by_tensorrt_is_rebuilt_once(monkeypatch):
    import_plugins()
    from pc_completion.backends.tensorrt import runtime

    def deserialise_engine(engine, max_batch):
        if engine in rejected_engines:
            raise runtime.UnreadableEngineError("rejected")
        return engine

    def open_backend():
        return cache.open_cached_backend(get_model("multi-tensor"), "float16", 2)

    rejected_engines, build = set(), Mock(side_effect=[b"first", b"second", b"third"])
    device = SimpleNamespace(name="GPU", architecture=89, multiprocessors=2, driver_version=13000)
    monkeypatch.setattr("pc_completion_plugins.gpu.driver.open_device", lambda ordinal: device)
    monkeypatch.setattr(runtime, "TensorRtBackend", deserialise_engine)
    monkeypatch.setattr(cache, "build_in_subprocess", build)
    assert (open_backend(), open_backend(), build.call_count) == (b"first", b"first", 1)
    rejected_engines.add(b"first")
    assert (open_backend(), open_backend(), build.call_count) == (b"second", b"second", 2)
    rejected_engines.update([b"second", b"third"])
    with pytest.raises(runtime.UnreadableEngineError):
        open_backend()
    assert build.call_count == 3


BUILDER_PROGRAM = """
import sys
from pathlib import Path
from pc_completion.backends.tensorrt.cache import load_or_build_engine

def build_engine():
    print("building", flush=True)
    return sys.stdin.readline().encode()

print("started", flush=True)
print(load_or_build_engine(Path(sys.argv[1]), build_engine).decode(), end="")
"""


@pytest.mark.parametrize("kill_first", [False, True])
def test_second_process_waits_for_first_build(tmp_path, kill_first):
    def start_process():
        command = [sys.executable, "-c", BUILDER_PROGRAM, tmp_path / "a.cached"]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        assert process.stdout.readline() == b"started\n"
        return process

    with start_process() as first:
        assert first.stdout.readline() == b"building\n"
        with start_process() as second:
            second.stdin.write(b"second\n")
            if kill_first:
                first.kill()
            else:
                assert first.communicate(b"first\n", timeout=600)[0] == b"first\n"
            output = second.communicate(timeout=600)[0]
    assert output == (b"building\nsecond\n" if kill_first else b"first\n")
