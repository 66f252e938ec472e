"""Numba compilation with a disk cache, on PyTorch's thread pool, and safe across a fork.

PyTorch is slow to import, and serial kernels do not need it.
"""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from pc_completion_plugins.jit_cache import KernelCache, track_kernel
from pc_completion_plugins.jit_linking import register_callee

_COMMON_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}

# Numba sets these attributes at run time, so a type checker cannot see them.
_numba_config: Any = numba.config
# The process that started the OpenMP thread pool. A forked child inherits the pool's state, not its threads.
_thread_pool_process_id: int | None = None


def _compile(function: Callable[..., Any], source: Callable[..., Any], **options: bool) -> Any:
    """Create a dispatcher for `function`, whose cache entries are valid while `source` is unchanged."""
    all_options: dict[str, Any] = {**_COMMON_OPTIONS, **options}
    dispatcher = numba.njit(**all_options)(function)
    dispatcher._cache = KernelCache(source, all_options)
    return dispatcher


def compile_inline(function: Callable[..., Any]) -> Any:
    """Decorate a small `function` to be compiled into each kernel that calls it. Python interprets it."""
    return register_jitable(**_COMMON_OPTIONS)(track_kernel(function))


def compile_serial(function: Callable[..., Any]) -> Any:
    """Decorate `function` to be compiled on first use. It runs on the calling thread and releases the GIL.

    Kernels can call each other. Each combination of argument types compiles again, and arguments can have
    no defaults.
    """
    parameters = inspect.signature(function)

    @functools.wraps(function)
    def call_kernel(*arguments: Any, **keywords: Any) -> Any:
        return entry_point(*(parameters.bind(*arguments, **keywords).args if keywords else arguments))

    def enter_kernel(*arguments: Any) -> Any:
        return call_kernel(*arguments)

    # Converting Python's objects takes long to compile, so only a kernel that Python calls gets that code.
    enter_kernel.__module__, enter_kernel.__qualname__ = function.__module__, f"{function.__name__}.enter"
    entry_point = _compile(enter_kernel, function, nogil=True)
    vars(call_kernel)["dispatcher"] = _compile(function, function, no_cpython_wrapper=True)
    register_callee(call_kernel)
    return track_kernel(call_kernel)


def compile_parallel(function: Callable[..., Any]) -> Callable[..., None]:
    """Decorate `function` like `compile_serial`, with `numba.prange` loops on PyTorch's thread count.

    A serial build, which compiles faster, runs on one thread. It also runs in a child forked after the thread
    pool started, where GNU OpenMP would deadlock.

    Returns:
        A Python function that discards the result, so `function` must write to output arguments.
    """
    import torch

    parallel_kernel = _compile(function, track_kernel(function), nogil=True, parallel=True)
    serial_kernel = _compile(function, function, nogil=True, parallel=False)

    def run_kernel(*arguments: Any) -> None:
        thread_count = min(torch.get_num_threads(), _numba_config.NUMBA_NUM_THREADS)
        if thread_count > 1 and _thread_pool_process_id is None:
            _start_thread_pool()
        if thread_count == 1 or _thread_pool_process_id != os.getpid():
            serial_kernel(*arguments)
            return
        numba.set_num_threads(thread_count)
        parallel_kernel(*arguments)

    return run_kernel


def _start_thread_pool() -> None:
    """Make Numba use PyTorch's OpenMP pool: two pools of spin-waiting threads would contend for the cores."""
    import torch

    global _thread_pool_process_id
    limit_threads_after_fork()
    with global_compiler_lock:  # Excludes a concurrent fork.
        thread_count = torch.get_num_threads()
        _numba_config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
        numba.get_num_threads()
        torch.set_num_threads(thread_count)  # Starting Numba's threading layer resets OpenMP's thread count.
        _thread_pool_process_id = os.getpid()


@functools.cache
def limit_threads_after_fork() -> None:
    """Give each later forked child one PyTorch thread. With more, it would wait for the parent's threads."""
    import torch

    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


# A fork waits for any compilation on another thread. Otherwise the child would inherit a held lock.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)
