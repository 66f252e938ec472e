"""Reads PyTorch's file format from before 1.6, which recent releases open only with `weights_only=False`.

It is five pickles: a magic number, a version, system information, the contents, and the storage keys.
Each storage follows, as its length and its bytes.
"""

import pickle
from collections import OrderedDict
from io import BufferedReader
from typing import Any

import torch
from torch import Tensor

MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)


class UnsafePickleError(Exception):
    """The file refers to something other than tensors, numbers and containers."""


class _IgnoredObject:
    """Replaces a NumPy scalar, such as a metric, whose real constructor can unpickle arbitrary objects."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


def _rebuild_tensor(
    storage: Tensor, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_: object
) -> Tensor:
    return storage.as_strided(size, stride, offset)


_ALLOWED_GLOBALS = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch.HalfStorage": torch.float16,
    "torch.FloatStorage": torch.float32,
    "torch.DoubleStorage": torch.float64,
    "torch.LongStorage": torch.int64,
    **dict.fromkeys(
        ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "numpy.dtype", "_codecs.encode"),
        _IgnoredObject,
    ),
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BufferedReader, storages: dict[str, Tensor]) -> None:
        super().__init__(file)
        self._storages = storages

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _ALLOWED_GLOBALS:
            raise UnsafePickleError(f"{module}.{name}")
        return _ALLOWED_GLOBALS[f"{module}.{name}"]

    def persistent_load(self, reference: Any) -> Tensor:
        _, dtype, key, _, length, _ = reference
        return self._storages.setdefault(key, torch.empty(length, dtype=dtype))


def load_contents(file: BufferedReader) -> Any:
    """Return the saved object. `file` must be positioned directly after `MAGIC`."""
    storages: dict[str, Tensor] = {}
    try:
        _, _, contents, keys = (_Unpickler(file, storages).load() for _ in range(4))
    except pickle.UnpicklingError as error:
        # The caller interprets UnpicklingError as PyTorch's rejection of unsafe content.
        raise ValueError(f"corrupt pickle: {error}") from error
    if sorted(keys) != sorted(storages):
        raise ValueError(f"{len(keys)} storages are listed, expected the {len(storages)} in use")
    for key in keys:
        values, length = storages[key].numpy(), int.from_bytes(file.read(8), "little")
        if length != len(values) or file.readinto(values.data) != values.nbytes:
            raise EOFError(f"storage {key} is truncated: expected {values.nbytes} bytes")
    return contents
