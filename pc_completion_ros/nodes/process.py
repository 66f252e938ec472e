"""Run a node so that a signal ends its process promptly and cleanly in any state."""

import multiprocessing
import os
import pkgutil
import signal
import sys
import threading
import traceback
from importlib.util import find_spec
from queue import SimpleQueue
from typing import NoReturn

from pc_completion.errors import CompletionError
from pc_completion_ros.transport import POLL_SECONDS
from pc_completion_ros.transport.dds_profile import select_dds_profile

_SHUTDOWN_TIMEOUT_SECONDS = 1.0


def require_ros() -> None:
    """Raise CompletionError if rclpy cannot be imported."""
    if find_spec("rclpy") is None:
        raise CompletionError("rclpy is not installed: source a ROS 2 distribution, or run `make demo`")


def run_node(node_class: str) -> NoReturn:
    """Spin a node until SIGINT, SIGTERM or an error, and exit.

    Args:
        node_class: "module:Class". It is a name so that the signal handlers are installed before any slow
            import. The class receives a threading.Event, which either side sets to end the process.
    """
    select_dds_profile(os.environ)
    # Numba creates a multiprocessing lock. With any other start method that is a named semaphore, which the
    # resource tracker reports as leaked after os._exit. The nodes start no process through multiprocessing.
    multiprocessing.set_start_method("fork", force=True)
    exit_codes: SimpleQueue[int] = SimpleQueue()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: exit_codes.put(0))
    stopping = threading.Event()

    def run_executor() -> None:
        exit_code = 1
        try:
            _spin(node_class, stopping)
            exit_code = 0
        except CompletionError as error:
            print(f"error: {error}", file=sys.stderr)
        except Exception:
            traceback.print_exc()
        exit_codes.put(exit_code)

    # The main thread only waits, because Python runs signal handlers in no other thread.
    executor_thread = threading.Thread(target=run_executor, name="executor", daemon=True)
    executor_thread.start()
    exit_code = exit_codes.get()
    stopping.set()
    executor_thread.join(_SHUTDOWN_TIMEOUT_SECONDS)
    sys.stdout.flush()
    sys.stderr.flush()
    # Compilation and inference cannot be interrupted, and the interpreter crashes if it finalises meanwhile.
    os._exit(exit_code)


def _spin(node_class: str, stopping: threading.Event) -> None:
    require_ros()
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise CompletionError(f"ROS could not start: {error}") from error
    try:
        node = pkgutil.resolve_name(node_class)(stopping)
        try:
            executor = SingleThreadedExecutor()
            executor.add_node(node)
            while not stopping.is_set():
                executor.spin_once(POLL_SECONDS)
        finally:
            node.destroy_node()
    finally:
        rclpy.shutdown()
