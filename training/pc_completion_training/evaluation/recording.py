"""Scores the results in a recording: accuracy where it has ground truth, and latency, drops and stability."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from matplotlib.figure import Figure
from rich.table import Table

from pc_completion import Box, Completion
from pc_completion.atomic import write_atomically
from pc_completion_training.evaluation.report import (
    CHAMFER_FORMAT,
    F_SCORE_FORMAT,
    MetricFormat,
    Report,
    create_table,
    format_metrics,
)
from pc_completion_training.evaluation.scores import Score, compute_mean_score, group_scores
from pc_completion_training.metrics.scan import compute_scan_score, compute_true_diagonal
from pc_completion_training.metrics.stability import Stability, TrackState, compute_stability

# A step that rotates a bounding box by more degrees than this is an axis flip.
AXIS_FLIP_ANGLE = 45
MAX_LEGEND_LABEL_COUNT = 10
_FIXED_FRAME = "/fixed"  # No frame_id has a leading slash.
_ACCURACY_FORMATS = {
    "objects": MetricFormat("objects", 0),
    "chamfer_percent": CHAMFER_FORMAT,
    "f_score": F_SCORE_FORMAT,
}
_PERCENTILES = {"median": 50, "p99": 99, "max": 100}
_JITTER_LABELS = {
    "centre_mm": "box centre step (mm)",
    "size_mm": "box side step (mm)",
    "rotation_degrees": "box rotation step (degrees)",
}


class MatchedObject(Protocol):
    """One result of a recording. Coordinates are in metres in the frame `frame_id`."""

    @property
    def stamp_ns(self) -> int: ...
    @property
    def frame_id(self) -> str: ...
    @property
    def label(self) -> int: ...
    @property
    def track_id(self) -> int | None:
        """None if the results have no track ids."""

    @property
    def points(self) -> np.ndarray:
        """(N, 3) completed cloud."""

    @property
    def ground_truth(self) -> np.ndarray | None:
        """(M, 3) true surface, or None."""

    @property
    def pose(self) -> np.ndarray | None:
        """(4, 4) transform from `frame_id` to the fixed frame, or None."""

    @property
    def up(self) -> np.ndarray | None:
        """(3,) unit vector, or None."""

    @property
    def box(self) -> Box | None:
        """The published bounding box, or None."""


class MatchSummary(Protocol):
    """Message statistics of a recording."""

    @property
    def message_count(self) -> int: ...
    @property
    def missed_message_count(self) -> int: ...
    @property
    def missed_object_count(self) -> int:
        """Ground-truth objects with no result."""

    @property
    def latencies(self) -> Sequence[float]:
        """Seconds from each input to its result. Empty for results that were computed offline."""

    @property
    def notes(self) -> Sequence[str]: ...


def _compute_percentiles(values: Sequence[float], scale: float = 1) -> dict[str, float] | None:
    if not len(values):
        return None
    return {name: scale * float(np.percentile(values, rank)) for name, rank in _PERCENTILES.items()}


def _summarise_accuracy(scores: list[Score]) -> dict[str, Any]:
    return {"objects": len(scores), "chamfer_percent": None, "f_score": None, **compute_mean_score(scores)}


def _summarise_jitter(stability: Stability) -> dict[str, Any]:
    return {
        "steps": len(stability.size_changes),
        "axis_flips": sum(angle > AXIS_FLIP_ANGLE for angle in stability.rotation_changes),
        "centre_mm": _compute_percentiles(stability.centre_changes, 1000),
        "size_mm": _compute_percentiles(stability.size_changes, 1000),
        "rotation_degrees": _compute_percentiles(stability.rotation_changes),
    }


def _create_tables(results: dict[str, Any]) -> list[Table]:
    tables, jitter = [], results["box_jitter"]
    if results["objects"]:
        sections = (
            [[label, *format_metrics(row, _ACCURACY_FORMATS)] for label, row in rows.items()]
            for rows in (results["labels"], {"all": results})
        )
        tables.append(
            create_table(["label", *(column.label for column in _ACCURACY_FORMATS.values())], *sections)
        )
    distributions = {"latency (ms)": results["latency_ms"]} | {
        label: jitter[key] for key, label in _JITTER_LABELS.items()
    }
    if rows := [
        [label, *(f"{value:.1f}" for value in row.values())] for label, row in distributions.items() if row
    ]:
        tables.append(create_table(["", *_PERCENTILES], rows))
    counts = {
        "missed messages": f"{results['missed_messages']} of {results['messages']}",
        "missed objects": results["missed_objects"],
        "objects without ground truth": results["objects_without_truth"],
        "id switches": f"{results['id_switches']} of {jitter['steps']} steps",
        "box axis flips": f"{jitter['axis_flips']} of {jitter['steps']} steps",
    }
    return [*tables, create_table(["", "count"], ([label, str(count)] for label, count in counts.items()))]


def _save_figure(path: Path, scores: list[Score], latencies: Sequence[float], stability: Stability) -> None:
    curves = {"chamfer_percent": CHAMFER_FORMAT.label, "f_score": F_SCORE_FORMAT.label} if scores else {}
    histograms = {("latency (ms)", "messages"): latencies} if latencies else {}
    histograms[_JITTER_LABELS["size_mm"], "steps"] = stability.size_changes
    panel_count = len(curves) + len(histograms)
    figure = Figure(figsize=(4.5 * panel_count, 3.6), dpi=130, layout="constrained")
    panels = list(figure.subplots(1, panel_count, squeeze=False)[0])
    groups = dict(sorted(group_scores(scores, "label").items()))
    start_ns = min((score.tags["stamp_ns"] for score in scores), default=0)
    for axes, (metric, axis_label) in zip(panels, curves.items(), strict=False):
        for label, group in groups.items():
            seconds = [(score.tags["stamp_ns"] - start_ns) / 1e9 for score in group]
            axes.plot(seconds, [score.metrics[metric] for score in group], "o", ms=4, label=f"label {label}")
        axes.set(xlabel="stamp (s)", ylabel=axis_label, ylim=(0, None))
    if 0 < len(groups) <= MAX_LEGEND_LABEL_COUNT:
        panels[0].legend(fontsize=8)
    for axes, ((x_label, y_label), values) in zip(panels[len(curves) :], histograms.items(), strict=True):
        axes.hist(1000 * np.array(values), bins=30)
        axes.set(xlabel=x_label, ylabel=y_label)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path)


class RecordingScorer:
    """Accumulates the scores of a recording's results. It retains no point clouds."""

    def __init__(self) -> None:
        self._scores: list[Score] = []
        self._states: list[TrackState] = []
        self._object_count = 0
        self._notes: dict[str, None] = {}

    def add_object(self, result: MatchedObject) -> None:
        """Score one `result`. Results must arrive in about their recording order."""
        self._object_count += 1
        if not len(result.points):
            return
        ground_truth = result.ground_truth
        if ground_truth is not None and not (len(ground_truth) and compute_true_diagonal(ground_truth)):
            ground_truth = None
        if ground_truth is not None:
            chamfer, f_score = compute_scan_score(result.points, ground_truth)
            tags = {"stamp_ns": int(result.stamp_ns), "label": int(result.label)}
            self._scores.append(
                Score(str(result.label), {"chamfer_percent": chamfer, "f_score": f_score}, tags)
            )
        self._states.append(self._create_state(result, ground_truth))

    def _create_state(self, result: MatchedObject, ground_truth: np.ndarray | None) -> TrackState:
        if result.track_id is None:
            self._notes["the results have no track_id field, so id switches are changes of label"] = None
        if result.pose is None:
            self._notes["with no fixed frame from TF, any motion of the sensor counts as box jitter"] = None
        box = result.box
        if box is None:
            self._notes[
                "the recording has no bounding boxes, so they were fitted to the completed clouds"
            ] = None
            weights = np.ones(len(result.points), np.float32)
            box = Completion(result.points, weights > 0, weights, up=result.up).box
        assert box is not None
        pose = np.eye(4) if result.pose is None else result.pose
        rotation, translation = pose[:3, :3], pose[:3, 3]
        position = box.centre if ground_truth is None else ground_truth.mean(axis=0, dtype=np.float64)
        return TrackState(
            time=result.stamp_ns / 1e9,
            frame=result.frame_id if result.pose is None else _FIXED_FRAME,
            track_id=int(result.label if result.track_id is None else result.track_id),
            box=Box(rotation @ box.centre + translation, box.size, rotation @ box.rotation),
            position=rotation @ position + translation,
            true_label=None if ground_truth is None else int(result.label),
        )

    def create_report(self, summary: MatchSummary) -> Report:
        """Combine the accumulated scores with the message statistics in `summary`."""
        scores, stability = self._scores, compute_stability(self._states)
        groups = dict(sorted(group_scores(scores, "label").items()))
        results = {
            **_summarise_accuracy(scores),
            "messages": summary.message_count,
            "missed_messages": summary.missed_message_count,
            "missed_objects": summary.missed_object_count,
            "objects_without_truth": self._object_count - len(scores),
            "latency_ms": _compute_percentiles(summary.latencies, 1000),
            "id_switches": stability.id_switch_count,
            "box_jitter": _summarise_jitter(stability),
            "notes": [*summary.notes, *self._notes],
            "labels": {str(label): _summarise_accuracy(group) for label, group in groups.items()},
            "scores": [{**score.tags, **score.metrics} for score in scores],
        }
        return Report(
            f"{summary.message_count} messages: {self._object_count} results, {len(scores)} scored",
            results,
            _create_tables(results),
            lambda path: _save_figure(path, scores, summary.latencies, stability),
        )
