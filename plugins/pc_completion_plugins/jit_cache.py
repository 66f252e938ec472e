"""A disk cache for Numba functions that tolerates damaged files and an unwritable directory.

Numba's built-in cache raises on a truncated file or a full disk, loads corrupted machine code unchecked,
falls back to the package's `__pycache__`, and misses changes to callees in other files.
"""

import contextlib
import functools
import hashlib
import inspect
import logging
import pickle
import sys
import uuid
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, get_args

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from platformdirs import user_cache_path

from pc_completion_plugins.jit_linking import find_callees, link_callee

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_CONSTANT_TYPES = (int, float, str, tuple, np.generic)
_TOOLCHAIN = sys.version, numba.__version__, llvmlite.__version__, np.__version__

# Numba sets these attributes at run time, so a type checker cannot see them.
_numba_config: Any = numba.config
_log = logging.getLogger(__name__)
_kernels: set[Any] = set()


def get_cache_directory() -> Path:
    """Return the directory of the cached kernels: under NUMBA_CACHE_DIR if set, else the user's cache."""
    if _numba_config.CACHE_DIR:
        return Path(_numba_config.CACHE_DIR) / "pc_completion"
    return user_cache_path("pc_completion") / "numba"


@functools.cache
def _hash_file(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


def track_kernel(function: Any) -> Any:
    """Make the cache entries of the callers of `function` depend on its source. Return `function`."""
    # Hash at import: after an upgrade in place, the file no longer matches the running code.
    with contextlib.suppress(OSError):
        _hash_file(inspect.unwrap(function).__code__.co_filename)
    _kernels.add(function)
    return function


def _collect_names(code: CodeType) -> list[str]:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for inner in nested for name in _collect_names(inner))]


@functools.cache
def _hash_definition(definition: Any) -> bytes:
    """Hash the sources and constants that Numba compiles into a function or a named tuple's class."""
    annotations = definition.__annotations__.values()
    values = [*annotations, *(member for annotation in annotations for member in get_args(annotation))]
    if isinstance(definition, type):
        parts = [repr(definition._fields).encode()]  # type: ignore[attr-defined]
    else:
        parts, names = [_hash_file(definition.__code__.co_filename)], _collect_names(definition.__code__)
        values += [definition.__globals__.get(name) for name in names]
        values += [cell.cell_contents for cell in definition.__closure__ or ()]
        for module in [value for value in values if isinstance(value, ModuleType)]:
            if module.__name__.startswith("pc_completion") and module.__file__:
                parts.append(_hash_file(module.__file__))
                values += [vars(module).get(name) for name in names]
    for value in values:
        if isinstance(value, _CONSTANT_TYPES):
            parts.append(repr(value).encode())
        elif isinstance(value, np.ndarray):
            parts.append(value.tobytes())
        elif isinstance(value, type) and hasattr(value, "_fields"):
            parts.append(_hash_definition(value))
        elif (
            isinstance(value, FunctionType) and value in _kernels and inspect.unwrap(value) is not definition
        ):
            parts.append(_hash_definition(inspect.unwrap(value)))
    return hashlib.sha256(b"\0".join(parts)).digest()


@functools.cache
def _warn_once(reason: str) -> None:
    _log.warning(
        "cannot write the Numba cache, so kernels are recompiled at every start: %s. "
        "Set XDG_CACHE_HOME to a writable directory",
        reason,
    )


class KernelCache(NullCache):
    """Stores one file per signature: a SHA-256 checksum, then its callees and its compile result, pickled.

    The checksum also covers the source, so a stale entry and a damaged one are both cache misses, and are
    overwritten. There is no index file for concurrent processes to race on.

    Args:
        function: The Python function that is compiled.
        options: The `numba.njit` options that it is compiled with.
    """

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        self._function = function
        self._options = options

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        function = self._function
        target = codegen.magic_tuple(), _TOOLCHAIN, _numba_config.BOUNDSCHECK
        key = repr((function.__code__.co_filename, str(signature), self._options, target))
        digest = hashlib.sha256(key.encode()).hexdigest()[:16]
        return get_cache_directory() / f"{function.__module__}.{function.__qualname__}-{digest}.bin"

    def _compute_checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(_hash_definition(self._function) + payload).digest()

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the cached compile result for `signature`, or None to make Numba compile it."""
        target_context.refresh()
        try:
            content = self._get_path(signature, target_context.codegen()).read_bytes()
            checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum != self._compute_checksum(payload):
                return None
            callees, serialised_result = pickle.loads(payload)
            state = pickle.loads(serialised_result)
        # RuntimeError: the user has no home directory. The last two: a pickled class has been moved.
        except (OSError, RuntimeError, ImportError, AttributeError):
            return None
        for callee in callees:
            link_callee(callee)
        return CompileResult._rebuild(target_context, *state)

    def save_overload(self, signature: Any, result: Any) -> None:
        """Store the compile `result` for `signature`. A failure is logged, and leaves no partial file."""
        if result.library.has_dynamic_globals:  # Such code embeds addresses of this process.
            return
        serialised_result = serialize.dumps(result._reduce())
        payload = pickle.dumps((find_callees(serialised_result), serialised_result))
        try:
            path = self._get_path(signature, result.codegen)
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
            try:
                temporary_path.write_bytes(self._compute_checksum(payload) + payload)
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)
        except OSError as error:
            _warn_once(f"{get_cache_directory()}: {error.strerror}")
        except RuntimeError as error:
            _warn_once(str(error))
