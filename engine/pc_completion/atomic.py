"""Atomic writes, which leave no partial output or temporary file after an error, Ctrl-C or SIGTERM."""

import errno
import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Temporary path -> (id of the process that writes it, destination).
_pending_writes: dict[Path, tuple[int, Path]] = {}


@contextmanager
def write_atomically(destination: Path) -> Iterator[Path]:
    """Yield a temporary path to write a file to, which replaces `destination` if the block succeeds.

    The temporary path has the suffix of `destination`, since some writers choose their format by it.

    Raises:
        OSError: Writing failed, or `destination` is a device, pipe or socket, which renaming would delete.
    """
    if destination.exists() and not (destination.is_file() or destination.is_dir()):
        raise OSError(errno.EINVAL, "not a regular file", str(destination))
    with reserve_temporary_path(destination) as temporary_path:
        yield temporary_path
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())
        temporary_path.replace(destination)


@contextmanager
def reserve_temporary_path(destination: Path) -> Iterator[Path]:
    """Yield an unused hidden path beside `destination`, and remove the file or directory there afterwards.

    In the main thread of a process with no SIGTERM handler, the path is also removed before that signal
    terminates the process.

    Raises:
        OSError: The block failed to write. The error's `filename` is `destination`.
    """
    temporary_path = destination.parent / f".{uuid.uuid4().hex}{destination.suffix}"
    installs_handler = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    )
    destination.parent.mkdir(parents=True, exist_ok=True)
    _pending_writes[temporary_path] = os.getpid(), destination
    if installs_handler:
        signal.signal(signal.SIGTERM, _on_sigterm)
    try:
        yield temporary_path
    except OSError as error:
        if error.errno in _NO_SPACE_ERRORS or temporary_path.name in str(error.filename):
            raise OSError(error.errno, error.strerror, str(destination)) from error
        raise
    finally:
        _remove_path(temporary_path)
        del _pending_writes[temporary_path]
        if installs_handler:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


def _on_sigterm(signal_number: int, _frame: object) -> None:
    """Remove this process's temporary paths, then terminate as the default action would."""
    for temporary_path, (process_id, destination) in list(_pending_writes.items()):
        if process_id == os.getpid():
            _remove_path(temporary_path)
            # The signal may have interrupted a write to sys.stderr, which is not reentrant.
            with suppress(OSError):
                os.write(2, os.fsencode(f"error: cannot write {destination}: terminated by SIGTERM\n"))
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
    # The default action is ignored in process 1 of a container.
    os._exit(128 + signal_number)
