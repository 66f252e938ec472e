"""Tables of a benchmark's results in the papers' units, beside the published values."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml
from rich.table import Table

from pc_completion_training.datasets import Benchmark
from pc_completion_training.evaluation.report import MetricFormat, create_table, format_metrics
from pc_completion_training.metrics.papers import MAX_EARTH_MOVER_POINTS

# Each metric's printed name, and the factor by which the papers multiply it.
_UNITS = {
    "chamfer_l1": ("CD-L1", 1e3),
    "f_score": ("F-score@1%", 1),
    "emd": ("EMD", MAX_EARTH_MOVER_POINTS),
    "learned_distance": ("learned distance", 1),
    "accuracy_before": ("accuracy before", 100),
    "accuracy_after": ("accuracy after", 100),
    "fidelity": ("fidelity", 1e3),
    "mmd": ("MMD", 1e3),
    "consistency": ("consistency", 1e3),
}


def read_published_results(benchmark: Benchmark, split: str, subset_names: Collection[str]) -> dict[str, Any]:
    """Return, by paper and table, the published values comparable with `split` and `subset_names`."""
    if split != benchmark.splits[0]:
        return {}
    rows = yaml.safe_load(Path(__file__).with_name("published.yaml").read_bytes()).get(benchmark.name, {})
    return {
        paper: row if set(row.get("sets", ())) <= set(subset_names) else {"sets": row["sets"]}
        for paper, row in rows.items()
    }


def create_benchmark_tables(benchmark: Benchmark, results: dict[str, Any]) -> list[Table]:
    """Create the tables by class, by subset, overall and of the worst samples, from the JSON `results`."""
    formats = {
        name: MetricFormat(label if scale == 1 else f"{label} x {scale:g}", 3, scale)
        for name, (label, scale) in {**_UNITS, "chamfer_l2": ("CD-L2", benchmark.chamfer_l2_scale)}.items()
    }
    headline = benchmark.headline

    def create_comparison(headings: list[str], rows: dict[str, list[str]], section: str) -> Table:
        """Append a column for each paper that has values under `section`."""
        papers = {paper: row[section] for paper, row in results["published"].items() if section in row}
        extended_rows = (
            [*cells, *(f"{values[key]:g}" if key in values else "" for values in papers.values())]
            for key, cells in rows.items()
        )
        return create_table([*headings, *papers], extended_rows)

    def create_breakdown(heading: str, section: str) -> Table:
        # The headline metric comes last, next to its published values.
        other_names = [name for name in results["sample_mean"] if name != headline]
        columns = {name: formats[name] for name in (*other_names[:2], headline)}
        rows = {
            name: [name, str(row["samples"]), *format_metrics(row, columns)]
            for name, row in results[section].items()
        }
        return create_comparison(
            [heading, "samples", *(column.label for column in columns.values())], rows, section
        )

    tables = [create_breakdown("class", "classes")]
    if len(results["sets"]) > 1 or any("sets" in row for row in results["published"].values()):
        tables.append(create_breakdown("set", "sets"))

    averages = [*({"sample_mean", "class_mean"} - {benchmark.average}), benchmark.average]
    overall_rows = {
        name: [
            formats[name].label,
            *(formats[name].format_value(results[average].get(name)) for average in averages),
        ]
        for name in results[benchmark.average]
    }
    worst_rows = (
        [row["name"], row["class"], row["set"], formats[headline].format_value(row[headline])]
        for row in results["worst"]
    )
    return [
        *tables,
        create_comparison(
            ["overall", *(name.replace("_", " ") for name in averages)], overall_rows, "overall"
        ),
        create_table(["worst samples", "class", "set", formats[headline].label], worst_rows),
    ]
