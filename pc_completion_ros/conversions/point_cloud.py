"""Decode and encode PointCloud2, for rclpy messages and for messages read from bags."""

from typing import Any

import numpy as np

from pc_completion.colours import COLOUR_FIELDS
from pc_completion.errors import CompletionError
from pc_completion.preprocessing.labels import Segments, select_label_field, split_by_label
from pc_completion.records import AXES
from pc_completion_ros.settings import Settings

# PointField datatype codes. The last two are newer than Jazzy.
_DATATYPES = dict(enumerate(map(np.dtype, ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"]), 1))
_DATATYPE_CODES = {dtype: code for code, dtype in _DATATYPES.items()}


def read_segments(cloud: Any, settings: Settings, sensor: np.ndarray | None = None) -> Segments:
    """Split a PointCloud2 into objects and background.

    Args:
        cloud: The message.
        settings: The label and size parameters.
        sensor: (3,) sensor position in the cloud's frame, if known. It tells occlusion from separation.

    Returns:
        The valid points by label, in metres in the cloud's frame, with their colours if the cloud has any.

    Raises:
        CompletionError: The message is malformed, or exceeds `max_points` or `max_objects`.
    """
    if is_empty(cloud):
        return Segments([], [])
    reader = CloudReader(cloud, settings.max_points)
    label_field = select_label_field(reader.field_names, settings.label_field)
    return split_by_label(
        reader.read_positions(),
        reader.get_field(label_field) if label_field else None,
        organised=cloud.height > 1 and cloud.width > 1,
        label_field=label_field,
        label_zero=settings.label_zero,
        max_objects=settings.max_objects,
        colours=reader.get_colours(),
        sensor=sensor,
    )


def read_points(cloud: Any, max_points: int) -> np.ndarray:
    """Return the (n, 3) coordinates of a PointCloud2, invalid points included. Raises like `CloudReader`."""
    if is_empty(cloud):
        return np.empty((0, 3), np.float32)
    return CloudReader(cloud, max_points).read_positions().reshape(-1, 3)


def is_empty(cloud: Any) -> bool:
    """Return whether a PointCloud2 declares no points. Such a message may also lack fields."""
    return bool(cloud.width == 0 or (cloud.height == 0 and len(cloud.data) == 0))


class CloudReader:
    """Strided views of the fields of a PointCloud2 that is not empty.

    Args:
        cloud: The message.
        max_points: The maximum width x height.

    Raises:
        CompletionError: The layout does not match the buffer, or the cloud exceeds `max_points`.
    """

    def __init__(self, cloud: Any, max_points: int) -> None:
        if (point_count := cloud.width * cloud.height) > max_points:
            raise CompletionError(f"the cloud claims {point_count} points, and max_points is {max_points}")
        self._cloud = cloud
        self._fields = _find_scalar_fields(cloud)
        self._row_step = _compute_row_step(cloud)

    @property
    def field_names(self) -> list[str]:
        """The names of the scalar fields."""
        return list(self._fields)

    def get_field(self, name: str) -> np.ndarray:
        """Return a (height, width) view of a scalar field, in the message's dtype and byte order."""
        cloud, field = self._cloud, self._fields[name]
        if field.datatype not in _DATATYPES:
            raise CompletionError(
                f"field {name} has the unknown datatype {field.datatype}, expected 1 to {len(_DATATYPES)}"
            )
        dtype = _DATATYPES[field.datatype].newbyteorder(">" if cloud.is_bigendian else "<")
        strides = self._row_step, cloud.point_step
        return np.ndarray((cloud.height, cloud.width), dtype, cloud.data, field.offset, strides)

    def get_colours(self) -> np.ndarray | None:
        """Return a (height, width) view of the packed 32-bit `rgb` or `rgba` field, or None."""
        for name in COLOUR_FIELDS:
            dtype = _DATATYPES.get(self._fields[name].datatype) if name in self._fields else None
            if dtype is not None and dtype.itemsize == 4:
                return self.get_field(name)
        return None

    @np.errstate(invalid="ignore")
    def read_positions(self) -> np.ndarray:
        """Return (height, width, 3) coordinates, invalid points included: float32 if that is lossless."""
        axes = [self.get_field(name) for name in AXES]
        positions = np.empty((*axes[0].shape, 3), np.result_type(np.float32, *(axis.dtype for axis in axes)))
        offset, size = self._fields["x"].offset, positions.itemsize
        is_packed = [self._fields[name].offset for name in AXES] == [offset, offset + size, offset + 2 * size]
        if is_packed and all(axis.dtype == positions.dtype for axis in axes):
            # One pass over the message, in place of three.
            row = np.dtype((np.void, 3 * size))
            positions.view(row)[..., 0] = np.ndarray(
                axes[0].shape, row, self._cloud.data, offset, axes[0].strides
            )
            return positions
        for index, axis in enumerate(axes):
            positions[..., index] = axis
        return positions


def _find_scalar_fields(cloud: Any) -> dict[str, Any]:
    """Return the first single-valued PointField of each name."""
    # Some publishers never set `count`. For all others, a count of 0 marks padding.
    is_count_unset = any(field.name == "x" and field.count == 0 for field in cloud.fields)
    scalar_fields: dict[str, Any] = {}
    for field in cloud.fields:
        if field.count == 0 and not is_count_unset:
            continue
        size = _DATATYPES[field.datatype].itemsize if field.datatype in _DATATYPES else 0
        if field.offset + size > cloud.point_step:
            raise CompletionError(
                f"field {field.name} ends at byte {field.offset + size}, beyond point_step {cloud.point_step}"
            )
        if field.count <= 1:
            scalar_fields.setdefault(field.name, field)
    if missing_names := [name for name in AXES if name not in scalar_fields]:
        raise CompletionError(f"the cloud has no field {', '.join(missing_names)}; expected x, y and z")
    return scalar_fields


def _compute_row_step(cloud: Any) -> int:
    """Return the bytes per row. A stale `row_step` is ignored if the buffer holds exactly the points."""
    byte_count, packed_row_step = len(cloud.data), cloud.width * cloud.point_step
    if byte_count == packed_row_step * cloud.height or (cloud.height == 1 and byte_count > packed_row_step):
        return packed_row_step
    row_step = max(cloud.row_step, packed_row_step)
    layout = (
        f"{byte_count} bytes for {cloud.width} x {cloud.height} points of {cloud.point_step} bytes, "
        f"row_step {cloud.row_step}"
    )
    if byte_count < (cloud.height - 1) * row_step + packed_row_step:
        raise CompletionError(f"the buffer is too short: {layout}")
    if byte_count > cloud.height * row_step:
        raise CompletionError(f"the buffer is too long: {layout}")
    return row_step


def create_labelled_records(
    points: np.ndarray, labels: np.ndarray, colours: np.ndarray | None = None
) -> np.ndarray:
    """Pack a whole view, invalid points included, into records that have the shape of `labels`.

    Args:
        points: (..., 3) float32 or float64 coordinates.
        labels: (...) integers. The field is uint32, so -1 becomes the maximum, which also marks no object.
        colours: (...) uint32 0xAARRGGBB for a float32 `rgb` field, or None.
    """
    coordinate_dtype = points.dtype.newbyteorder("<")
    fields = [*((axis, coordinate_dtype) for axis in AXES), ("label", np.dtype("<u4"))]
    records = np.empty(labels.shape, fields if colours is None else [*fields, ("rgb", np.dtype("<f4"))])
    for index, axis in enumerate(AXES):
        records[axis] = points[..., index]
    records["label"] = labels
    if colours is not None:
        records["rgb"].view("<u4")[...] = colours
    return records


def create_cloud_layout(records: np.ndarray, point_field_class: type) -> dict[str, Any]:
    """Return the attributes of a PointCloud2, except `header` and `data`.

    Args:
        records: (n,) or (height, width) little-endian records.
        point_field_class: The PointField class of rclpy or of rosbags.
    """
    height, width = np.atleast_2d(records).shape
    assert records.dtype.fields is not None
    return {
        "height": height,
        "width": width,
        "fields": [
            point_field_class(name=name, offset=offset, datatype=_DATATYPE_CODES[dtype], count=1)
            for name, (dtype, offset, *_) in records.dtype.fields.items()
        ],
        "is_bigendian": False,
        "point_step": records.itemsize,
        "row_step": records.itemsize * width,
        # The normals of a skipped object are NaN.
        "is_dense": "normal_x" not in records.dtype.fields and bool(np.isfinite(records["x"]).all()),
    }


def create_cloud_message(header: Any, records: np.ndarray) -> Any:
    """Create an rclpy PointCloud2 from a std_msgs/Header and (n,) or (height, width) records."""
    # Bags are read and written without ROS, so this import cannot be at module level.
    from sensor_msgs.msg import PointCloud2, PointField

    message = PointCloud2(header=header, **create_cloud_layout(records, PointField))
    # The constructor and the setter would each copy the data again.
    message.data.frombytes(records.reshape(-1).view(np.uint8).data)
    return message


def unpack_records(cloud: Any) -> np.ndarray:
    """Return an (n,) view of the records of a PointCloud2 whose layout came from `create_cloud_layout`."""
    layout = {
        "names": [field.name for field in cloud.fields],
        "formats": [_DATATYPES[field.datatype] for field in cloud.fields],
        "offsets": [field.offset for field in cloud.fields],
        "itemsize": cloud.point_step,
    }
    return np.frombuffer(cloud.data, layout)  # type: ignore[call-overload]
