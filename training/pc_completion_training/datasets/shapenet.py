"""Reader for ShapeNet-55, ShapeNet-34 and Unseen-21, whose partial clouds are crops of complete ones."""

from functools import partial
from pathlib import Path

import numpy as np

from pc_completion_training.datasets.samples import (
    DEFAULT_SUBSET,
    CloudPair,
    DatasetLayout,
    Sample,
    Subsets,
    downsample_farthest,
    read_points,
)
from pc_completion_training.datasets.synsets import get_class_name

LAYOUT = DatasetLayout(
    "ShapeNet-55/34",
    ("ShapeNet55-34",),
    "shapenet_pc/<synset>-<model>.npy, ShapeNet-55/{train,test}.txt, ShapeNet-34/{train,test}.txt and "
    "ShapeNet-Unseen21/test.txt",
    "https://github.com/yuxumin/PoinTr/blob/master/DATASET.md",
)
INPUT_POINT_COUNT = 2048
REMOVED_FRACTIONS = {"simple": 0.25, "moderate": 0.5, "hard": 0.75}
# Signs of a cube's corners. The protocol does not normalise these viewpoints to unit length.
VIEWPOINTS = ("+++", "++-", "+-+", "-++", "--+", "-+-", "+--", "---")


def _read_normalised_points(path: Path) -> np.ndarray:
    """Centre the cloud on its mean, and scale it to the unit ball."""
    points = read_points(path)
    points = points - points.mean(axis=0)
    return points / np.sqrt(np.einsum("ij,ij->i", points, points).max())


def _crop_points(ground_truth: np.ndarray, viewpoint: np.ndarray, removed_count: int) -> CloudPair:
    """Remove the `removed_count` points nearest to `viewpoint`."""
    offsets = ground_truth - viewpoint
    remaining_indices = np.argsort(np.einsum("ij,ij->i", offsets, offsets))[removed_count:]
    return downsample_farthest(ground_truth[remaining_indices], INPUT_POINT_COUNT), ground_truth


def _load_random_crop(path: Path, rng: np.random.Generator) -> CloudPair:
    ground_truth, direction = _read_normalised_points(path), rng.normal(size=3)
    removed_count = rng.integers(len(ground_truth) // 4, 3 * len(ground_truth) // 4, endpoint=True)
    return _crop_points(ground_truth, direction / np.linalg.norm(direction), int(removed_count))


def _load_fixed_crop(path: Path, signs: str, removed_fraction: float, _: np.random.Generator) -> CloudPair:
    ground_truth, viewpoint = _read_normalised_points(path), np.array([float(f"{sign}1") for sign in signs])
    return _crop_points(ground_truth, viewpoint, int(removed_fraction * len(ground_truth)))


def read_split(variant: str, directory: Path, split: str) -> Subsets:
    """List the samples of one split.

    Args:
        variant: Name of the directory that holds the split lists, such as ShapeNet-55.
        directory: The data set's root or its parent.
        split: train or test.

    Returns:
        For train, one subset of random crops. For test, one subset per difficulty, with eight crops a shape.
    """
    list_path = LAYOUT.find_path(directory, f"{variant}/{split}.txt")
    paths = [list_path.parents[1] / "shapenet_pc" / name for name in list_path.read_text().split()]
    LAYOUT.require_files(paths)
    shapes = [(path, path.stem, get_class_name(path.stem.split("-")[0])) for path in paths]
    if split == "train":
        samples = [
            Sample(name, category, name, partial(_load_random_crop, path)) for path, name, category in shapes
        ]
        return {DEFAULT_SUBSET: samples}
    return {
        difficulty: [
            Sample(f"{name} from {signs}", category, name, partial(_load_fixed_crop, path, signs, fraction))
            for path, name, category in shapes
            for signs in VIEWPOINTS
        ]
        for difficulty, fraction in REMOVED_FRACTIONS.items()
    }
