"""The Point Cloud Library's PCD format: ascii, binary and binary_compressed."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import lzf
import numpy as np

from pc_completion.errors import CompletionError
from pc_completion.files.cloud import Cloud, check_decompressed_size, create_cloud_from_columns
from pc_completion.files.record_reader import Field, RecordReader, read_header_lines
from pc_completion.files.units import find_stated_scale, scale_cloud

COMPRESSED_SIZES = struct.Struct("<II")


def read_pcd(path: Path, field_names: Sequence[str]) -> Cloud:
    with path.open("rb") as file:
        lines = list(read_header_lines(file, "DATA"))
        header = {keyword: values for keyword, *values in lines}
        try:
            fields = _parse_fields(header)
            point_count, height = _parse_dimensions(header)
        except KeyError as error:
            raise CompletionError(f"the header has no {error.args[0]} line") from error
        reader = RecordReader(fields, point_count, field_names)
        match " ".join(header["DATA"]).lower():
            case "ascii":
                columns = reader.read_text(file)
            case "binary":
                columns = reader.read_binary(file.read())
            case "binary_compressed":
                columns = reader.read_planar(_decompress_data(file, point_count * reader.record_bytes))
            case encoding:
                raise CompletionError(f"DATA is {encoding!r}, expected ascii, binary or binary_compressed")
    cloud = create_cloud_from_columns(columns, organised=1 < height < point_count)
    return scale_cloud(cloud, find_stated_scale(map(" ".join, lines)))


def encode_pcd(records: np.ndarray) -> bytes:
    """Encode (n,) little-endian records without padding as a binary PCD file."""
    names = records.dtype.names or ()
    dtypes = [records.dtype[name] for name in names]
    header = [
        "# .PCD v0.7 - Point Cloud Data file format",
        "VERSION 0.7",
        f"FIELDS {' '.join(names)}",
        f"SIZE {' '.join(str(dtype.itemsize) for dtype in dtypes)}",
        f"TYPE {' '.join(dtype.kind.upper() for dtype in dtypes)}",
        f"COUNT {' '.join('1' for _ in dtypes)}",
        f"WIDTH {len(records)}",
        "HEIGHT 1",
        "VIEWPOINT 0 0 0 1 0 0 0",
        f"POINTS {len(records)}",
        "DATA binary\n",
    ]
    return "\n".join(header).encode() + records.tobytes()


def _parse_fields(header: dict[str, list[str]]) -> list[Field]:
    """Parse FIELDS, TYPE, SIZE and COUNT. Old files have no COUNT."""
    names = header["FIELDS"]
    columns = header["TYPE"], header["SIZE"], header.get("COUNT", ["1"] * len(names))
    if any(len(column) != len(names) for column in columns):
        raise CompletionError(f"TYPE, SIZE and COUNT must each have {len(names)} values, as FIELDS has")
    fields = []
    for name, kind, size, value_count in zip(names, *columns, strict=True):
        is_known_type = (
            kind in ("F", "I", "U") and size in ("1", "2", "4", "8") and (kind, size) != ("F", "1")
        )
        if not (is_known_type and value_count.isdecimal() and len(value_count) < 16):
            raise CompletionError(f"field {name} is malformed: TYPE {kind}, SIZE {size}, COUNT {value_count}")
        fields.append(Field(name.lower(), np.dtype(f"<{kind.lower()}{size}"), int(value_count)))
    return fields


def _parse_dimensions(header: dict[str, list[str]]) -> tuple[int, int]:
    """Return the point count and the height. Old files have no HEIGHT or no POINTS."""

    def parse_integer(keyword: str) -> int:
        text = " ".join(header[keyword])
        try:
            return int(text)
        except ValueError as error:
            raise CompletionError(f"{keyword} is {text[:80]!r}, expected an integer") from error

    height = parse_integer("HEIGHT") if "HEIGHT" in header else 1
    return parse_integer("POINTS") if "POINTS" in header else parse_integer("WIDTH") * height, height


def _decompress_data(file: BinaryIO, byte_count: int) -> bytes:
    if byte_count == 0:
        return b""
    check_decompressed_size(byte_count)
    data = file.read()
    try:
        compressed_size, stated_size = COMPRESSED_SIZES.unpack_from(data)
        compressed = data[COMPRESSED_SIZES.size :][:compressed_size]
        decompressed = lzf.decompress(compressed, byte_count) if stated_size == byte_count else None
    except (struct.error, ValueError):
        decompressed = None
    if not decompressed or len(decompressed) != byte_count:
        raise CompletionError(
            f"the compressed data is truncated or corrupt: expected {byte_count:,} bytes from it"
        )
    return decompressed
