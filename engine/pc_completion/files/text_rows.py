"""Parse lines of text into a table of numbers, with errors that give the line number."""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from pc_completion.errors import CompletionError

COMMENT_PREFIXES = ("#", "//", "%")
# An empty row may hold these: spreadsheets keep the separators, and old tools pad the end of a file.
BLANK_CHARACTERS = ' \t\n\xa0\0\x1a,;|"'

Converters = Mapping[Any, Callable[[str], float]]


def is_row(line: str) -> bool:
    """Return whether a line is neither empty nor a comment."""
    content = line.lstrip(BLANK_CHARACTERS)
    return bool(content) and not content.startswith(COMMENT_PREFIXES)


def split_cells(line: str, separator: str | None) -> list[str]:
    """Return a line's cells, unquoted. A `separator` of None is any run of white space."""
    cells = line.split() if separator is None else next(csv.reader([line], delimiter=separator))
    return [cell.strip().strip("\"'") for cell in cells]


def split_data_cells(line: str, separator: str | None) -> list[str]:
    """As `split_cells`, without a trailing comment."""
    return split_cells(line.partition("#")[0], separator)


class RowReader:
    """Iterates over the rows among some lines, and keeps the current one for error messages."""

    def __init__(self, lines: Iterable[str], first_line_number: int = 1) -> None:
        self._numbered_lines = enumerate(lines, first_line_number)
        self._line_number, self._line = first_line_number, ""

    def __iter__(self) -> Iterator[str]:
        for line_number, line in self._numbered_lines:
            if is_row(line):
                self._line_number, self._line = line_number, line
                yield line

    def parse(
        self,
        rows: Iterator[str],
        column_count: int,
        column_indices: Sequence[int],
        separator: str | None = None,
        converters: Converters | None = None,
    ) -> np.ndarray:
        """Parse some columns of a table.

        Args:
            rows: Lines that are drawn lazily from this reader.
            column_count: The number of cells that every row must have.
            column_indices: The columns to return.
            separator: As for `split_cells`.
            converters: Cell parsers by column index, as for `numpy.loadtxt`.

        Returns:
            (row count, len(column_indices)) float64.
        """
        first_row = next(rows, None)
        if first_row is None:
            return np.empty((0, len(column_indices)))
        if len(split_data_cells(first_row, separator)) != column_count:
            raise self._create_line_error(column_count, separator)
        # Loading every column, not only `usecols`, makes NumPy reject a row whose cells have shifted.
        dtypes = dict.fromkeys(range(column_count), "U1") | dict.fromkeys(column_indices, "f8")
        try:
            records = np.loadtxt(
                chain([first_row], rows),
                np.dtype([(str(index), dtype) for index, dtype in dtypes.items()]),
                delimiter=separator,
                quotechar='"',
                converters=converters,
                encoding=None,
                ndmin=1,
            )
        except ValueError as error:
            raise self._create_line_error(column_count, separator) from error
        return np.stack([records[str(index)] for index in column_indices], axis=1)

    def _create_line_error(self, column_count: int, separator: str | None) -> CompletionError:
        cell_count = len(split_data_cells(self._line, separator))
        cause = "a value that is not a plain number"
        if cell_count != column_count:
            cause = f"{cell_count} values, expected {column_count}"
        return CompletionError(f"line {self._line_number} has {cause}: {self._line.strip()[:80]!r}")
