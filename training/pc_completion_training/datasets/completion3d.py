"""Reader and submission writer for the Completion3D benchmark."""

import io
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
from pc_completion_training.datasets.synsets import get_class_name, read_model_index

LAYOUT = DatasetLayout(
    "Completion3D",
    ("shapenet", "Completion3D", "Completion3D/shapenet"),
    "<split>.list (or Completion3D.json), <split>/partial/<synset>/<model>.h5 and, for train and val, "
    "<split>/gt/<synset>/<model>.h5",
    "https://github.com/lynetcha/completion3d",
)


def _read_hdf5_points(path: Path) -> np.ndarray:
    return validate_points(read_array(path, "data"), path)


def _load_sample(partial_path: Path, truth_path: Path | None, _: np.random.Generator) -> CloudPair:
    return _read_hdf5_points(partial_path), None if truth_path is None else _read_hdf5_points(truth_path)


def read_split(directory: Path, split: str) -> Subsets:
    """List the samples of `split` (train, val or submission) in the data set at `directory`."""
    split_name = "test" if split == "submission" else split
    index_path = LAYOUT.find_path(directory, f"{split_name}.list", "Completion3D.json")
    if index_path.suffix == ".json":
        names = [f"{synset}/{model}" for synset, model in read_model_index(index_path, split_name)]
    else:
        names = index_path.read_text().split()
    split_directory, samples, paths = index_path.parent / split_name, [], []
    for name in names:
        partial_path = split_directory / "partial" / f"{name}.h5"
        truth_path = None if split_name == "test" else split_directory / "gt" / f"{name}.h5"
        category = get_class_name(name.split("/")[0])
        samples.append(Sample(name, category, name, partial(_load_sample, partial_path, truth_path)))
        paths += [partial_path, truth_path] if truth_path else [partial_path]
    LAYOUT.require_files(paths)
    return {DEFAULT_SUBSET: samples}


def write_submission(archive: zipfile.ZipFile, samples: list[Sample], outputs: Iterable[np.ndarray]) -> None:
    """Add one HDF5 file to `archive` for each of `samples`, with its (N, 3) cloud from `outputs`."""
    for sample, points in zip(samples, outputs, strict=True):
        buffer = io.BytesIO()
        with h5py.File(buffer, "w") as file:
            file["data"] = points
        archive.writestr(f"all/{Path(sample.name).name}.h5", buffer.getvalue())
