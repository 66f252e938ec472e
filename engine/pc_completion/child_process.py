"""What every Python child process of the library needs: the parent's modules, and to end with the parent."""

import os
import sys
import threading
from pathlib import Path


def create_child_environment() -> dict[str, str]:
    """Return this process's environment, with its module search path."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)}


def exit_with_parent(liveness_descriptor: int) -> None:
    """Exit once `liveness_descriptor`, a pipe that the parent holds open and never writes to, is closed."""

    def wait_and_exit() -> None:
        os.read(liveness_descriptor, 1)
        os._exit(os.EX_UNAVAILABLE)

    threading.Thread(target=wait_and_exit, daemon=True).start()
