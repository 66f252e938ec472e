"""Validates the caller's arrays, and defines which points are invalid."""

from typing import Any

import numpy as np

from pc_completion.errors import CompletionError

# In metres. Some drivers write the largest float for "no return".
MAX_COORDINATE = 1e12


def compute_valid_mask(points: np.ndarray) -> np.ndarray:
    """Apply the invalid-point rule that the library, the file readers and the nodes share.

    A point is invalid if a coordinate is NaN or at least MAX_COORDINATE in magnitude, or if it is one of
    several at exactly (0, 0, 0), a sensor's "no return". A single one may be the corner of a model.

    Args:
        points: (n, 3) coordinates.

    Returns:
        (n,) bool, True for valid points.
    """
    # Numba is slow to import, and the commands' help and the node's parameters do not need it.
    from pc_completion.geometry.selection import convert_to_kernel_input, mark_valid_points

    return mark_valid_points(convert_to_kernel_input(points), MAX_COORDINATE)


def select_points(points: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the rows of `points` (n, 3) where `mask` (n,) is True, without a copy if that is all of them."""
    from pc_completion.geometry.arrays import select_rows
    from pc_completion.geometry.selection import convert_to_kernel_input

    return points if mask.all() else select_rows(convert_to_kernel_input(points), mask)


def _convert_to_real_array(value: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise CompletionError(f"{name} is not an array of numbers: {error}") from error
    if array.dtype.kind not in "fiu":
        description = "None" if value is None else f"dtype {array.dtype}"
        raise CompletionError(f"{name} must be an array of real numbers, not {description}")
    return np.where(value.mask, np.nan, array) if np.ma.is_masked(value) else array


def validate_cloud(value: Any, name: str) -> np.ndarray:
    """Convert an array-like to a cloud.

    Args:
        value: (n, 3) or organised (height, width, 3) coordinates. Masked entries become NaN.
        name: The argument's name, for error messages.

    Returns:
        (n, 3) array, in the input's precision.
    """
    cloud = _convert_to_real_array(value, name)
    if cloud.shape != (0,) and (cloud.ndim not in (2, 3) or cloud.shape[-1] != 3):
        hint = "; for a single cloud, pass [cloud]" if cloud.ndim == 1 and name.startswith("object") else ""
        raise CompletionError(f"{name} must have shape (n, 3), not {cloud.shape}{hint}")
    return cloud.reshape(-1, 3)


def validate_list(value: Any, name: str) -> list[Any]:
    """Return the elements of the iterable `value`, which is the argument called `name`."""
    if not np.iterable(value):
        raise CompletionError(f"{name} must be a list, not {value!r}")
    return list(value)


def validate_batch(value: Any, point_count: int) -> np.ndarray:
    """Return `value` as a finite, contiguous float32 array of shape (B, point_count, 3)."""
    batch = np.array(_convert_to_real_array(value, "batch"), np.float32, order="C")
    if batch.shape[1:] != (point_count, 3) or not len(batch):
        raise CompletionError(
            f"batch must have shape (B, {point_count}, 3) for this model, not {batch.shape}"
        )
    if non_finite_count := np.count_nonzero(~np.isfinite(batch)):
        raise CompletionError(f"batch has {non_finite_count} coordinates that are not finite")
    return batch


def validate_position(value: Any, name: str) -> np.ndarray | None:
    """Return the argument called `name` as a finite float64 (3,) vector, or None if it is None."""
    if value is None:
        return None
    vector = _convert_to_real_array(value, name).astype(np.float64)
    if vector.shape != (3,) or not np.isfinite(vector).all():
        raise CompletionError(f"{name} must be three finite numbers, not {value!r}")
    return vector


def validate_direction(value: Any, name: str) -> np.ndarray | None:
    """As `validate_position`, scaled to unit length."""
    vector = validate_position(value, name)
    if vector is None:
        return None
    if not (length := np.linalg.norm(vector)):
        raise CompletionError(f"{name} has no length: expected a non-zero vector, or None if it is unknown")
    return vector / length


def validate_positions(value: Any, name: str, object_count: int) -> list[np.ndarray | None]:
    """Broadcast a vector argument over the objects.

    Args:
        value: None, one 3-vector for all objects, or a list with a 3-vector or None per object.
        name: The argument's name, for error messages.
        object_count: The number of objects.

    Returns:
        A float64 (3,) vector or None per object.
    """
    if not np.iterable(value):
        return [validate_position(value, name)] * object_count
    entries = list(value)
    if entries and not any(entry is None or np.iterable(entry) for entry in entries):
        return [validate_position(entries, name)] * object_count
    if len(entries) != object_count:
        raise CompletionError(f"{name} has {len(entries)} entries for {object_count} objects")
    return [validate_position(entry, f"{name} of object {index}") for index, entry in enumerate(entries)]


def validate_directions(value: Any, name: str, object_count: int) -> list[np.ndarray | None]:
    """As `validate_positions`, scaled to unit length."""
    return [validate_direction(vector, name) for vector in validate_positions(value, name, object_count)]
