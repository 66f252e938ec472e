"""Reader and submission writer for MVP at 2,048 points, in the competition release or the older one."""

import tempfile
import zipfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from pc_completion_training.datasets.hdf5 import read_array
from pc_completion_training.datasets.samples import (
    DEFAULT_SUBSET,
    CloudPair,
    DatasetLayout,
    Sample,
    Subsets,
    validate_points,
)

LAYOUT = DatasetLayout(
    "MVP",
    ("MVP",),
    "MVP_Train_CP.h5 to train, MVP_Test_CP.h5 to score and MVP_ExtraTest_Shuffled_CP.h5 for a submission "
    "(or the older mvp_<split>_input.h5 with mvp_<split>_gt_2048pts.h5)",
    "https://github.com/paul007pl/MVP_Benchmark",
)
VIEWS_PER_SHAPE = 26
SHARED_CLASSES = ("airplane", "cabinet", "car", "chair", "lamp", "sofa", "table", "watercraft")
NOVEL_CLASSES = ("bed", "bench", "bookshelf", "bus", "guitar", "motorbike", "pistol", "skateboard")
CLASSES = SHARED_CLASSES + NOVEL_CLASSES


def _load_sample(
    path: Path, partials: np.ndarray, truths: np.ndarray | None, index: int, _: np.random.Generator
) -> CloudPair:
    source = f"{path}, sample {index}"
    ground_truth = None if truths is None else validate_points(truths[index // VIEWS_PER_SHAPE], source)
    return validate_points(partials[index], source), ground_truth


def _read_with_novel_classes(path: Path, key: str, dtype: type = np.float32) -> np.ndarray:
    return np.concatenate([read_array(path, key, dtype), read_array(path, f"novel_{key}", dtype)])


def read_split(directory: Path, split: str) -> Subsets:
    """Read `split` (train, test or submission) of the data set at `directory` into memory, and list it."""
    if split == "submission":
        path = LAYOUT.find_path(directory, "MVP_ExtraTest_Shuffled_CP.h5")
        partials, truths = read_array(path, "incomplete_pcds"), None
        categories = ["unknown"] * len(partials)
    else:
        path = LAYOUT.find_path(directory, f"MVP_{split.title()}_CP.h5", f"mvp_{split}_input.h5")
        is_older_release = path.name.endswith("_input.h5")
        truth_path = LAYOUT.find_path(path.parent, f"mvp_{split}_gt_2048pts.h5") if is_older_release else path
        read_key = _read_with_novel_classes if is_older_release else read_array
        partials, truths = read_key(path, "incomplete_pcds"), read_key(truth_path, "complete_pcds")
        labels = read_key(path, "labels", np.int64).ravel()
        if not len(partials) == len(labels) == VIEWS_PER_SHAPE * len(truths):
            raise LAYOUT.create_error(
                f"{path} has {len(partials)} partial clouds, {len(labels)} labels and {len(truths)} shapes, "
                f"expected {VIEWS_PER_SHAPE} labelled partial clouds per shape"
            )
        if len(invalid_labels := np.setdiff1d(labels, range(len(CLASSES)))):
            raise LAYOUT.create_error(
                f"{path} has label {invalid_labels[0]}, expected 0 to {len(CLASSES) - 1}"
            )
        categories = [CLASSES[label] for label in labels]
    load_sample = partial(_load_sample, path, partials, truths)
    samples = [
        Sample(str(index), category, str(index // VIEWS_PER_SHAPE), partial(load_sample, index))
        for index, category in enumerate(categories)
    ]
    return {DEFAULT_SUBSET: samples}


def write_submission(archive: zipfile.ZipFile, samples: list[Sample], outputs: Iterable[np.ndarray]) -> None:
    """Add results.h5 to `archive`, with one (N, 3) cloud from `outputs` for each of `samples`."""
    # The file is over 1 GB for the real split, so it is staged on disk beside the archive.
    with tempfile.TemporaryDirectory(dir=Path(str(archive.filename)).parent) as temporary_directory:
        path = Path(temporary_directory) / "results.h5"
        with h5py.File(path, "w") as file:
            for index, points in enumerate(outputs):
                if index == 0:
                    dataset = file.create_dataset("results", (len(samples), *points.shape), np.float32)
                dataset[index] = points
        archive.write(path, path.name)
