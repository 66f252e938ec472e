"""Reader for the PCN benchmark."""

from functools import partial
from pathlib import Path

import numpy as np

from pc_completion_training.datasets.samples import (
    DEFAULT_SUBSET,
    CloudPair,
    DatasetLayout,
    Sample,
    Subsets,
    read_points,
)
from pc_completion_training.datasets.synsets import get_class_name, read_model_index

LAYOUT = DatasetLayout(
    "PCN",
    ("PCN", "ShapeNetCompletion"),
    "PCN.json (or ShapeNet.json), <split>/complete/<synset>/<model>.pcd and "
    "<split>/partial/<synset>/<model>/<NN>.pcd, where split is train, val or test",
    "https://github.com/yuxumin/PoinTr/blob/master/DATASET.md",
)
INDEX_NAMES = "PCN.json", "ShapeNet.json"
TRAINING_VIEW_COUNT = 8
CAR_SYNSET = "02958343"


def _load_sample(
    view_directory: Path, view_count: int, truth_path: Path, rng: np.random.Generator
) -> CloudPair:
    return read_points(view_directory / f"{rng.integers(view_count):02d}.pcd"), read_points(truth_path)


def _get_truth_path(root: Path, split: str, synset: str, model: str) -> Path:
    return root / split / "complete" / synset / f"{model}.pcd"


def read_split(directory: Path, split: str) -> Subsets:
    """List the samples of `split` in the data set at `directory`. A training sample loads a random view."""
    index_path = LAYOUT.find_path(directory, *INDEX_NAMES)
    view_count = TRAINING_VIEW_COUNT if split == "train" else 1
    samples, paths = [], []
    for synset, model in read_model_index(index_path, split):
        view_directory = index_path.parent / split / "partial" / synset / model
        truth_path = _get_truth_path(index_path.parent, split, synset, model)
        name, load_sample = f"{synset}/{model}", partial(_load_sample, view_directory, view_count, truth_path)
        samples.append(Sample(name, get_class_name(synset), name, load_sample))
        paths += [truth_path, *(view_directory / f"{index:02d}.pcd" for index in range(view_count))]
    LAYOUT.require_files(paths)
    return {DEFAULT_SUBSET: samples}


def read_complete_cars(directory: Path) -> np.ndarray:
    """Read the complete cars of all three splits at `directory`, as (car count, N, 3) float32."""
    index_path = LAYOUT.find_path(directory, *INDEX_NAMES)
    paths = [
        _get_truth_path(index_path.parent, split, synset, model)
        for split in ("train", "val", "test")
        for synset, model in read_model_index(index_path, split)
        if synset == CAR_SYNSET
    ]
    LAYOUT.require_files(paths)
    cars = [read_points(path) for path in paths]
    if len(point_counts := sorted({len(car) for car in cars})) != 1:
        raise LAYOUT.create_error(
            f"{index_path} lists {len(cars)} cars with point counts {point_counts}, expected one point count"
        )
    return np.stack(cars)
