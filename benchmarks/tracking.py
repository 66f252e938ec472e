"""Scores and times the tracker on real sequences, with and without an error in the camera's poses.

A sequence is an .npz file with `depth` and `labels` (V, H, W), `intrinsics` (3, 3), `camera_poses` (V, 4, 4)
and, in the world frame, `up` and the true surface `complete_k` of each label k. The tracker gets each view's
objects shuffled and unlabelled.
"""

import argparse
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table
from scipy.spatial.transform import Rotation

from pc_completion import Completer
from pc_completion.tracking import Tracker, View
from pc_completion_training.metrics.scan import compute_scan_score

TARGET_CHAMFER_RATIO = 0.8
TARGET_ID_SWITCH_COUNT = 1
# The translation in metres and the rotation in degrees, each in a new random direction per view.
POSE_ERRORS = ((0.0, 0.0), (0.005, 1.0))


@dataclass
class Scores:
    """Per object, the Chamfer distance in % of the diagonal. Per view, the seconds spent."""

    single_view_chamfer: list[float] = field(default_factory=list)
    tracked_chamfer: list[float] = field(default_factory=list)
    view_counts: list[int] = field(default_factory=list)
    id_switch_count: int = 0
    extra_track_count: int = 0
    tracking_seconds: list[float] = field(default_factory=list)
    completion_seconds: list[float] = field(default_factory=list)
    repeated_view_seconds: list[float] = field(default_factory=list)


def iterate_views(
    sequence: Mapping[str, np.ndarray], pose_error: tuple[float, float], rng: np.random.Generator
) -> Iterator[tuple[View, list[int]]]:
    """Yield each view of `sequence` in the world frame, with the true label of each of its objects."""
    rows, columns = np.indices(sequence["depth"].shape[1:])
    rays = np.stack([columns, rows, np.ones_like(rows)], axis=-1) @ np.linalg.inv(sequence["intrinsics"]).T
    frames = zip(sequence["depth"], sequence["labels"], sequence["camera_poses"], strict=True)
    for timestamp, (depth, label_image, pose) in enumerate(frames):
        offset, axis = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
        sensor = pose[:3, 3] + pose_error[0] * offset
        rotation = Rotation.from_rotvec(math.radians(pose_error[1]) * axis).as_matrix() @ pose[:3, :3]
        points = ((rays * depth[..., None])[depth > 0] @ rotation.T + sensor).astype(np.float32)
        point_labels = label_image[depth > 0]
        labels = rng.permutation(np.unique(point_labels[point_labels > 0])).tolist()
        objects = [points[point_labels == label] for label in labels]
        yield View(objects, timestamp, sensor, sequence["up"], points[point_labels == 0]), labels


def score_sequence(
    tracker: Tracker, views: list[tuple[View, list[int]]], sequence: Mapping[str, np.ndarray], scores: Scores
) -> None:
    """Track `views`, and add the results after the last one to `scores`."""
    tracker.clear()
    track_ids: dict[int, int] = {}
    for view, labels in views:
        (tracks,) = tracker.update_views([view])
        scores.tracking_seconds.append(tracker.stage_seconds["track"])
        scores.completion_seconds.append(sum(tracker.stage_seconds.values()) - tracker.stage_seconds["track"])
        tracks_by_label = {labels[index]: track for track in tracks for index in track.input_indices}
        for label, track in tracks_by_label.items():
            scores.id_switch_count += track_ids.get(label, track.track_id) != track.track_id
            track_ids[label] = track.track_id
    scores.extra_track_count += len(tracks) - len(track_ids)
    single_views = tracker.completer.complete(view.objects, view.sensor, view.up, view.scene)
    for label, single_view in zip(labels, single_views, strict=True):
        ground_truth, track = sequence[f"complete_{label}"], tracks_by_label[label]
        scores.single_view_chamfer.append(compute_scan_score(single_view.points, ground_truth)[0])
        scores.tracked_chamfer.append(compute_scan_score(track.completion.points, ground_truth)[0])
        scores.view_counts.append(track.view_count)
    for repetition in range(1, 4):
        start = time.perf_counter()
        tracker.update_views([replace(view, timestamp=view.timestamp + repetition / 30)])
        scores.repeated_view_seconds.append(time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="A directory of .npz sequences.")
    parser.add_argument("--model", default="default")
    parser.add_argument("--seed", type=int, default=0, help="Of the pose errors and the objects' order.")
    parser.add_argument("--no-scene", action="store_true", help="Give the tracker the objects alone.")
    arguments = parser.parse_args()
    paths = sorted(arguments.directory.glob("*.npz"))
    if not paths:
        parser.error(f"directory {arguments.directory} has no .npz file")
    table = Table(
        *("pose error", "Chamfer, last view", "Chamfer, tracked", "ratio", "id switches", "extra tracks"),
        *("fused views", "ms, tracking", "ms, completion", "ms, repeated view"),
        caption=f"Targets: ratio at most {TARGET_CHAMFER_RATIO}, id switches at most "
        f"{TARGET_ID_SWITCH_COUNT}. Times are medians per view.",
    )
    with Completer(arguments.model) as completer:
        tracker = Tracker(completer)
        for pose_error in POSE_ERRORS:
            scores, rng = Scores(), np.random.default_rng(arguments.seed)
            for path in paths:
                sequence = dict(np.load(path))
                views = list(iterate_views(sequence, pose_error, rng))
                if arguments.no_scene:
                    views = [(replace(view, scene=None), labels) for view, labels in views]
                score_sequence(tracker, views, sequence, scores)
            single_view, tracked = np.mean(scores.single_view_chamfer), np.mean(scores.tracked_chamfer)
            durations = scores.tracking_seconds, scores.completion_seconds, scores.repeated_view_seconds
            table.add_row(
                f"{1000 * pose_error[0]:g} mm, {pose_error[1]:g}°",
                *(f"{value:.2f}" for value in (single_view, tracked, tracked / single_view)),
                *(str(scores.id_switch_count), str(scores.extra_track_count)),
                f"{np.mean(scores.view_counts):.1f}",
                *(f"{1000 * np.median(seconds):.1f}" for seconds in durations),
            )
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
