"""Scores a model on cluttered scenes, with and without the scene input, beside the geometric baselines."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from statistics import median
from typing import Any

import numpy as np
from rich.table import Table

from pc_completion import Completer, Completion, CompletionError
from pc_completion_training.evaluation.report import (
    CHAMFER_FORMAT,
    F_SCORE_FORMAT,
    MetricFormat,
    Report,
    create_table,
    format_metrics,
)
from pc_completion_training.evaluation.scenes.figure import Case, save_case_figure
from pc_completion_training.evaluation.scenes.files import LabelledScene, SceneObject
from pc_completion_training.evaluation.scenes.scoring import Estimate, sample_volume, score_estimates
from pc_completion_training.evaluation.scores import (
    Metrics,
    Score,
    compute_mean_score,
    group_by_name,
    group_scores,
    select_worst,
)
from pc_completion_training.metrics.calibration import compute_calibration
from pc_completion_training.metrics.scan import compute_hit_mask, compute_scan_score
from pc_completion_training.progress import track_progress

# The methods that are scored beside "model", which gets the scene.
COMPARISONS = ("without_scene", "input", "convex_hull", "completed_hull")
WORST_OBJECT_COUNT = 10
# The figure shows this many cases by Chamfer distance, and as many others by volume IoU.
PLOTTED_CASE_COUNT = 4
SENSOR_POSITION = (0.0, 0.0, 0.0)

_SUMMARY_FORMATS = {
    "chamfer": CHAMFER_FORMAT,
    "f_score": F_SCORE_FORMAT,
    "volume_iou": MetricFormat("volume IoU", 3),
    "mesh_chamfer_ratio": MetricFormat("mesh / cloud Chamfer"),
    "under_table": MetricFormat("under the table (%)", 1, 100),
    "into_neighbour": MetricFormat("into a neighbour (%)", 1, 100),
    "outside_mesh": MetricFormat("outside mesh (%)", 1, 100),
    "outside_collision_mesh": MetricFormat("outside collision mesh (%)", 1, 100),
    "collision_volume_ratio": MetricFormat("collision / true volume"),
    "collision_face_count": MetricFormat("max collision faces", 0),
    "volume_ratio": MetricFormat("mesh / true volume"),
    "hollow": MetricFormat("hollow (%)", 1, 100),
    "watertight": MetricFormat("watertight (%)", 1, 100),
}
_WORST_FORMATS = {name: _SUMMARY_FORMATS[name] for name in ("chamfer", "f_score", "volume_iou")}


class _CalibrationSamples:
    """Predicted probabilities and their outcomes, pooled over all objects."""

    def __init__(self) -> None:
        self._samples: dict[str, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)

    def add_completion(self, scene_object: SceneObject, completion: Completion) -> None:
        if completion.skipped:
            return
        if (is_inferred := ~completion.observed).any():
            is_hit = compute_hit_mask(completion.points[is_inferred], scene_object.ground_truth)
            self._samples["confidence"].append((completion.confidence[is_inferred], is_hit))
        if scene_object.true_mesh is not None:
            points, is_inside = sample_volume(scene_object.true_mesh, completion.mesh)
            self._samples["occupancy"].append((completion.compute_occupancy(points), is_inside))

    def summarise_calibration(self) -> dict[str, Any]:
        summary = {}
        for name, samples in self._samples.items():
            probabilities, outcomes = map(np.concatenate, zip(*samples, strict=True))
            summary[name] = compute_calibration(probabilities, outcomes)
            if name == "occupancy":
                # Most of a box is clearly empty, so the quantiles alone would hide errors near the surface.
                summary["occupancy_by_range"] = compute_calibration(probabilities, outcomes, "uniform")
        return summary


def _summarise_method(scores: list[Score]) -> Metrics:
    summary = compute_mean_score(scores)
    if "mesh_chamfer" in summary and summary["chamfer"]:
        summary["mesh_chamfer_ratio"] = summary["mesh_chamfer"] / summary["chamfer"]
    for name, reduce in (
        ("volume_ratio", median),
        ("collision_volume_ratio", median),
        ("collision_face_count", max),
    ):
        if name in summary:
            summary[name] = reduce([score.metrics[name] for score in scores if name in score.metrics])
    return summary


def _select_cases(cases: list[Case]) -> list[Case]:
    """Order `cases` for the figure: the worst by Chamfer, then the worst of the rest by volume IoU."""
    by_chamfer = sorted(cases, key=lambda case: -case.score.metrics["chamfer"])
    by_volume = sorted(
        by_chamfer[PLOTTED_CASE_COUNT:], key=lambda case: case.score.metrics.get("volume_iou", 1)
    )
    return by_chamfer[:PLOTTED_CASE_COUNT] + by_volume[:PLOTTED_CASE_COUNT]


def _create_tables(results: dict[str, Any]) -> list[Table]:
    methods = results["methods"]
    summary_rows = (
        [metric_format.label, *(metric_format.format_value(row.get(name)) for row in methods.values())]
        for name, metric_format in _SUMMARY_FORMATS.items()
        if name in methods["model"]
    )
    calibration_rows = (
        [
            f"{method}: {name}".replace("_", " "),
            *(" ".join(f"{value:.2f}" for value in row[key]) for key in ("predicted", "actual")),
            f"{row['mean_gap']:.3f} / {row['max_gap']:.3f}",
        ]
        for method, rows in results["calibration"].items()
        for name, row in rows.items()
    )
    calibration_table = create_table(
        ["calibration by fifths", "predicted", "actual", "mean / max gap"], calibration_rows
    )
    worst_rows = ([row["name"], *format_metrics(row, _WORST_FORMATS)] for row in results["worst"])
    return [
        create_table(["", *(method.replace("_", " ") for method in methods)], summary_rows),
        calibration_table,
        create_table(["worst objects", *(column.label for column in _WORST_FORMATS.values())], worst_rows),
    ]


def _collect_notes(scene: LabelledScene, completions: list[Completion]) -> Iterable[str]:
    if scene.up is None:
        yield "scenes with no 'up' array were completed without it"
    if scene.support_plane is None:
        yield "scenes with no 'support_plane' array are left out of 'under the table'"
    for scene_object in scene.objects:
        if scene_object.true_mesh is None:
            yield "volumes and occupancy need the ground-truth meshes, in a 'meshes' directory"
        if not len(scene_object.partial):
            yield f"{scene.name}: label {scene_object.label} has no pixel with depth, and is not scored"
    for completion in completions:
        if completion.skipped:
            yield f"{scene.name}: an object is scored as observed, with no mesh: {completion.skipped}"


def evaluate_scenes(
    scenes: Iterable[LabelledScene], completer: Completer, comparisons: Collection[str] = COMPARISONS
) -> Report:
    """Complete and score every visible object.

    Args:
        scenes: As from `read_scenes`.
        completer: The model to score.
        comparisons: Which of `COMPARISONS` to score beside the model. Empty is fastest.

    Returns:
        The metrics by method and object, and the calibration. The figure shows the model's worst cases.
    """
    scores: list[Score] = []
    cases: list[Case] = []
    calibration: dict[str, _CalibrationSamples] = defaultdict(_CalibrationSamples)
    notes: list[str] = []
    for scene in track_progress(scenes, "Scoring scenes"):
        objects = [scene_object for scene_object in scene.objects if len(scene_object.partial)]
        partials = [scene_object.partial for scene_object in objects]
        completions = {
            "model": completer.complete(partials, SENSOR_POSITION, scene.up, scene=scene.background)
        }
        if "without_scene" in comparisons:
            completions["without_scene"] = completer.complete(partials, SENSOR_POSITION, scene.up)
        notes += _collect_notes(scene, completions["model"])

        estimates = {
            method: list(map(Estimate.from_completion, values)) for method, values in completions.items()
        }
        if "convex_hull" in comparisons:
            # The hull of a raw mask would measure only its outliers.
            inliers = (completion.points[completion.observed] for completion in completions["model"])
            estimates["convex_hull"] = list(map(Estimate.from_convex_hull, inliers))
        if "completed_hull" in comparisons:
            estimates["completed_hull"] = [
                Estimate.from_convex_hull(estimate.points) for estimate in estimates["model"]
            ]
        rows = {method: score_estimates(scene, objects, values) for method, values in estimates.items()}
        if "input" in comparisons:
            rows["input"] = [
                compute_scan_score(item.partial, item.ground_truth)._asdict() for item in objects
            ]

        for index, scene_object in enumerate(objects):
            name = f"{scene.name}/{scene_object.label} {scene_object.name}".strip()
            object_scores = {method: Score(name, rows[method][index], {"method": method}) for method in rows}
            scores += object_scores.values()
            cases.append(Case(object_scores["model"], scene, scene_object, completions["model"][index]))
            for method, values in completions.items():
                calibration[method].add_completion(scene_object, values[index])
        cases = _select_cases(cases)
    if not scores:
        raise CompletionError("no scene has an object to score: expected labels above 0 on pixels with depth")

    groups = group_scores(scores, "method")
    methods = {
        method: _summarise_method(groups[method]) for method in ("model", *COMPARISONS) if method in groups
    }
    results = {
        **methods["model"],
        "model": completer.model_name,
        "backend": completer.backend_name,
        "object_count": len(groups["model"]),
        "methods": methods,
        "calibration": {method: samples.summarise_calibration() for method, samples in calibration.items()},
        "worst": [
            {"name": score.name, **score.metrics}
            for score in select_worst(groups["model"], "chamfer", WORST_OBJECT_COUNT)
        ],
        "objects": group_by_name(scores, "method"),
        "notes": list(dict.fromkeys(notes)),
    }
    return Report(
        "{object_count} objects in scenes: {model} on {backend}".format(**results),
        results,
        _create_tables(results),
        lambda path: save_case_figure(path, cases),
    )
