"""Builds and checks an engine in a child process, since TensorRT can abort or hang.

The request and the engine travel through pipes, so a build needs no disk space.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from pc_completion.backends.precision import check_settings
from pc_completion.backends.self_check import check_against_cpu
from pc_completion.child_process import create_child_environment, exit_with_parent
from pc_completion.errors import CompletionError
from pc_completion.model_file import Model

COMMAND = [sys.executable, "-c", f"from {__name__} import main; main()"]
BUILD_TIMEOUT_SECONDS = 3600
REPORTED_LOG_LINE_COUNT = 3
# The child's output ends with the engine and its length, since libraries may print during their import.
LENGTH_BYTES = 8


@dataclass(frozen=True)
class BuildRequest:
    """The parameters of an engine.

    Attributes:
        model: the network and its weights.
        precision: "float16" or "float32".
        max_batch: the largest batch size that the engine accepts.
        architecture: a compute capability such as 89. None selects the local GPU, and runs the self-check.
        all_tensors: expose every input and output, not only `partial` and `completed`.
    """

    model: Model
    precision: str
    max_batch: int
    architecture: int | None = None
    all_tensors: bool = True


def build_in_subprocess(request: BuildRequest) -> bytes:
    """Return the serialised engine.

    Raises:
        CompletionError: a setting is invalid, or the child failed, crashed or timed out.
    """
    check_settings(request.precision, request.max_batch)
    with _create_build_environment() as environment, _create_liveness_pipe() as liveness_descriptor:
        try:
            child = subprocess.run(
                [*COMMAND, str(liveness_descriptor)],
                input=pickle.dumps(request),
                capture_output=True,
                timeout=BUILD_TIMEOUT_SECONDS,
                cwd="/",  # Keeps the caller's directory off the child's module search path.
                env=environment,
                pass_fds=[liveness_descriptor],
                start_new_session=True,  # Only the parent receives Ctrl-C.
            )
        except subprocess.TimeoutExpired:
            raise CompletionError(f"the engine build timed out after {BUILD_TIMEOUT_SECONDS} s") from None
    if child.returncode:
        last_lines = child.stderr.decode(errors="replace").splitlines()[-REPORTED_LOG_LINE_COUNT:]
        signal_name = f" ({signal.strsignal(-child.returncode)})" if child.returncode < 0 else ""
        raise CompletionError(f"the engine build failed{signal_name}: {' '.join(last_lines)}")
    engine_length = int.from_bytes(child.stdout[-LENGTH_BYTES:], "little")
    return child.stdout[-LENGTH_BYTES - engine_length : -LENGTH_BYTES]


@contextmanager
def _create_build_environment() -> Iterator[dict[str, str]]:
    environment = create_child_environment()
    rtx_libraries = find_spec("tensorrt_rtx_libs")
    if not (rtx_libraries and rtx_libraries.origin):
        yield environment
        return
    # TensorRT-RTX's parser aborts on a plugin unless it can load this file name, which the wheel lacks.
    with tempfile.TemporaryDirectory(prefix="pc_completion_") as directory:
        library_path = Path(rtx_libraries.origin).with_name("libtensorrt_rtx.so.1")
        Path(directory, "libtensorrt_rtx.so").symlink_to(library_path)
        library_paths = os.pathsep.join(filter(None, [directory, os.environ.get("LD_LIBRARY_PATH")]))
        yield environment | {"LD_LIBRARY_PATH": library_paths}


@contextmanager
def _create_liveness_pipe() -> Iterator[int]:
    """Yield a descriptor that reads end-of-file once this process exits. Nothing is written to it."""
    read_descriptor, write_descriptor = os.pipe()
    try:
        yield read_descriptor
    finally:
        os.close(read_descriptor)
        os.close(write_descriptor)


def _build_and_check_engine(request: BuildRequest) -> bytes:
    from pc_completion.backends.tensorrt.builder import build_engine
    from pc_completion.backends.tensorrt.runtime import TensorRtBackend

    engine = build_engine(request)
    if request.architecture is None:
        with closing(TensorRtBackend(engine, request.max_batch)) as backend:
            check_against_cpu(backend, request.model, request.max_batch)
    return engine


def main() -> None:
    """The child's entry point: read a pickled request from stdin, and write the engine to stdout."""
    exit_with_parent(int(sys.argv[1]))
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as engine_pipe:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        try:
            engine = _build_and_check_engine(pickle.load(sys.stdin.buffer))
        except Exception as error:
            sys.exit(" ".join(str(error).split())[:500] or repr(error))
        engine_pipe.write(engine + len(engine).to_bytes(LENGTH_BYTES, "little"))
