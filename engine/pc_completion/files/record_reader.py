"""What PCD and PLY share: a text header, then fixed-size records in text or binary."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO, NamedTuple

import numpy as np

from pc_completion.colours import COLOUR_FIELDS
from pc_completion.errors import CompletionError
from pc_completion.files.cloud import check_axis_fields, check_point_count, is_lossless_in_float32
from pc_completion.files.text_rows import RowReader
from pc_completion.records import AXES

MAX_HEADER_BYTES = 1 << 20


@dataclass(frozen=True)
class Field:
    name: str
    dtype: np.dtype
    value_count: int = 1

    @property
    def byte_count(self) -> int:
        return self.dtype.itemsize * self.value_count


class _FieldLocation(NamedTuple):
    dtype: np.dtype
    byte_offset: int
    column_index: int


def read_header_lines(file: BinaryIO, terminator: str) -> Iterator[list[str]]:
    """Yield the words of each non-blank line, up to and including the one that starts with `terminator`."""
    while (remaining := MAX_HEADER_BYTES - file.tell()) > 0 and (line := file.readline(remaining)):
        if words := line.decode("utf-8-sig", errors="replace").split():
            yield words
            if words[0] == terminator:
                return
    raise CompletionError(f"the header has no {terminator} line")


class RecordReader:
    """Reads x, y, z and `field_names` from `record_count` records of `fields`, as (n,) arrays by name."""

    def __init__(self, fields: Sequence[Field], record_count: int, field_names: Sequence[str]) -> None:
        check_point_count(record_count)
        check_axis_fields([field.name for field in fields if field.value_count == 1])
        self.record_bytes = self._column_count = 0
        self._record_count = record_count
        self._locations: dict[str, _FieldLocation] = {}
        for field in fields:
            if field.value_count == 1 and field.name in (*AXES, *field_names):
                location = _FieldLocation(field.dtype, self.record_bytes, self._column_count)
                self._locations.setdefault(field.name, location)
            self.record_bytes += field.byte_count
            self._column_count += field.value_count

    def read_binary(self, data: bytes, is_last: bool = True) -> dict[str, np.ndarray]:
        """Read consecutive records. If `is_last`, only padding may follow them."""
        byte_count = self._record_count * self.record_bytes
        if len(data) < byte_count:
            raise self._create_count_error(f"only {len(data) // self.record_bytes:,}")
        if is_last and data[byte_count:].strip(b"\0\r\n "):
            raise self._create_count_error("more")
        return {
            name: np.ndarray(self._record_count, dtype, data, min(offset, byte_count), (self.record_bytes,))
            for name, (dtype, offset, _) in self._locations.items()
        }

    def read_planar(self, data: bytes) -> dict[str, np.ndarray]:
        """Read a structure of arrays: the first field of all records, then the second, and so on."""
        return {
            name: np.frombuffer(data, dtype, self._record_count, offset * self._record_count)
            for name, (dtype, offset, _) in self._locations.items()
        }

    def read_text(self, file: BinaryIO, first_row: int = 0, is_last: bool = True) -> dict[str, np.ndarray]:
        """Read one record per line, from data row `first_row` on. If `is_last`, no row may follow them."""
        header_bytes = file.tell()
        file.seek(0)
        first_line_number = file.read(header_bytes).count(b"\n") + 1
        with io.TextIOWrapper(file, encoding="utf-8", errors="replace") as text:
            reader = RowReader(text, first_line_number)
            rows = islice(reader, first_row, first_row + self._record_count + is_last)
            column_indices = [location.column_index for location in self._locations.values()]
            table = reader.parse(rows, self._column_count, column_indices)
        if len(table) != self._record_count:
            raise self._create_count_error(
                f"only {len(table):,}" if len(table) < self._record_count else "more"
            )
        columns = dict(zip(self._locations, table.T, strict=True))
        # Text can hold more digits than its declared type, which matters far from the origin.
        is_near_origin = all(is_lossless_in_float32(columns[axis]) for axis in AXES)
        for name, (dtype, _, _) in self._locations.items():
            # A packed colour may be written as an integer although it is declared as a float.
            if (is_near_origin and dtype.kind == "f") if name in AXES else name not in COLOUR_FIELDS:
                with np.errstate(invalid="ignore", over="ignore"):
                    columns[name] = columns[name].astype(dtype)
        return columns

    def _create_count_error(self, actual: str) -> CompletionError:
        return CompletionError(
            f"the header declares {self._record_count:,} points, but the data has {actual}"
        )
