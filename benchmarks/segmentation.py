"""Scores and times `segment_objects` against Open3D's RANSAC and DBSCAN, on shuffled points with no `up`."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import open3d
from rich.console import Console
from rich.table import Table

from pc_completion import segment_objects
from pc_completion.geometry.voxels import voxelise
from pc_completion.preprocessing.validation import compute_valid_mask
from pc_completion.profiling.scenes import LabelledFrame, create_primitive_clutter, render_tabletop
from pc_completion.profiling.segmentation import compute_best_ious
from pc_completion.profiling.timing import measure_matmul_unit, measure_time

MIN_IOU = 0.5
SYNTHETIC_FRAME_COUNT = 20
TARGET_UNITS = 0.3


def segment_with_open3d(points: np.ndarray, sensor: np.ndarray) -> np.ndarray:
    """Downsample to 5 mm, remove everything up to 1 cm above the dominant plane, and cluster the rest."""
    voxels = voxelise(points, 0.005)
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(voxels.means.astype(np.float64)))
    open3d.utility.random.seed(0)
    plane, _ = cloud.segment_plane(0.01, 3, 200)
    heights = (voxels.means @ plane[:3] + plane[3]) * np.sign(sensor @ plane[:3] + plane[3])
    indices, labels = np.flatnonzero(heights > 0.01), np.zeros(len(heights), np.int32)
    labels[indices] = np.asarray(cloud.select_by_index(indices).cluster_dbscan(0.01, 5)) + 1
    return labels[voxels.of_point]


def iterate_synthetic_frames() -> Iterator[LabelledFrame]:
    for seed in range(SYNTHETIC_FRAME_COUNT):
        x, y, z = np.random.default_rng(seed).uniform((0.4, -0.4, 0.3), (0.9, 0.4, 0.9))
        yield render_tabletop(create_primitive_clutter(6, seed), (x, y, z), noise=0.0015, seed=seed)


def iterate_real_frames(directory: Path) -> Iterator[LabelledFrame]:
    for path in sorted(directory.glob("*.npz")):
        with np.load(path) as archive:
            intrinsics, shape = archive["intrinsics"], archive["depth"].shape[-2:]
            rows, columns = np.indices(shape).reshape(2, -1)
            rays = np.stack([columns, rows, np.ones_like(rows)], axis=1) @ np.linalg.inv(intrinsics).T
            depths, masks = (archive[key].reshape(-1, len(rays)) for key in ("depth", "labels"))
        for depth, mask in zip(depths, masks, strict=True):
            yield LabelledFrame((rays * depth[:, None]).astype(np.float32), mask, np.zeros(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directories", type=Path, nargs="*", help="of .npz files with depth, intrinsics and labels"
    )
    frame_sets = {"synthetic": iterate_synthetic_frames()}
    frame_sets |= {path.name: iterate_real_frames(path) for path in parser.parse_args().directories}
    segmenters = {"segment_objects": segment_objects, "Open3D": segment_with_open3d}

    unit_seconds = measure_matmul_unit()
    table = Table(
        "frames", "segmenter", "objects", "found", "mean IoU", "ms", f"units (target {TARGET_UNITS})"
    )
    for set_name, frames in frame_sets.items():
        ious: dict[str, list[float]] = {name: [] for name in segmenters}
        durations: dict[str, list[float]] = {name: [] for name in segmenters}
        for points, true_labels, sensor in frames:
            order = np.random.default_rng(0).permutation(np.flatnonzero(compute_valid_mask(points)))
            for name, segment in segmenters.items():
                run_segmenter = partial(segment, points[order], sensor)
                ious[name] += compute_best_ious(run_segmenter(), true_labels[order]).tolist()
                durations[name].append(measure_time(run_segmenter, 0, 1).median)
        for name in segmenters:
            seconds, found = np.median(durations[name]), np.mean(np.array(ious[name]) >= MIN_IOU)
            cells = (
                f"{found:.0%}",
                f"{np.mean(ious[name]):.2f}",
                f"{1000 * seconds:.0f}",
                f"{seconds / unit_seconds:.2f}",
            )
            table.add_row(set_name, name, str(len(ious[name])), *cells)
    Console(width=110).print(table)


if __name__ == "__main__":
    main()
