"""Shortens a start with an empty cache: a child process compiles the postprocessing kernels meanwhile.

Numba compiles on one thread at a time. The parent finds the child's results in the cache, and compiles
whatever is missing, so it does not depend on the child.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from numba.core import event

from pc_completion.child_process import create_child_environment, exit_with_parent
from pc_completion.postprocessing.warm_up import warm_up_postprocessing

COMMAND = [sys.executable, "-c", f"from {__name__} import main; main()"]


class _ChildStarter(event.Listener):
    """Starts the child at the first compilation, of which a start with a full cache has none."""

    def __init__(self) -> None:
        self.child: subprocess.Popen[bytes] | None = None
        self._should_start = len(os.sched_getaffinity(0)) > 1

    def on_start(self, _: Any) -> None:
        should_start, self._should_start = self._should_start, False
        if should_start:
            with suppress(OSError):
                self.child = subprocess.Popen(
                    COMMAND,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env=create_child_environment(),
                    start_new_session=True,  # Only the parent receives Ctrl-C.
                )

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def compile_in_background() -> Iterator[None]:
    """Run the child during the block, if the block compiles anything and there is a second core."""
    starter = _ChildStarter()
    try:
        with event.install_listener("numba:compile", starter):
            yield
    finally:
        if starter.child:
            with starter.child:
                starter.child.kill()


def main() -> None:
    """Run as the child."""
    exit_with_parent(sys.stdin.fileno())
    warm_up_postprocessing()
