"""Reads the checkpoints that the papers' authors released, without running any code from them."""

import pickle
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pc_completion.checkpoints import cra_pcn, legacy_format, shapeformer
from pc_completion.checkpoints.weights import WeightLoader
from pc_completion.errors import CompletionError
from pc_completion.model_file import InputConvention, Model


def _create_scalar_constructor(module_name: str) -> Callable[..., Any]:
    """Wrap NumPy's scalar constructor as `module_name`.scalar. PyTorch 2.5's allowlist takes no aliases."""
    constructor: Any = np.float64().__reduce__()[0]

    def create_scalar(*arguments: Any) -> Any:
        return constructor(*arguments)

    create_scalar.__module__ = module_name
    create_scalar.__name__ = create_scalar.__qualname__ = "scalar"
    return create_scalar


# Checkpoints often store a metric as a NumPy scalar, whose constructor's module differs in NumPy 1 and 2.
_NUMPY_SCALARS: list[Any] = [
    *map(_create_scalar_constructor, ("numpy.core.multiarray", "numpy._core.multiarray")),
    np.dtype,
    *(type(np.dtype(kind)) for kind in (np.float32, np.float64, np.int64)),
]


def load_tensors(path: Path) -> Any:
    """Return the object that `torch.save` wrote to `path`, with its tensors on the CPU.

    Raises:
        CompletionError: the file is missing or corrupt, or contains objects other than tensors, numbers,
            strings and containers.
    """
    if not path.is_file():
        raise CompletionError(f"{path}: no such file")
    try:
        with path.open("rb") as file:
            if file.read(len(legacy_format.MAGIC)) == legacy_format.MAGIC:
                return legacy_format.load_contents(file)
        # PyTorch would report any other kind of file as unsafe.
        zipfile.ZipFile(path).close()
        with torch.serialization.safe_globals(_NUMPY_SCALARS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, legacy_format.UnsafePickleError) as error:
        raise CompletionError(
            f"{path}: rejected: objects other than tensors, numbers, strings and containers could run code"
        ) from error
    except Exception as error:  # A corrupt pickle can raise any exception type.
        raise CompletionError(
            f"{path}: corrupt, or not a PyTorch checkpoint ({type(error).__name__})"
        ) from error


def import_checkpoint(path: Path) -> Model:
    """Convert the CRA-PCN or ShapeFormer checkpoint at `path`, identified by its tensor names, to a model."""
    stored = load_tensors(path)
    state = stored.get("model", stored) if isinstance(stored, Mapping) else None
    state_items = state.items() if isinstance(state, Mapping) else ()
    tensors = {
        str(name).removeprefix("module."): value for name, value in state_items if torch.is_tensor(value)
    }
    try:
        importer = next(
            (module for module in (cra_pcn, shapeformer) if module.SIGNATURE_KEY in tensors), None
        )
        if importer is None:
            raise CompletionError(
                "the tensors are neither CRA-PCN's nor ShapeFormer's: expected one named "
                f"{cra_pcn.SIGNATURE_KEY} or {shapeformer.SIGNATURE_KEY}"
            )
        loader = WeightLoader(tensors)
        with torch.no_grad():
            network, diagonal = importer.load_network(loader)
        loader.check_all_consumed()
    except (CompletionError, ValueError) as error:
        raise CompletionError(f"{path}: {error}") from error
    convention = InputConvention(frame="benchmark", padding="zeros", diagonal=diagonal)
    return Model(network.eval(), convention, {"imported_from": path.name})
