"""Pack objects into one structured array: the records of both PointCloud2 messages and cloud files."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from pc_completion.colours import OPAQUE_ALPHA, transfer_colours
from pc_completion.lazy_property import compute_properties

AXES = ("x", "y", "z")
NORMAL_FIELDS = ("normal_x", "normal_y", "normal_z")
# From this many metres on, consecutive float32 values are at least a millimetre apart.
FLOAT32_MILLIMETRE_RANGE = 8192.0

Column = tuple[str, Sequence[np.ndarray] | Sequence[int]]
"""A field's dtype and, per object, either an (n,) array or one value for all its points."""


class CompletedPoints(Protocol):
    """The attributes of a `Completion` that are packed."""

    @property
    def points(self) -> np.ndarray: ...
    @property
    def observed(self) -> np.ndarray: ...
    @property
    def confidence(self) -> np.ndarray: ...
    @property
    def normals(self) -> np.ndarray: ...


def requires_float64(points: np.ndarray) -> bool:
    """Return whether float32 is too coarse to resolve a millimetre at these finite coordinates."""
    return points.size > 0 and bool(max(points.max(), -points.min()) >= FLOAT32_MILLIMETRE_RANGE)


def pack_objects(
    labels: Sequence[int], objects: Sequence[np.ndarray], *, float64: bool | None = None, **columns: Column
) -> np.ndarray:
    """Concatenate objects into little-endian, aligned records.

    Args:
        labels: One label per object.
        objects: (n, 3) points per object.
        float64: Whether x, y and z are float64. None chooses float32 wherever it resolves a millimetre.
        **columns: Further fields, as `name=(dtype, values per object)`.

    Returns:
        (sum of n,) records with the fields x, y, z, label (uint32) and `columns`.
    """
    if float64 is None:
        float64 = any(map(requires_float64, objects))
    coordinate_dtype = "<f8" if float64 else "<f4"
    columns = {
        **{
            axis: (coordinate_dtype, [points[:, index] for points in objects])
            for index, axis in enumerate(AXES)
        },
        "label": ("<u4", labels),
        **columns,
    }
    dtype = np.dtype([(name, column[0]) for name, column in columns.items()], align=True)
    records, start = np.zeros(sum(map(len, objects)), dtype), 0
    # Object by object, so that its records stay in the cache.
    for points, *fields in zip(objects, *(values for _, values in columns.values()), strict=True):
        rows, start = records[start : start + len(points)], start + len(points)
        for name, values in zip(columns, fields, strict=True):
            rows[name] = values
    return records


def pack_completions(
    labels: Sequence[int],
    completions: Sequence[CompletedPoints],
    *,
    normals: bool = False,
    colours: Sequence[np.ndarray] | None = None,
    track_ids: Sequence[int] | None = None,
    float64: bool | None = None,
) -> np.ndarray:
    """Concatenate completed objects into records, as `pack_objects` does.

    Args:
        labels: One label per completion.
        completions: The completed objects.
        normals: Whether to add normal_x, normal_y and normal_z (float32).
        colours: Per completion, the result of `compute_completion_colours`. Adds `rgb`, PCL's float32.
        track_ids: One id per completion. Adds `track_id` (uint32).
        float64: As for `pack_objects`.

    Returns:
        Records with the fields x, y, z, label, confidence (float32), the optional ones, and observed (uint8).
    """
    columns: dict[str, Column] = {"confidence": ("<f4", [result.confidence for result in completions])}
    if normals:
        compute_properties(completions, "normals")
        for index, name in enumerate(NORMAL_FIELDS):
            columns[name] = ("<f4", [result.normals[:, index] for result in completions])
    if colours is not None:
        columns["rgb"] = ("<f4", [(values | OPAQUE_ALPHA).view(np.float32) for values in colours])
    if track_ids is not None:
        columns["track_id"] = ("<u4", track_ids)
    columns["observed"] = ("u1", [result.observed for result in completions])
    return pack_objects(labels, [result.points for result in completions], float64=float64, **columns)


def compute_completion_colours(
    completions: Sequence[CompletedPoints],
    objects: Sequence[np.ndarray],
    colours: Sequence[np.ndarray] | None,
) -> list[np.ndarray] | None:
    """Colour completed objects: observed points keep their colour, others take the nearest observed one's.

    Args:
        completions: The completed objects.
        objects: (n, 3) input points per completion, in the same frame: `Segments.objects`.
        colours: (n,) uint32 0xRRGGBB per object, or None: `Segments.colours`.

    Returns:
        (m,) uint32 0xRRGGBB for the `points` of each completion, or None if `colours` is None.
    """
    if colours is None:
        return None
    results = []
    for completion, input_points, input_colours in zip(completions, objects, colours, strict=True):
        points, observed = completion.points, completion.observed
        point_colours = np.empty(len(points), np.uint32)
        point_colours[observed] = transfer_colours(input_points, input_colours, points[observed])
        point_colours[~observed] = transfer_colours(
            points[observed], point_colours[observed], points[~observed]
        )
        results.append(point_colours)
    return results


def get_positions(records: np.ndarray) -> np.ndarray:
    """Return the (..., 3) coordinates of records that have the fields x, y and z."""
    return np.stack([records[axis] for axis in AXES], axis=-1)
