"""Text tables, as point-cloud tools and spreadsheets save them."""

import csv
import io
import math
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path
from typing import TextIO

import numpy as np

from pc_completion.colours import CHANNEL_FIELDS
from pc_completion.errors import CompletionError
from pc_completion.files.cloud import MAX_POINTS, Cloud, check_point_count, create_cloud_from_table
from pc_completion.files.text_layout import MISSING_VALUES, NUMBER, TableLayout, find_layout, is_word
from pc_completion.files.text_rows import Converters, RowReader, split_cells
from pc_completion.files.units import scale_cloud
from pc_completion.records import AXES

LAYOUT_LINE_COUNT = 200
# Extensions that state the meaning of unnamed columns.
IMPLIED_COLUMNS = {".xyzrgb": (*AXES, *CHANNEL_FIELDS), ".xyzn": (*AXES, "nx", "ny", "nz")}


def read_text(path: Path, field_names: Sequence[str]) -> Cloud:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        try:
            first_lines = list(islice(file, LAYOUT_LINE_COUNT))
            layout = find_layout(first_lines)
            implied_names = IMPLIED_COLUMNS.get(path.suffix.lower(), ())
            if not layout.column_indices and len(implied_names) == len(layout.first_cells):
                layout = replace(layout, column_indices={name: i for i, name in enumerate(implied_names)})
            present_names = [name for name in field_names if name in layout.column_indices]
            if layout.column_indices:
                indices = [layout.column_indices[name] for name in (*AXES, *present_names)]
            else:
                indices = list(range(len(list(takewhile(NUMBER.fullmatch, layout.first_cells)))))
            try:
                table = _read_table(file, layout, indices, None)
            except CompletionError:
                # NumPy's parser is several times faster, but rejects empty cells, names and decimal commas.
                table = _read_table(file, layout, indices, _create_converters(first_lines, layout, indices))
        except csv.Error as error:
            raise CompletionError(f"the file is not a text table ({error})") from error
    if _has_totals_row(table[:, :3]):
        raise CompletionError("the last row is the total of the others, not a point: remove it")
    if not layout.column_indices:
        return scale_cloud(create_cloud_from_table(table), layout.metres_per_unit)
    check_point_count(len(table))
    columns = zip(present_names, table.T[3:], strict=True)
    fields = {name: values for name, values in columns if not np.isnan(values).all()}
    return scale_cloud(Cloud(np.ascontiguousarray(table[:, :3]), fields), layout.metres_per_unit)


def encode_text(records: np.ndarray, separator: str = " ", header: bool = False) -> bytes:
    """Encode (n,) records as one line each, with the shortest digits that read back exactly."""
    buffer = io.BytesIO()
    names = separator.join(records.dtype.names or ()) if header else ""
    np.savetxt(buffer, records, fmt="%s", delimiter=separator, header=names, comments="")
    return buffer.getvalue()


@np.errstate(invalid="ignore", over="ignore")
def _has_totals_row(table: np.ndarray) -> bool:
    other_rows, last_row = table[:-1], table[-1]
    is_total = np.allclose(np.nansum(other_rows, axis=0), last_row, rtol=1e-4, atol=0)
    return len(other_rows) > 3 and is_total and bool(last_row.any())


def _read_table(
    file: TextIO, layout: TableLayout, column_indices: list[int], converters: Converters | None
) -> np.ndarray:
    file.seek(0)
    reader = RowReader(islice(file, layout.first_row_index, None), layout.first_row_index + 1)
    rows = islice(reader, MAX_POINTS + 1)
    return reader.parse(rows, len(layout.first_cells), column_indices, layout.separator, converters)


def _create_converters(first_lines: list[str], layout: TableLayout, column_indices: list[int]) -> Converters:
    name_parsers = {
        index: _create_name_parser() for index in column_indices if is_word(layout.first_cells[index])
    }
    numeric_indices = set(column_indices) - set(name_parsers)
    rows = (split_cells(line, layout.separator) for line in RowReader(first_lines[layout.first_row_index :]))
    numbers = (cell for cells in rows for index, cell in enumerate(cells) if index in numeric_indices)
    has_decimal_comma = "," in next((cell for cell in numbers if "," in cell or "." in cell), "")
    return dict.fromkeys(numeric_indices, _create_number_parser(has_decimal_comma)) | name_parsers


def _create_name_parser() -> Callable[[str], float]:
    """Create a parser that numbers a column's names from 1, in order of first occurrence."""
    numbers: dict[str, int] = {}

    def parse_name(cell: str) -> float:
        name = unicodedata.normalize("NFKC", cell).strip()
        return numbers.setdefault(name, len(numbers) + 1) if name else math.nan

    return parse_name


def _create_number_parser(has_decimal_comma: bool) -> Callable[[str], float]:
    """Create a parser for one decimal mark. It rejects the other, which may be a thousands separator."""
    translation = str.maketrans("\u2212,.", "-.," if has_decimal_comma else "-,.")

    def parse_number(cell: str) -> float:
        cell = cell.strip().strip("\"'")
        return math.nan if cell.lower() in MISSING_VALUES else float(cell.translate(translation))

    return parse_number
