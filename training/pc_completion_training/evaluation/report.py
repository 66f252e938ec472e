"""The result of any evaluation, as terminal tables, JSON and a figure."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

from pc_completion.atomic import write_atomically


class MetricFormat(NamedTuple):
    """How a metric is printed: under `label`, multiplied by `scale`, with `decimals` decimal places."""

    label: str
    decimals: int = 2
    scale: float = 1

    def format_value(self, value: float | None) -> str:
        """Return the table cell for `value`, which is empty for None."""
        return "" if value is None else f"{value * self.scale:.{self.decimals}f}"


CHAMFER_FORMAT = MetricFormat("Chamfer (% of diagonal)")
F_SCORE_FORMAT = MetricFormat("F-score", 3)


def create_table(headings: Sequence[str], *sections: Iterable[Sequence[str]]) -> Table:
    """Create a table whose first column names the rows.

    Args:
        headings: Column headings.
        sections: Groups of rows, separated by a blank line. A row has one cell per heading.
    """
    table = Table(box=box.SIMPLE_HEAD)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left", overflow="fold")
    for section in sections:
        for row in section:
            table.add_row(*row)
        table.add_section()
    return table


def format_metrics(metrics: Mapping[str, Any], formats: Mapping[str, MetricFormat]) -> list[str]:
    """Return one table cell for each metric named in `formats`, empty if `metrics` lacks it."""
    return [metric_format.format_value(metrics.get(name)) for name, metric_format in formats.items()]


@dataclass(frozen=True)
class Report:
    """The result of one evaluation.

    Attributes:
        title: First line of the printed report.
        results: The JSON document. Its optional `notes` are printed after the tables.
        tables: The printed form of `results`.
        save_figure: Writes the evaluation's figure to an image path.
    """

    title: str
    results: dict[str, Any]
    tables: list[Table]
    save_figure: Callable[[Path], None]

    def print_tables(self) -> None:
        """Print the title, tables and notes to standard output. Sample names are never parsed as markup."""
        console = Console(markup=False, emoji=False, highlight=False)
        console.print(self.title, soft_wrap=True)
        console.print(*self.tables)
        for note in self.results.get("notes", ()):
            console.print(f"note: {note}", soft_wrap=True)

    def write_json(self, path: Path) -> None:
        """Write `results` to `path` atomically."""
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(self.results, indent=2) + "\n")
