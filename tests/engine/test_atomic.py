import errno
import os
import signal
import subprocess
import sys

import pytest

from pc_completion.atomic import reserve_temporary_path, write_atomically

INTERRUPTED_WRITER = """
import sys, time
from pathlib import Path
from pc_completion.atomic import reserve_temporary_path, write_atomically

with reserve_temporary_path(Path("bag")) as directory, write_atomically(Path("out.npy")) as path:
    directory.mkdir()
    (directory / "0.mcap").write_text("partial")
    path.write_text("partial")
    print(flush=True)
    time.sleep(60)
"""


def test_sigterm_removes_temporary_paths_and_names_the_destination(tmp_path):
    (tmp_path / "out.npy").write_text("previous")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTED_WRITER], cwd=tmp_path, text=True, **pipes
    ) as process:
        process.stdout.readline()
        process.terminate()
        _, errors = process.communicate()
    assert process.returncode == -signal.SIGTERM
    assert errors.splitlines() == [
        f"error: cannot write {name}: terminated by SIGTERM" for name in ("bag", "out.npy")
    ]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.npy": "previous"}


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN])
def test_write_restores_the_sigterm_handler(tmp_path, handler):
    previous_handler = signal.signal(signal.SIGTERM, handler)
    try:
        with write_atomically(tmp_path / "out") as path:
            path.write_text("content")
        assert signal.getsignal(signal.SIGTERM) == handler
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert (tmp_path / "out").read_text() == "content"


def test_full_disk_error_names_the_destination(tmp_path):
    with pytest.raises(OSError) as raised, reserve_temporary_path(tmp_path / "bag") as path:
        path.symlink_to("/dev/full")
        path.write_text("content")
    assert (raised.value.errno, raised.value.filename) == (errno.ENOSPC, str(tmp_path / "bag"))
    assert list(tmp_path.iterdir()) == []


def test_special_file_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with (
        pytest.raises(OSError, match="not a regular file") as raised,
        write_atomically(tmp_path / "pipe") as path,
    ):
        path.write_text("content")
    assert raised.value.filename == str(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()
