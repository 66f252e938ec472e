"""Reader for the KITTI cars: LiDAR scans normalised by their bounding boxes, with no ground truth."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from pc_completion.errors import CompletionError
from pc_completion.files import read_cloud
from pc_completion_training.datasets.samples import (
    DEFAULT_SUBSET,
    CloudPair,
    DatasetLayout,
    Sample,
    Subsets,
    validate_points,
)
from pc_completion_training.datasets.synsets import read_model_index

LAYOUT = DatasetLayout(
    "KITTI",
    ("KITTI",),
    "KITTI.json, cars/frame_<f>_car_<c>.pcd and bboxes/frame_<f>_car_<c>.txt",
    "https://github.com/yuxumin/PoinTr/blob/master/DATASET.md",
)


def parse_sample_name(name: str) -> tuple[int, int]:
    """Return (car id, frame index) from a `name` of the form frame_<f>_car_<c>."""
    match = re.fullmatch(r"frame_(\d+)_car_(\d+)", name)
    if match is None:
        raise LAYOUT.create_error(f"KITTI.json lists '{name}', expected frame_<f>_car_<c>")
    return int(match[2]), int(match[1])


def _load_sample(scan_path: Path, box_path: Path, _: np.random.Generator) -> CloudPair:
    """Normalise the car to unit length along x, with y up."""
    try:
        corners = np.loadtxt(box_path).reshape(8, 3)
    except ValueError as error:
        raise CompletionError(f"{box_path}: expected eight corners, one x y z on each line") from error
    x, y = (corners[3] - corners[0])[:2]
    length = np.hypot(x, y)
    if not length > 0:
        raise CompletionError(f"{box_path}: the bounding box has length {length}, expected more than 0")
    # Rows are forward, up and left. This is a reflection, as is the protocol's swap of y and z.
    axes = np.array([[x, y, 0], [0, 0, length], [-y, x, 0]]) / length
    centre = (corners.min(axis=0) + corners.max(axis=0)) / 2
    return validate_points((read_cloud(scan_path) - centre) @ axes.T / length, scan_path), None


def read_split(directory: Path, split: str) -> Subsets:
    """List the samples of `split` in the data set at `directory`, sorted by car and then by frame."""
    index_path = LAYOUT.find_path(directory, "KITTI.json")
    # In this order, the consistency metric needs only the previous output.
    names = sorted((name for _, name in read_model_index(index_path, split)), key=parse_sample_name)
    root = index_path.parent
    path_pairs = [(root / "cars" / f"{name}.pcd", root / "bboxes" / f"{name}.txt") for name in names]
    LAYOUT.require_files(path for paths in path_pairs for path in paths)
    samples = [
        Sample(name, "car", str(parse_sample_name(name)[0]), partial(_load_sample, *paths))
        for name, paths in zip(names, path_pairs, strict=True)
    ]
    return {DEFAULT_SUBSET: samples}
