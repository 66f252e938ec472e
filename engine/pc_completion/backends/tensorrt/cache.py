"""A disk cache of engines, keyed by a hash of everything that an engine depends on.

The cache is only an optimisation: if it is corrupt, read-only or on a full disk, the engine is rebuilt.
"""

import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path
from safetensors.torch import save

import pc_completion
import pc_completion_plugins
from pc_completion.atomic import write_atomically
from pc_completion.backends.base import Backend
from pc_completion.backends.tensorrt.build_subprocess import BuildRequest, build_in_subprocess
from pc_completion.errors import CompletionError
from pc_completion.model_file import Model

SOURCE_DIRECTORIES = (
    Path(pc_completion_plugins.__file__).parent,
    Path(pc_completion.__file__).with_name("networks"),
    Path(pc_completion.__file__).with_name("backends"),
)
MAX_ENGINE_COUNT = 8
CHECKSUM_BYTES = hashlib.sha256().digest_size

_logger = logging.getLogger(__name__)


def open_cached_backend(model: Model, precision: str, max_batch: int) -> Backend:
    """Create a `tensorrt` backend for the first GPU. An engine that is absent or rejected is built."""
    from pc_completion.backends.tensorrt.runtime import TensorRtBackend, UnreadableEngineError
    from pc_completion_plugins.gpu.driver import open_device
    from pc_completion_plugins.gpu.tensorrt_library import trt

    def build_engine() -> bytes:
        _logger.warning("building a TensorRT engine for this model and GPU, which can take minutes")
        return build_in_subprocess(BuildRequest(model, precision, max_batch))

    device = open_device(0)
    gpu = device.name, device.architecture, device.multiprocessors, device.driver_version
    path = compute_engine_path(model, precision, max_batch, (*gpu, trt.__name__, trt.__version__))
    engine = load_or_build_engine(path, build_engine)
    with suppress(UnreadableEngineError):
        return TensorRtBackend(engine, max_batch)
    return TensorRtBackend(load_or_build_engine(path, build_engine, rejected_engine=engine), max_batch)


def compute_engine_path(model: Model, precision: str, max_batch: int, platform: tuple[Any, ...]) -> Path:
    """Return the engine's cache file. `platform` identifies the GPU, its driver and the TensorRT version."""
    network = model.network
    settings = type(network).__name__, asdict(network.config), precision, max_batch, platform
    digest = hashlib.sha256(json.dumps(settings).encode())
    digest.update(save({name: tensor.contiguous() for name, tensor in network.state_dict().items()}))
    for directory in SOURCE_DIRECTORIES:
        for source_path in sorted(directory.rglob("*")):
            if source_path.suffix in (".py", ".cu", ".cuh"):
                digest.update(source_path.read_bytes())
    return user_cache_path("pc_completion") / "engines" / f"{digest.hexdigest()}.cached"


def load_or_build_engine(
    path: Path, build_engine: Callable[[], bytes], rejected_engine: bytes | None = None
) -> bytes:
    """Return the engine cached at `path`, or else call `build_engine` and try to cache its result.

    Args:
        path: the cache file.
        build_engine: returns a serialised engine.
        rejected_engine: an engine that TensorRT failed to load. A cache file with these bytes is replaced.
    """
    if (engine := _read_engine(path)) and engine != rejected_engine:
        return engine
    with ExitStack() as stack:
        # One lock for all engines, since concurrent builds would distort each other's kernel timings.
        # flock raises NotImplementedError on file systems that do not support it.
        with suppress(OSError, NotImplementedError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_name("building.lock")))
        if (engine := _read_engine(path)) and engine != rejected_engine:
            return engine
        engine = build_engine()
        try:
            _write_engine(path, engine)
        except (OSError, CompletionError) as error:
            _logger.warning(
                "cannot cache the engine in %s, so each start rebuilds it: %s", path.parent, error
            )
    return engine


def _compute_checksum(path: Path, engine: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + engine).digest()


def _read_engine(path: Path) -> bytes | None:
    """Return None if the file is unreadable or fails its checksum. TensorRT may crash on a corrupt engine."""
    try:
        contents = path.read_bytes()
    except OSError:
        return None
    engine = contents[CHECKSUM_BYTES:]
    return engine if contents[:CHECKSUM_BYTES] == _compute_checksum(path, engine) else None


def _write_engine(path: Path, engine: bytes) -> None:
    other_paths = set(path.parent.glob(f"*{path.suffix}")) - {path}
    newest_first = sorted(other_paths, key=lambda other_path: other_path.lstat().st_mtime, reverse=True)
    for evicted_path in newest_first[MAX_ENGINE_COUNT - 1 :]:
        evicted_path.unlink(missing_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(_compute_checksum(path, engine) + engine)
