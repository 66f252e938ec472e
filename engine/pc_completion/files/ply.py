"""The vertices of a PLY file, in text or either byte order. Faces and other elements are ignored."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pc_completion.errors import CompletionError
from pc_completion.files.cloud import Cloud, create_cloud_from_columns
from pc_completion.files.record_reader import Field, RecordReader, read_header_lines
from pc_completion.files.units import find_stated_scale, scale_cloud
from pc_completion.records import NORMAL_FIELDS

BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
PLY_TYPES = {
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "uint16": "ushort",
    "int32": "int",
    "uint32": "uint",
    "float32": "float",
    "float64": "double",
}
NUMPY_TYPES = {
    **{ply_type: numpy_type for numpy_type, ply_type in PLY_TYPES.items()},
    **{numpy_type: numpy_type for numpy_type in (*PLY_TYPES, "int64", "uint64", "float16")},
    "bool": "uint8",
}
PROPERTY_NAMES = dict(zip(NORMAL_FIELDS, ("nx", "ny", "nz"), strict=True))


@dataclass
class Element:
    name: str
    row_count: int
    fields: list[Field] = field(default_factory=list)
    has_list: bool = False

    @property
    def byte_count(self) -> int:
        return self.row_count * sum(scalar.byte_count for scalar in self.fields)


def read_ply(path: Path, field_names: Sequence[str]) -> Cloud:
    with path.open("rb") as file:
        line_iterator = read_header_lines(file, "end_header")
        first_line = next(line_iterator)
        if first_line[0].lower() != "ply":
            raise CompletionError(f"the file starts with {first_line[0][:20]!r}, expected 'ply'")
        lines = list(line_iterator)
        is_text, elements = _parse_header(lines)
        names = [element.name for element in elements]
        if "vertex" not in names:
            raise CompletionError("the header has no vertex element")
        *preceding, vertex = elements[: names.index("vertex") + 1]
        follows_list = any(element.has_list and element.row_count for element in preceding)
        if vertex.has_list or (follows_list and not is_text):
            raise CompletionError("list properties in or before the vertex element are not supported")
        is_last = not any(element.row_count for element in elements[len(preceding) + 1 :])
        reader = RecordReader(vertex.fields, vertex.row_count, field_names)
        if is_text:
            columns = reader.read_text(file, sum(element.row_count for element in preceding), is_last)
        else:
            file.seek(sum(element.byte_count for element in preceding), os.SEEK_CUR)
            columns = reader.read_binary(file.read(), is_last)
    return scale_cloud(create_cloud_from_columns(columns), find_stated_scale(map(" ".join, lines)))


def encode_ply(records: np.ndarray) -> bytes:
    """Encode (n,) little-endian records without padding as a binary PLY file."""
    properties = [
        f"property {PLY_TYPES[records.dtype[name].name]} {PROPERTY_NAMES.get(name, name)}"
        for name in records.dtype.names or ()
    ]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(records)}", *properties]
    return "\n".join([*header, "end_header\n"]).encode() + records.tobytes()


def _parse_header(lines: list[list[str]]) -> tuple[bool, list[Element]]:
    """Return whether the data is text, and the elements in file order."""
    encoding = ""
    elements: list[Element] = []
    for words in lines:
        match words:
            case ["format", name, _] if name in BYTE_ORDERS:
                encoding = name
            case ["element", name, row_count] if encoding and row_count.isdecimal() and len(row_count) < 16:
                elements.append(Element(name, int(row_count)))
            case ["property", "list", _, _, _] if elements:
                elements[-1].has_list = True
            case ["property", ply_type, name] if elements and ply_type in NUMPY_TYPES:
                dtype = np.dtype(NUMPY_TYPES[ply_type]).newbyteorder(BYTE_ORDERS[encoding])  # type: ignore[arg-type]
                # CloudCompare prefixes the name of each field that it saves with "scalar_".
                elements[-1].fields.append(Field(name.lower().removeprefix("scalar_"), dtype))
            case ["format" | "element" | "property", *_]:
                raise CompletionError(f"the header line {' '.join(words)[:80]!r} is malformed")
    return encoding == "ascii", elements
