"""Reader for the chairs, sofas and tables of S3DIS, as ShapeFormer uses them, with no ground truth."""

from functools import partial
from pathlib import Path

import numpy as np

from pc_completion.errors import CompletionError
from pc_completion_training.datasets.samples import (
    DEFAULT_SUBSET,
    CloudPair,
    DatasetLayout,
    Sample,
    Subsets,
    validate_points,
)

LAYOUT = DatasetLayout(
    "S3DIS",
    ("Stanford3dDataset_v1.2_Aligned_Version", "Stanford3dDataset_v1.2"),
    "Area_<1..6>/<room>/Annotations/<class>_<k>.txt",
    "http://buildingparser.stanford.edu/dataset.html, after signing its agreement",
)
CLASSES = ("chair", "sofa", "table")
# The radius of MVP's shapes.
NORMALISED_RADIUS = 0.5

_NUMBER_PATTERN = rb"([-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)"
# One row of the release has an invalid byte. A row is read if it starts with three well-formed numbers.
_ROW_PATTERN = rb"(?m)^[ \t]*" + rb"[ \t]+".join([_NUMBER_PATTERN] * 3) + rb"(?!\S)"


def _load_sample(path: Path, _: np.random.Generator) -> CloudPair:
    """Centre the object and scale it to `NORMALISED_RADIUS`, with y up."""
    with path.open("rb") as file:
        x, y, z = np.fromregex(file, _ROW_PATTERN, np.dtype("f8,f8,f8")).view(np.float64).reshape(-1, 3).T
    points = np.stack([x, z, -y], axis=1)
    if not len(points) or not np.ptp(points, axis=0).any():
        raise CompletionError(f"{path}: expected rows of x y z r g b, with at least two distinct points")
    points -= (points.min(axis=0) + points.max(axis=0)) / 2
    return validate_points(points * NORMALISED_RADIUS / np.linalg.norm(points, axis=1).max(), path), None


def read_split(directory: Path, split: str) -> Subsets:
    """List the objects of `CLASSES` in the data set at `directory`. All areas form one `split`."""
    root = LAYOUT.find_path(directory, "Area_*/*/Annotations").parents[2]
    samples = []
    for category in CLASSES:
        for path in sorted(root.glob(f"Area_*/*/Annotations/{category}_*.txt")):
            name = f"{path.parents[2].name}/{path.parents[1].name}/{path.stem}"
            samples.append(Sample(name, category, name, partial(_load_sample, path)))
    return {DEFAULT_SUBSET: samples}
