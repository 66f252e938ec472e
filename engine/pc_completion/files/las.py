"""ASPRS LAS and its compressed form, LAZ, through laspy."""

import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pc_completion.errors import CompletionError
from pc_completion.files.cloud import (
    Cloud,
    check_decompressed_size,
    check_point_count,
    create_cloud_from_columns,
)
from pc_completion.files.laz_subprocess import decompress_points
from pc_completion.files.units import US_SURVEY_FOOT, scale_cloud
from pc_completion.records import AXES

MAX_HEADER_BYTES = 375
# Byte positions in the header. Each of the last two holds a file offset and then a record count.
MINOR_VERSION_POSITION, DATA_OFFSET_POSITION, EXTENDED_RECORDS_POSITION = 25, 96, 235
RECORD_HEADER_BYTES, EXTENDED_RECORD_HEADER_BYTES = 54, 60
# GeoTIFF keys and their values.
MODEL_TYPE_KEY, GEOGRAPHIC_MODEL = 1024, 2
LINEAR_UNIT_KEY, VERTICAL_UNIT_KEY = 3076, 4099
PROJECTED_SYSTEM_KEY, VERTICAL_SYSTEM_KEY = 3072, 4096
EPSG_CODES = range(1024, 32767)
# GeoTIFF 1.0 gives vertical datums and ellipsoids codes of its own, which imply no unit.
GEOTIFF_VERTICAL_CODES = range(5000, 5200)
METRES_PER_UNIT_CODE = {0: 1.0, 9001: 1.0, 9002: 0.3048, 9003: US_SURVEY_FOOT}
DEGREES_ERROR = "x and y are in degrees, expected a length: project the cloud, to UTM for example"
WKT_UNIT = re.compile(r'\b(?:LENGTH)?UNIT\["[^"]*",\s*(\d+\.?\d*)')


def read_las(path: Path, field_names: Sequence[str]) -> Cloud:
    # laspy is slow to import, and few inputs need it.
    import laspy

    try:
        with path.open("rb") as file:
            _check_record_counts(file.read(MAX_HEADER_BYTES), path.stat().st_size)
            file.seek(0)
            header = laspy.LasHeader.read_from(file, read_evlrs=True)
        records = np.frombuffer(_read_point_data(path, header), header.point_format.dtype())
    except (laspy.LaspyException, ValueError, struct.error, OverflowError, MemoryError) as error:
        raise CompletionError(f"the LAS data is truncated or corrupt ({error})") from error
    points = laspy.ScaleAwarePointRecord(records, header.point_format, header.scales, header.offsets)
    # X, Y and Z are the stored integers, and x, y and z the scaled coordinates.
    names = {name.lower(): name for name in header.point_format.dimension_names}
    names = {name: names[name] for name in field_names if name in names} | {axis: axis for axis in AXES}
    columns = {name: np.array(points[dimension]) for name, dimension in names.items()}
    cloud = create_cloud_from_columns({name: values for name, values in columns.items() if values.ndim == 1})
    return scale_cloud(cloud, _find_axis_scales([*header.vlrs, *(header.evlrs or ())]))


def _check_record_counts(header: bytes, file_size: int) -> None:
    """Check the counts of variable-length records, which laspy loops over even past the end of the file."""
    data_offset, record_count = struct.unpack_from("<II", header, DATA_OFFSET_POSITION)
    if not record_count * RECORD_HEADER_BYTES <= data_offset <= file_size:
        raise ValueError(f"{record_count:,} variable-length records, and points from byte {data_offset:,}")
    if header[MINOR_VERSION_POSITION] >= 4:
        offset, record_count = struct.unpack_from("<QI", header, EXTENDED_RECORDS_POSITION)
        if record_count and offset + record_count * EXTENDED_RECORD_HEADER_BYTES > file_size:
            raise ValueError(f"{record_count:,} extended variable-length records from byte {offset:,}")


def _read_point_data(path: Path, header: Any) -> bytes:
    """Return the uncompressed point records that a laspy header declares."""
    point_count, point_size, offset = (
        header.point_count,
        header.point_format.size,
        header.offset_to_point_data,
    )
    check_point_count(point_count)
    if header.are_points_compressed and point_count:
        check_decompressed_size(point_count * point_size)
        laszip_record = header.vlrs[header.vlrs.index("LasZipVlr")].record_data
        return decompress_points(path, offset, point_count, point_size, laszip_record)
    if (stored_count := (path.stat().st_size - offset) // point_size) < point_count:
        raise CompletionError(
            f"the header declares {point_count:,} points, but the data has only {stored_count:,}"
        )
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(point_count * point_size)


def _get_system_scale(code: int) -> float:
    """Return the metres per unit of the coordinate system with the EPSG `code`."""
    import pyproj

    try:
        system = pyproj.CRS.from_epsg(code)
    except pyproj.exceptions.CRSError as error:
        raise CompletionError(f"the header states no unit, and the unknown system EPSG:{code}") from error
    if system.is_geographic:
        raise CompletionError(DEGREES_ERROR)
    return system.axis_info[0].unit_conversion_factor


def _find_axis_scales(records: Sequence[Any]) -> tuple[float, float, float]:
    """Return the metres per unit of x, y and z that the variable-length records state, or 1."""
    keys = {key.id: key.value_offset for record in records for key in getattr(record, "geo_keys", ())}
    wkt = "".join(
        record.string for record in records if record.record_id == 2112 and hasattr(record, "string")
    )
    horizontal_wkt, *vertical_wkt = re.split(r"VERT_?CR?S", wkt, maxsplit=1)
    is_geographic = re.search(r"\bGEOGCR?S", horizontal_wkt) and "PROJC" not in horizontal_wkt
    if is_geographic or keys.get(MODEL_TYPE_KEY) == GEOGRAPHIC_MODEL:
        raise CompletionError(DEGREES_ERROR)

    def find_scale(wkt_part: str, key: int, system_key: int, default: float) -> float:
        if scales := WKT_UNIT.findall(wkt_part):
            return float(scales[-1])
        if key in keys and keys[key] not in METRES_PER_UNIT_CODE:
            raise CompletionError(f"the header states the unit EPSG:{keys[key]}, expected metres or feet")
        if key in keys:
            return METRES_PER_UNIT_CODE[keys[key]]
        code = keys.get(system_key, 0)
        is_datum = system_key == VERTICAL_SYSTEM_KEY and code in GEOTIFF_VERTICAL_CODES
        return _get_system_scale(code) if code in EPSG_CODES and not is_datum else default

    horizontal = find_scale(horizontal_wkt, LINEAR_UNIT_KEY, PROJECTED_SYSTEM_KEY, 1.0)
    return (
        horizontal,
        horizontal,
        find_scale("".join(vertical_wkt), VERTICAL_UNIT_KEY, VERTICAL_SYSTEM_KEY, horizontal),
    )
