"""Split a labelled cloud into objects and background. The node, bags and files share these rules."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from pc_completion.colours import COLOUR_FIELDS, decode_packed_colours
from pc_completion.errors import CompletionError
from pc_completion.preprocessing import input_warnings
from pc_completion.preprocessing.label_separation import SensorView, separate_objects
from pc_completion.preprocessing.validation import compute_valid_mask, select_points
from pc_completion.records import requires_float64

# `label` is last because it often holds the class where another field holds the instance.
LABEL_FIELDS = ("instance", "instance_id", "cluster", "cluster_id", "label")
LABEL_ZERO_CHOICES = ("auto", "background", "object")
MAX_LABEL = 2**32 - 1
DEFAULT_MAX_OBJECTS = 1000


@dataclass(frozen=True)
class Segments:
    """The objects and the background of one cloud, in the cloud's frame.

    Attributes:
        labels: One distinct label per object, in ascending order.
        objects: (n, 3) valid points per object, in input order.
        background: (m, 3) valid points that belong to no object, or None if there are none.
        colours: (n,) uint32 0xRRGGBB per object, or None if the cloud has no colour.
        label_field: The name of the field that held the labels, or None for an unlabelled cloud.
        label_zero: "background" or "object": how label 0 was interpreted. None if it did not occur.
        warnings: Likely mistakes in the input, one sentence each, to show to the user.
    """

    labels: list[int]
    objects: list[np.ndarray]
    background: np.ndarray | None = None
    colours: list[np.ndarray] | None = None
    label_field: str | None = None
    label_zero: str | None = None
    warnings: tuple[str, ...] = ()


def select_label_field(field_names: Collection[str], label_field: str = "") -> str | None:
    """Choose the field that holds the instance labels.

    Args:
        field_names: The names of the cloud's scalar fields.
        label_field: A field name, "none" to ignore all labels, or "" for the first of `LABEL_FIELDS`.

    Returns:
        The field's name, or None if the cloud is to be treated as unlabelled.

    Raises:
        CompletionError: `label_field` is not in `field_names`.
    """
    if not label_field:
        return next((name for name in LABEL_FIELDS if name in field_names), None)
    if label_field in field_names:
        return label_field
    if label_field == "none":
        return None
    raise CompletionError(
        f"label_field is {label_field}, but the cloud's fields are {', '.join(field_names)}"
    )


@np.errstate(invalid="ignore")
def split_by_label(
    points: np.ndarray,
    labels: np.ndarray | None,
    *,
    organised: bool = False,
    label_field: str | None = None,
    label_zero: str = "auto",
    max_objects: int = DEFAULT_MAX_OBJECTS,
    ignored_labels: Collection[int] = (),
    colours: np.ndarray | None = None,
    sensor: ArrayLike | None = None,
) -> Segments:
    """Drop invalid points, and group the others into objects and background.

    A negative label, NaN and the maximum of the labels' dtype mark points of no object. Objects that share
    a label but stand well apart are separated: the largest keeps the label, and the others get unused ones.

    Args:
        points: (N, 3) or (H, W, 3) coordinates in metres, of any real dtype, invalid points included.
        labels: (N,) or (H, W) integers or floats, in either byte order. None makes one object, label 0.
        organised: Whether the cloud is an image grid, which decides what `label_zero="auto"` means.
        label_field: The name of the field that `labels` came from. "rgb" and "rgba" are packed colours.
        label_zero: One of `LABEL_ZERO_CHOICES`. With "auto", label 0 is the background of an organised
            cloud, unless -1 marks that, and an object in any other cloud.
        max_objects: The maximum number of distinct object labels.
        ignored_labels: Further labels that are background, such as a table's.
        colours: (N,) or (H, W) packed `rgb` or `rgba` values, as floats or integers, or None.
        sensor: (3,) the sensor's position in the cloud's frame. It shows whether the gap between two parts
            of a label is occluded, and whether an object fills the view. None stands for the origin,
            for gaps only if the cloud is consistent with a view from there.

    Returns:
        The segments. Their points are float32 if that loses no precision and resolves a millimetre.

    Raises:
        CompletionError: There are more than `max_objects` labels, or one is not a 32-bit integer.
    """
    if label_zero not in LABEL_ZERO_CHOICES:
        raise CompletionError(
            f"label_zero is {label_zero!r}, expected one of {', '.join(LABEL_ZERO_CHOICES)}"
        )
    points = points.reshape(-1, 3).astype(np.result_type(np.float32, points.dtype), copy=False)
    is_valid = compute_valid_mask(points)
    position = np.zeros(3) if sensor is None else np.asarray(sensor, np.float64)
    view = SensorView(points, is_valid, position, is_sensor_assumed=sensor is None)
    background = zero_meaning = None
    if labels is None:
        groups = {0: np.flatnonzero(is_valid)} if is_valid.any() else {}
    else:
        labels = _decode_labels(labels.reshape(-1), label_field)
        is_object, zero_meaning = _compute_object_mask(labels, organised, label_zero)
        if ignored_labels:
            is_object &= ~np.isin(labels, list(ignored_labels))
        groups = _group_indices(np.flatnonzero(is_valid & is_object), labels, max_objects)
        if (is_background := is_valid & ~is_object).any():
            background = select_points(points, is_background)

    objects = {label: points.take(indices, axis=0) for label, indices in groups.items()}
    warnings = []
    # Only label 0 can be a whole view by accident.
    is_unsegmented = 0 in objects and input_warnings.is_unsegmented(objects[0], view.sensor)
    if is_unsegmented:
        warnings.append(
            input_warnings.BACKGROUND_WARNING if len(objects) > 1 else input_warnings.UNSEGMENTED_WARNING
        )
    if labels is not None:
        parts = {
            label: separate_objects(object_points, view)
            for label, object_points in objects.items()
            if label or not is_unsegmented
        }
        if any(len(label_parts) > 1 for label_parts in parts.values()):
            groups = _relabel_parts(groups, parts, ignored_labels)
            _check_object_count(len(groups), max_objects)
            objects = {label: points.take(indices, axis=0) for label, indices in groups.items()}
    if any(input_warnings.is_oversized(objects[label]) for label in objects if label or not is_unsegmented):
        warnings.append(input_warnings.MILLIMETRES_WARNING)

    # A completion has the precision of its input.
    dtype = np.float64 if any(map(requires_float64, objects.values())) else points.dtype
    return Segments(
        labels=list(groups),
        objects=[object_points.astype(dtype, copy=False) for object_points in objects.values()],
        background=background,
        colours=None if colours is None else _select_colours(colours, groups),
        label_field=label_field,
        label_zero=zero_meaning,
        warnings=tuple(warnings),
    )


def _select_colours(colours: np.ndarray, groups: dict[int, np.ndarray]) -> list[np.ndarray]:
    colours = colours.reshape(-1)
    return [decode_packed_colours(colours[indices]) for indices in groups.values()]


def _relabel_parts(
    groups: dict[int, np.ndarray], parts: dict[int, list[np.ndarray]], ignored_labels: Collection[int]
) -> dict[int, np.ndarray]:
    """Replace groups by their parts. The first part keeps the label; the others follow the highest in use."""
    candidates = chain(range(max(groups) + 1, MAX_LABEL), range(1, MAX_LABEL))
    unused_labels = (label for label in candidates if label not in groups and label not in ignored_labels)
    relabelled = dict(groups)
    for label, label_parts in parts.items():
        for part_index, indices in enumerate(label_parts):
            relabelled[next(unused_labels) if part_index else label] = groups[label][indices]
    return {label: relabelled[label] for label in sorted(relabelled)}


def _check_object_count(object_count: int, max_objects: int) -> None:
    if object_count > max_objects:
        raise CompletionError(f"the cloud has {object_count} objects, and max_objects is {max_objects}")


def _decode_labels(labels: np.ndarray, label_field: str | None) -> np.ndarray:
    if label_field in COLOUR_FIELDS:
        return decode_packed_colours(labels)
    return np.ascontiguousarray(labels, labels.dtype.newbyteorder("="))


def _compute_object_mask(
    labels: np.ndarray, organised: bool, label_zero: str
) -> tuple[np.ndarray, str | None]:
    """Return which labels denote an object, and how label 0 was interpreted, if it occurs."""
    dtype_max = np.finfo(labels.dtype).max if labels.dtype.kind == "f" else np.iinfo(labels.dtype).max
    is_object = (labels >= 0) & (labels < dtype_max)
    is_zero = labels == 0
    if not is_zero.any():
        return is_object, None
    if label_zero == "auto":
        # PCL's label fields are uint32, in which -1 wraps around to the maximum.
        has_minus_one = (labels == (MAX_LABEL if labels.dtype == np.uint32 else -1)).any()
        label_zero = "background" if organised and not has_minus_one else "object"
    if label_zero == "background":
        is_object &= ~is_zero
        if labels.dtype == np.uint8 and not is_object.any():
            # A binary mask: 255 is the foreground.
            is_object = ~is_zero
    return is_object, label_zero


def _group_indices(indices: np.ndarray, labels: np.ndarray, max_objects: int) -> dict[int, np.ndarray]:
    """Map each label that occurs in `labels[indices]` to its indices, in ascending order of both."""
    if len(indices) == 0:
        return {}
    labels = labels[indices]
    # A plain sort is faster than the stable argsort, so it comes first and detects too many labels.
    sorted_labels = np.sort(labels)
    starts = np.flatnonzero(sorted_labels[1:] != sorted_labels[:-1]) + 1
    _check_object_count(len(starts) + 1, max_objects)
    unique_labels = sorted_labels[np.r_[0, starts]].tolist()
    for label in unique_labels:
        if label != int(label) or label > MAX_LABEL:
            raise CompletionError(f"label {label} is not a whole number of at most 32 bits")
    if len(unique_labels) > 1:
        indices = indices[np.argsort(labels, kind="stable")]
    return dict(zip(map(int, unique_labels), np.split(indices, starts), strict=True))
