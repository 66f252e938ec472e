"""HDF5 array reader for MVP and Completion3D."""

from pathlib import Path

import h5py
import numpy as np

from pc_completion.errors import CompletionError


def read_array(path: Path, key: str, dtype: type = np.float32) -> np.ndarray:
    """Read the array `key` of the HDF5 file at `path`, converted to `dtype`."""
    try:
        with h5py.File(path, "r") as file:
            if key not in file:
                raise CompletionError(f"{path} has no array '{key}'; its arrays are: {', '.join(file)}")
            return file[key].astype(dtype)[()]
    except OSError as error:
        raise CompletionError(f"{path} is corrupt or is not an HDF5 file: {error}") from error
