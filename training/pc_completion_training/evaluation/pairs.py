"""Evaluation on pairs of partial and complete clouds, beside the geometric baselines."""

import json
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pc_completion import Completer, Completion, CompletionError
from pc_completion.files import read_cloud
from pc_completion.plotting import plot_completions
from pc_completion.preprocessing import validation
from pc_completion_training.evaluation import baselines
from pc_completion_training.evaluation.report import Report, create_table
from pc_completion_training.evaluation.scores import (
    Metrics,
    Score,
    compute_mean_score,
    group_by_name,
    group_scores,
)
from pc_completion_training.metrics.scan import compute_scan_score, compute_true_diagonal

POSES_FILE = "scans.json"
POSE_KEYS = ("sensor", "up")
LAYOUT = f"NAME.partial.ply beside NAME.complete.ply (or any cloud format), and optionally {POSES_FILE}"
METHODS = ("model", "input", "convex_hull", "extruded")
# The figure shows this many of the best cases, and as many of the worst.
PLOTTED_CASE_COUNT = 3


class Pair(NamedTuple):
    """A partial cloud (N, 3) and its ground truth (M, 3), with (3,) or None vectors, all in one frame."""

    name: str
    partial: np.ndarray
    complete: np.ndarray
    sensor: np.ndarray | None
    up: np.ndarray | None


def _reject_duplicate_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in items:
        if key in mapping:
            raise ValueError(f"duplicate key '{key}'")
        mapping[key] = value
    return mapping


def _read_poses(path: Path, names: Collection[str]) -> dict[str, tuple[np.ndarray | None, np.ndarray | None]]:
    """Return (sensor, up) for each of `names`. An ignored misspelling would silently change the score."""
    try:
        entries = (
            json.loads(path.read_bytes(), object_pairs_hook=_reject_duplicate_keys) if path.exists() else {}
        )
    except ValueError as error:
        raise CompletionError(f"{path}: invalid JSON: {error}") from error
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise CompletionError(f'{path}: expected {{"NAME": {{"sensor": [x, y, z], "up": [x, y, z]}}, ...}}')
    poses = {}
    for name in (*entries, *names):
        if name not in names:
            raise CompletionError(f"{path}: unknown name '{name}': there is no cloud file {name}.partial.*")
        entry = entries.get(name, {})
        if unknown_keys := [key for key in entry if key not in POSE_KEYS]:
            raise CompletionError(
                f"{path}: unknown key '{unknown_keys[0]}' for '{name}', expected {' or '.join(POSE_KEYS)}"
            )
        sensor = validation.validate_position(entry.get("sensor"), f"{path}: sensor of '{name}'")
        up = validation.validate_direction(entry.get("up"), f"{path}: up of '{name}'")
        poses[name] = sensor, up
    return poses


def _find_cloud_files(directory: Path, role: str) -> dict[str, Path]:
    """Return the files NAME.`role`.EXTENSION of `directory` by NAME."""
    paths: dict[str, Path] = {}
    for path in sorted(directory.glob("*")):
        stem = Path(path.stem)
        if stem.suffix.lower() == f".{role}" and paths.setdefault(stem.stem, path) != path:
            raise CompletionError(f"{paths[stem.stem]} and {path} are both the {role} cloud of '{stem.stem}'")
    return paths


def has_pairs(directory: Path) -> bool:
    """Return whether `directory` contains a partial or complete cloud file."""
    return bool(_find_cloud_files(directory, "partial") or _find_cloud_files(directory, "complete"))


def read_pairs(directory: Path) -> Iterator[Pair]:
    """Yield the pairs of `directory`, which has the layout `LAYOUT`, in order of name."""
    partial_paths, complete_paths = (_find_cloud_files(directory, role) for role in ("partial", "complete"))
    if unpaired_names := sorted(partial_paths.keys() ^ complete_paths.keys()):
        raise CompletionError(
            f"{directory}: only one cloud of {', '.join(unpaired_names)}; expected {LAYOUT}"
        )
    if not partial_paths:
        raise CompletionError(f"{directory}: no pairs to score; expected {LAYOUT}")
    poses = _read_poses(directory / POSES_FILE, partial_paths)
    for name, path in sorted(partial_paths.items()):
        complete = read_cloud(complete_paths[name])
        if not compute_true_diagonal(complete):
            raise CompletionError(f"{complete_paths[name]}: all points are identical, expected a surface")
        yield Pair(name, read_cloud(path), complete, *poses[name])


def _score_pair(pair: Pair, completion: Completion) -> dict[str, Metrics]:
    """Return the metrics of each applicable method."""
    clouds = {
        "model": completion.points,
        "input": pair.partial,
        "convex_hull": baselines.complete_by_mesh(pair.partial, baselines.compute_convex_hull(pair.partial)),
    }
    if pair.up is not None:
        clouds["extruded"] = baselines.complete_by_extrusion(pair.partial, pair.up)
    return {method: compute_scan_score(cloud, pair.complete)._asdict() for method, cloud in clouds.items()}


def _compute_method_means(scores: list[Score]) -> dict[str, Metrics]:
    """Average only the methods that apply to every object of `scores`."""
    groups = group_scores(scores, "method")
    return {
        method: compute_mean_score(group)
        for method, group in groups.items()
        if len(group) == len(groups["model"])
    }


def _format_rows(rows: dict[str, dict[str, Metrics]]) -> Iterator[list[str]]:
    for name, row in rows.items():
        cells = {method: "{chamfer:.2f} / {f_score:.2f}".format(**metrics) for method, metrics in row.items()}
        yield [name, *(cells.get(method, "") for method in METHODS)]


def evaluate_pairs(pairs: Iterable[Pair], completer: Completer) -> Report:
    """Complete and score each pair.

    Args:
        pairs: At least one pair, as from `read_pairs`.
        completer: The model to score.

    Returns:
        Chamfer and F-score by object and method. The figure shows the best and the worst cases.
    """
    scores: list[Score] = []
    cases: list[tuple[float, str, Completion]] = []
    for pair in pairs:
        (completion,) = completer.complete([pair.partial], pair.sensor, pair.up)
        metrics = _score_pair(pair, completion)
        scores += [
            Score(pair.name, metrics[method], {"method": method, "has_up": pair.up is not None})
            for method in metrics
        ]
        cases.append((metrics["model"]["chamfer"], pair.name, completion))
        cases.sort(key=lambda case: case[:2])
        del cases[PLOTTED_CASE_COUNT:-PLOTTED_CASE_COUNT]

    means, objects = {"mean": _compute_method_means(scores)}, group_by_name(scores, "method")
    # Extrusion needs up, so it is compared on the objects that have it.
    if len(groups := group_scores(scores, "has_up")) > 1:
        means["mean_with_up"] = _compute_method_means(groups[True])

    def save_figure(path: Path) -> None:
        names = [f"{name}\nChamfer {chamfer:.2f}" for chamfer, name, _ in cases]
        plot_completions(path, [completion for *_, completion in cases], names=names)

    headings = ["object", *(method.replace("_", " ") for method in METHODS)]
    return Report(
        f"{len(objects)} pairs: Chamfer (% of diagonal) / F-score at 2%",
        {**means["mean"]["model"], **means, "objects": objects},
        [create_table(headings, _format_rows(objects), _format_rows(means))],
        save_figure,
    )
