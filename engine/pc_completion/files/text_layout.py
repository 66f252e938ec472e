"""Find where a text table starts, what separates its cells, and which columns hold x, y and z."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pc_completion.errors import CompletionError
from pc_completion.files.text_rows import is_row, split_cells, split_data_cells
from pc_completion.files.units import METRES_PER_UNIT, find_stated_scale, get_metres_per_unit
from pc_completion.records import AXES

# White space (None) comes before the comma, so that "0,1 0,2 0,3" has three cells.
SEPARATORS = (";", "|", "\t", None, ",")
NUMBER = re.compile(r"[-+\u2212]?((\d+(\.\d*|,\d+)?|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
# A line that starts like a point: with a decimal fraction that is not part of a date such as 5.3.2024.
POINT_PREFIX = re.compile(r"""[\s"']*(?!\d\d?\.\d\d?\.\d{2,4}\b)[-+\u2212]?\d+[.,]\d""")
# "x", "pos_x", "point.x", "x coordinate"
AXIS_NAME = re.compile(
    r"((p|pos|position|points?|coords?|vertex)[ _.:]?)?(?P<axis>[xyz])([ _-]?(pos|coord|coordinate))?"
)
_UNIT_NAMES = "|".join(METRES_PER_UNIT)
# "x (mm)", "x [furlong]", "x_mm", "x/mm", "x in inches", "xmm"
NAME_WITH_UNIT = re.compile(
    rf"(?P<name>.*?)([ _/]*[(\[] *(in )?(?P<bracketed_unit>[^)\]]*?) *[)\]]"
    rf"|([ _/-]+(in[ _])?|(?<=\b[xyz]))(?P<unit>{_UNIT_NAMES}))"
)
MAX_NAME_LENGTH = 100
MISSING_VALUES = {"", "na", "n/a", "null"}
# The names that pandas and ParaView give the columns of an (n, 3) array.
AXIS_ALIASES = {f"{prefix}{index}": axis for prefix in ("", "points:") for index, axis in enumerate(AXES)}


@dataclass(frozen=True)
class TableLayout:
    """How to parse a text table.

    Attributes:
        first_row_index: The index of the line that holds the first point.
        separator: The cell separator, or None for white space.
        first_cells: The cells of that line.
        column_indices: The index of x, y, z and each other column by name. Empty if the axes are unnamed.
        metres_per_unit: The scales of x, y and z.
    """

    first_row_index: int
    separator: str | None
    first_cells: list[str]
    column_indices: dict[str, int]
    metres_per_unit: tuple[float, ...]


def find_layout(lines: Sequence[str]) -> TableLayout:
    """Find a table's layout from the first lines of its file."""
    rows = {index: line for index, line in enumerate(lines) if is_row(line)}
    for row_index, line in rows.items():
        next_row = next((rows[index] for index in rows if index > row_index), "")
        for separator in SEPARATORS:
            cells = split_data_cells(line, separator)
            if len(cells) < 3 or not _count_numbers(cells) or _is_index_header(cells, next_row):
                continue
            header = lines[:row_index]
            column_indices = _find_named_columns(header, separator, cells)
            if not column_indices and _count_numbers(cells[:3]) < 3:
                continue
            if not column_indices:
                _check_skipped_lines(header, 0, separator)
                _check_unnamed_columns(header, separator, cells)
            axis_indices = [column_indices.get(axis, index) for index, axis in enumerate(AXES)]
            scales = _find_axis_scales(header, separator, len(cells), axis_indices)
            return TableLayout(row_index, separator, cells, column_indices, scales)
    raise CompletionError(
        "no row has plain numbers for x, y and z: expected UTF-8 text without thousands separators, "
        "with those three in the first columns or named in a header"
    )


def is_word(cell: str) -> bool:
    """Return whether a cell is neither a number nor a missing value."""
    return not NUMBER.fullmatch(cell) and cell.lower() not in MISSING_VALUES


def _count_numbers(cells: list[str]) -> int:
    return sum(NUMBER.fullmatch(cell) is not None for cell in cells)


def _is_index_header(cells: list[str], next_row: str) -> bool:
    """Return whether this is the header "0,1,2" that pandas gives an array, and not a point."""
    names = [cell for cell in cells if cell]
    return len(names) > 2 and names == [str(index) for index in range(len(names))] and "." in next_row


def _split_header(line: str, separator: str | None) -> list[tuple[str, str]]:
    """Return the lower-case name and the unit, or "", of each column."""
    line = re.sub(r"^[#/% ]*((columns|fields|format):? +)?", "", line.lower())
    columns = []
    for cell in split_cells(re.sub(r"(?<=\w) +(?=[(\[])", "", line), separator):
        if len(cell) <= MAX_NAME_LENGTH and (match := NAME_WITH_UNIT.fullmatch(cell)):
            columns.append((match["name"], match["bracketed_unit"] or match["unit"] or ""))
        else:
            columns.append((AXIS_ALIASES.get(cell, cell), ""))
    return columns


def _find_named_columns(header: Sequence[str], separator: str | None, cells: list[str]) -> dict[str, int]:
    """Return the column indices by name from the last header line that names the axes of `cells`, if any."""
    for line_index, line in reversed(list(enumerate(header))):
        # Names may have another separator than the numbers, as in a header given to numpy.savetxt.
        for header_separator in (separator, ",", None):
            names = [name for name, _ in _split_header(line, header_separator)]
            axis_indices = _find_axis_columns(names)
            if not axis_indices or any(i >= len(cells) or is_word(cells[i]) for i in axis_indices.values()):
                continue
            if any(cells[len(names) :]) or any(names[len(cells) :]):
                # A comment may name only the leading columns, or be a sentence.
                if not is_row(line) and (names[:3] == list(AXES) or len(names) > len(cells)):
                    continue
                raise CompletionError(
                    f"the header has {len(names)} columns, but line {len(header) + 1} has {len(cells)}"
                )
            _check_skipped_lines(header, line_index + 1, separator)
            return {name: names.index(name) for name in names[: len(cells)]} | axis_indices
    return {}


def _find_axis_columns(names: list[str]) -> dict[str, int]:
    """Return the column index of each axis, or nothing unless all three are named."""
    matches = {index: match for index, name in enumerate(names) if (match := AXIS_NAME.fullmatch(name))}
    if {match["axis"] for match in matches.values()} != set(AXES):
        return {}
    if len(matches) > 3:
        candidates = " ".join(names[index] for index in matches)
        raise CompletionError(f"more than one column could be x, y or z: {candidates}")
    return {match["axis"]: index for index, match in matches.items()}


def _find_axis_scales(
    header: Sequence[str], separator: str | None, column_count: int, axis_indices: list[int]
) -> tuple[float, ...]:
    """Return the metres per unit of each axis, from the column names, a row of units or a comment."""
    for line in reversed(header):
        for header_separator in (separator, ",", None):
            columns = _split_header(line, header_separator)
            if not max(axis_indices) < len(columns) <= column_count:
                continue
            axis_columns = [columns[index] for index in axis_indices]
            units = [unit or (name if name in METRES_PER_UNIT else "") for name, unit in axis_columns]
            stated_units = set(units) - {""}
            if all(units):
                return tuple(map(get_metres_per_unit, units))
            if all(AXIS_NAME.fullmatch(name) for name, _ in axis_columns):
                if len(stated_units) > 1:
                    raise CompletionError(f"the header gives only two axes a unit: {line.strip()[:80]!r}")
                # "x,y,z (mm)" states one unit for all three.
                scale = get_metres_per_unit(stated_units.pop()) if stated_units else find_stated_scale(header)
                return (scale,) * 3
    return (find_stated_scale(header),) * 3


def _check_skipped_lines(header: Sequence[str], first_index: int, separator: str | None) -> None:
    """Reject a line above the first valid point that is a malformed point, and not a title."""
    for line_number, line in enumerate(header[first_index:], first_index + 1):
        cells = split_cells(line, separator)
        numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
        fraction_count = sum("." in number or "," in number for number in numbers)
        # No title follows the column names, but CloudCompare puts the point count there, as one cell.
        min_number_count = 1 if first_index else len(cells) // 2 + 1
        is_numeric = len(cells) > 1 and (len(numbers) >= min_number_count or fraction_count > 1)
        if is_row(line) and (is_numeric or POINT_PREFIX.match(line)):
            raise CompletionError(f"line {line_number} is neither a title nor a point: {line.strip()[:80]!r}")


def _check_unnamed_columns(header: Sequence[str], separator: str | None, cells: list[str]) -> None:
    """Reject a table in which the first three columns may not be x, y and z."""
    value_count = sum(map(bool, cells))
    for line in filter(is_row, header):
        if value_count > 3 and sum(map(bool, split_cells(line, separator))) == value_count:
            raise CompletionError(f"the header must name three columns x, y and z: {line.strip()[:80]!r}")
    if (
        separator == ","
        and len(cells) >= 6
        and "." not in "".join(cells)
        and "".join(cells[1:6:2]).isdecimal()
    ):
        raise CompletionError(
            "the commas could separate columns or mark decimals: use decimal points, or add a header row"
        )
