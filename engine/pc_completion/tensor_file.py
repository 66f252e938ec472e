"""A network's weights as safetensors, with a versioned JSON description in the metadata."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from pc_completion.atomic import write_atomically
from pc_completion.errors import CompletionError

FORMAT_VERSION = 1


def save_safetensors(
    path: Path, key: str, description: dict[str, Any], network: nn.Module, *, float16: bool = False
) -> None:
    """Write `network`'s state dict atomically.

    Args:
        path: the output file.
        key: the metadata key under which `description` is stored.
        description: JSON-serialisable values. The format version is added.
        network: the module whose state dict is stored.
        float16: round floating-point tensors to float16, which halves the file size.
    """
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    if float16:
        tensors |= {name: tensor.half() for name, tensor in tensors.items() if tensor.is_floating_point()}
        if name := _find_non_finite_tensor(tensors):
            raise CompletionError(f"{path}: tensor {name} is not finite in float16, whose maximum is 65504")
    metadata = {key: json.dumps({"format_version": FORMAT_VERSION, **description})}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(tensors, metadata))


@contextmanager
def open_safetensors(
    path: Path, key: str, expected: str
) -> Iterator[tuple[dict[str, Any], dict[str, Tensor]]]:
    """Read a file written by `save_safetensors`.

    Args:
        path: the input file.
        key: the metadata key of the description.
        expected: the kind of file, for error messages, such as "a model file".

    Yields:
        The description, and the tensors in their stored dtype.

    Raises:
        CompletionError: reading failed, or the `with` block rejected the contents. The message names `path`.
    """
    try:
        with safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})[key])
            if description["format_version"] > FORMAT_VERSION:
                raise CompletionError(
                    f"format version is {description['format_version']}, expected at most {FORMAT_VERSION}: "
                    "upgrade the package"
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        if name := _find_non_finite_tensor(tensors):
            raise CompletionError(f"tensor {name} is not finite")
        yield description, tensors
    except CompletionError as error:
        raise CompletionError(f"{path}: {error}") from error
    except (SafetensorError, OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise CompletionError(
            f"{path}: corrupt, or not {expected} ({type(error).__name__}: {cause})"
        ) from error


def _find_non_finite_tensor(tensors: dict[str, Tensor]) -> str | None:
    return next((name for name, tensor in tensors.items() if not tensor.isfinite().all()), None)
