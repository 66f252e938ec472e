"""Registry of the public benchmarks and their evaluation protocols."""

import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from pc_completion.checkpoints.cra_pcn import UNIT_BALL_DIAGONAL
from pc_completion.errors import CompletionError
from pc_completion_training.datasets import completion3d, kitti, mvp, pcn, s3dis, shapenet
from pc_completion_training.datasets.corruptions import create_corrupted_subsets
from pc_completion_training.datasets.samples import DEFAULT_SUBSET, Sample, Subsets


@dataclass(frozen=True)
class Benchmark:
    """A data set and its evaluation protocol.

    Attributes:
        name: Value of `--benchmark`.
        reader: Lists the subsets, from a directory and a split name.
        splits: Available splits. The papers report the first.
        published_sample_count: Samples per subset in the papers' split, if known.
        headline: The metric that ranks samples and models.
        average: How the papers average the metrics.
        chamfer_l2_scale: Factor by which the papers multiply Chamfer L2.
        diagonal: Typical bounding box diagonal of a complete shape, in the data set's units.
        write_submission: Writes the archive for the evaluation server, if there is one.
    """

    name: str
    reader: Callable[[Path, str], Subsets]
    splits: tuple[str, ...]
    published_sample_count: int | None
    headline: str
    average: Literal["sample_mean", "class_mean"] = "sample_mean"
    chamfer_l2_scale: float = 1e3
    diagonal: float = 1.0
    write_submission: Callable[[zipfile.ZipFile, list[Sample], Iterable[np.ndarray]], None] | None = None

    def read(self, directory: Path, split: str) -> Subsets:
        """List the samples of `split` by subset. `directory` is the data set's root or its parent."""
        if split not in self.splits:
            raise CompletionError(f"{self.name} has no '{split}' split, expected {' or '.join(self.splits)}")
        subsets = self.reader(directory, split)
        if not all(subsets.values()):
            raise CompletionError(f"{directory} lists no {split} samples of {self.name}")
        return subsets


def _read_corrupted_split(directory: Path, split: str) -> Subsets:
    return create_corrupted_subsets(completion3d.read_split(directory, split)[DEFAULT_SUBSET])


def _define_shapenet(name: str, variant: str, splits: tuple[str, ...], shape_count: int) -> Benchmark:
    reader, sample_count = partial(shapenet.read_split, variant), shape_count * len(shapenet.VIEWPOINTS)
    return Benchmark(name, reader, splits, sample_count, "chamfer_l2", diagonal=UNIT_BALL_DIAGONAL)


_COMPLETION3D = Benchmark(
    "completion3d", completion3d.read_split, ("val",), 800, "chamfer_l2", "class_mean", 1e4
)
BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        Benchmark("pcn", pcn.read_split, ("test", "val", "train"), 1200, "chamfer_l1", "class_mean"),
        _define_shapenet("shapenet55", "ShapeNet-55", ("test", "train"), 10518),
        _define_shapenet("shapenet34", "ShapeNet-34", ("test", "train"), 3400),
        _define_shapenet("unseen21", "ShapeNet-Unseen21", ("test",), 2305),
        Benchmark(
            "mvp",
            mvp.read_split,
            ("test", "train", "submission"),
            41600,
            "chamfer_l2",
            chamfer_l2_scale=1e4,
            write_submission=mvp.write_submission,
        ),
        replace(
            _COMPLETION3D,
            splits=("val", "train", "submission"),
            write_submission=completion3d.write_submission,
        ),
        replace(_COMPLETION3D, name="completion3d-c", reader=_read_corrupted_split),
        Benchmark("kitti", kitti.read_split, ("test",), 2401, "fidelity"),
        Benchmark("s3dis", s3dis.read_split, ("test",), None, "fidelity"),
    )
}


def get_benchmark(name: str) -> Benchmark:
    """Look a benchmark up by `name`, ignoring case, hyphens and underscores."""

    def normalise_name(text: str) -> str:
        return text.lower().replace("-", "").replace("_", "")

    for benchmark in BENCHMARKS.values():
        if normalise_name(benchmark.name) == normalise_name(name):
            return benchmark
    raise CompletionError(f"unknown benchmark '{name}', expected one of {', '.join(BENCHMARKS)}")
