"""Training and validation data. Sample i depends only on the seed and on i, so runs resume exactly."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Protocol

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from pc_completion.errors import CompletionError
from pc_completion.model_file import InputConvention, Padding
from pc_completion.preprocessing.normalisation import pad_points
from pc_completion_training.datasets import Benchmark, get_benchmark
from pc_completion_training.datasets.samples import (
    DEFAULT_SUBSET,
    Sample,
    downsample_random,
    select_one_per_shape,
)
from pc_completion_training.processes import create_forked_loader
from pc_completion_training.recipe import (
    CLASSIFIER,
    DIRECTION_FINDER,
    VALIDATION_SEED,
    Recipe,
    validate_section,
)

# Simulated views never repeat, so a run on them is defined to last this many epochs.
SIMULATED_EPOCH_COUNT = 100

# One sample's arrays by name, of any dtype. Every sample has at least `partial` and `ground_truth`.
SampleArrays = dict[str, np.ndarray]
# The same names, each stacked along a new first axis.
Batch = dict[str, Tensor]
DataPaths = Path | Sequence[Path]


class SampleSource(Protocol):
    """A dataset whose sample i is a pure function of i."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Any: ...


@dataclass(frozen=True)
class BenchmarkSettings:
    """The `data` section of a recipe that trains on a benchmark."""

    benchmark: str
    classes: list[str] = field(default_factory=list)
    validation_share: Annotated[float, Field(gt=0, lt=1)] = 0.02
    mirror: bool = False
    scale: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)


@dataclass(frozen=True)
class TrainingData:
    """The datasets of a run.

    Attributes:
        training: Has a sample for every non-negative index, also beyond its length.
        validation: The fixed validation samples.
        steps_per_epoch: Optimiser steps per pass over the training set.
        convention: The input convention to store in the model file.
        sample_names: The names of the training samples or shapes, which identify the dataset.
        benchmark: The benchmark, or None for simulated views.
        classes: The class names, when training a classifier.
        uses_per_sample: How many batches each sample appears in.
    """

    training: SampleSource
    validation: SampleSource
    steps_per_epoch: float
    convention: InputConvention
    sample_names: list[str]
    benchmark: Benchmark | None = None
    classes: tuple[str, ...] = ()
    uses_per_sample: int = 1

    @property
    def fingerprint(self) -> int:
        """CRC32 of `sample_names`, stored in checkpoints to detect a change of dataset."""
        return zlib.crc32("\n".join(self.sample_names).encode())


@lru_cache(maxsize=2)
def _compute_epoch_permutation(seed: int, epoch: int, length: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, length]).permutation(length)


@dataclass(frozen=True)
class BenchmarkSamples:
    """A benchmark's samples, augmented, and reshuffled in every epoch.

    `partial` is (input_points, 3) and `ground_truth` is the (M, 3) complete cloud. If `classes` is set,
    `partial` is sampled from the complete cloud and `ground_truth` is the index of its class.
    """

    samples: list[Sample]
    input_points: int
    padding: Padding
    classes: tuple[str, ...] = ()
    seed: int = VALIDATION_SEED
    mirror: bool = False
    scale: tuple[float, float] = (1.0, 1.0)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> SampleArrays:
        epoch, offset = divmod(index, len(self))
        sample = self.samples[_compute_epoch_permutation(self.seed, epoch, len(self))[offset]]
        rng = np.random.default_rng([self.seed, index])
        partial, complete = sample.load_with_truth(rng)
        axis_scales = np.full(3, rng.uniform(min(self.scale), max(self.scale)), np.float32)
        if self.mirror:
            axis_scales[::2] *= rng.choice([-1, 1], 2)
        points = complete if self.classes else partial
        points = downsample_random(points[rng.permutation(len(points))], self.input_points, rng) * axis_scales
        return {
            "partial": pad_points(points, self.input_points, self.padding),
            "ground_truth": (
                np.array(self.classes.index(sample.category)) if self.classes else complete * axis_scales
            ),
        }


def split_by_shape(samples: list[Sample], validation_fraction: float) -> tuple[list[Sample], list[Sample]]:
    """Split a training set so that all views of a shape fall on the same side.

    Args:
        samples: The samples to split.
        validation_fraction: The fraction of the shapes to hold out. Each side gets at least one shape.

    Returns:
        The training samples and the validation samples.
    """
    shapes = sorted({sample.shape for sample in samples})
    if len(shapes) < 2:
        raise CompletionError(
            f"the train split has {len(shapes)} shape, expected at least 2: one is held out for validation"
        )
    held_out_count = min(max(1, round(validation_fraction * len(shapes))), len(shapes) - 1)
    held_out = set(np.random.default_rng(VALIDATION_SEED).choice(shapes, held_out_count, replace=False))
    return (
        [sample for sample in samples if sample.shape not in held_out],
        [sample for sample in samples if sample.shape in held_out],
    )


def _load_benchmark_data(
    recipe: Recipe, data_paths: list[Path], input_points: int, padding: Padding
) -> TrainingData:
    settings = validate_section(BenchmarkSettings, recipe.data, "data")
    benchmark, is_classifier = get_benchmark(settings.benchmark), recipe.architecture == CLASSIFIER
    if len(data_paths) != 1:
        raise CompletionError(
            f"--data has {len(data_paths)} paths, expected 1 for the benchmark {benchmark.name}"
        )

    def read_split(split: str) -> list[Sample]:
        samples = benchmark.read(data_paths[0], split)[DEFAULT_SUBSET]
        categories = {sample.category for sample in samples}
        if missing_classes := sorted(set(settings.classes) - categories):
            raise CompletionError(
                f"data.classes: the {split} split of {benchmark.name} has no class '{missing_classes[0]}', "
                f"expected one of {', '.join(sorted(categories))}"
            )
        if settings.classes:
            samples = [sample for sample in samples if sample.category in settings.classes]
        return select_one_per_shape(samples) if is_classifier else samples

    # Completion3D is scored on its val split, so that split cannot also select the model.
    if "val" in benchmark.splits[1:]:
        training, validation = read_split("train"), read_split("val")
    else:
        training, validation = split_by_shape(read_split("train"), settings.validation_share)
    classes = tuple(sorted({sample.category for sample in training + validation})) if is_classifier else ()
    return TrainingData(
        BenchmarkSamples(
            training, input_points, padding, classes, recipe.seed, settings.mirror, settings.scale
        ),
        BenchmarkSamples(validation, input_points, padding, classes),
        len(training) / recipe.batch_size,
        InputConvention("benchmark", padding, benchmark.diagonal),
        [sample.name for sample in training],
        benchmark,
        classes,
    )


def _load_simulated_data(recipe: Recipe, mesh_paths: list[Path], input_points: int) -> TrainingData:
    # Imported here, so that training on a benchmark needs no mesh library.
    from pc_completion_training.simulation.dataset import (
        DirectionSamples,
        ViewSettings,
        create_simulated_datasets,
    )

    if recipe.architecture == CLASSIFIER:
        raise CompletionError(f"data.benchmark is missing: the architecture {CLASSIFIER} needs class labels")
    if recipe.steps is None:
        raise CompletionError(
            f"epochs is {recipe.epochs}, but data.benchmark is missing: set steps to train on meshes"
        )
    settings = validate_section(ViewSettings, recipe.data, "data")
    training, validation = create_simulated_datasets(
        mesh_paths, settings, input_points, recipe.steps * recipe.batch_size, recipe.seed
    )
    data = TrainingData(
        training,
        validation,
        recipe.steps / SIMULATED_EPOCH_COUNT,
        InputConvention(),
        [shape.name for shape in training.shapes],
        uses_per_sample=settings.uses_per_view,
    )
    if recipe.architecture != DIRECTION_FINDER:
        return data
    validation = replace(
        validation,
        unknown_up_share=settings.unknown_up_share,
        unknown_sensor_share=settings.unknown_sensor_share,
    )
    return replace(data, training=DirectionSamples(training), validation=DirectionSamples(validation))


def load_training_data(
    recipe: Recipe, data_paths: DataPaths, input_points: int, padding: Padding = "repeat"
) -> TrainingData:
    """Open the datasets that `recipe.data` describes.

    Args:
        recipe: The recipe. It trains on a benchmark if `data.benchmark` is set, else on simulated views.
        data_paths: The benchmark's directory, or one or more directories or tar archives of meshes.
        input_points: The number of points that the network takes.
        padding: How a benchmark's smaller clouds are padded to `input_points`.

    Returns:
        The training and validation sets.
    """
    paths = [data_paths] if isinstance(data_paths, Path) else list(data_paths)
    if "benchmark" in recipe.data:
        return _load_benchmark_data(recipe, paths, input_points, padding)
    return _load_simulated_data(recipe, paths, input_points)


def collate_samples(samples: Sequence[Any]) -> Batch:
    """Stack samples into a batch.

    Args:
        samples: B dictionaries of arrays, with the same names and shapes.

    Returns:
        For each name, a (B, ...) tensor of the arrays' dtype.
    """
    for name in samples[0]:
        if len(shapes := {np.shape(sample[name]) for sample in samples}) > 1:
            raise CompletionError(
                f"the samples' {name} arrays differ in shape: {sorted(shapes)}, expected one shape"
            )
    return default_collate(list(samples))


@dataclass(frozen=True)
class _BatchDataset(Dataset):
    samples: SampleSource

    def __getitem__(self, indices: Sequence[int]) -> Batch | CompletionError:
        try:
            return collate_samples([self.samples[index] for index in indices])
        except CompletionError as error:
            # If raised in a worker, the DataLoader would prefix the message with a traceback.
            return error


def load_batches(
    samples: SampleSource, batch_indices: Iterable[Sequence[int]], worker_count: int, device: torch.device
) -> Iterator[Batch]:
    """Load batches in order, prefetching in worker processes.

    Args:
        samples: The dataset.
        batch_indices: The sample indices of each batch.
        worker_count: The number of worker processes. With 0, batches are loaded in this process.
        device: The device to move each batch to.

    Yields:
        One batch per element of `batch_indices`.
    """
    dataset = _BatchDataset(samples)
    if worker_count:
        dataset[[0]]  # Compile the Numba kernels before forking, so that the workers inherit them.
    loader = create_forked_loader(
        dataset, worker_count, batch_size=None, sampler=batch_indices, pin_memory=device.type == "cuda"
    )
    for batch in loader:
        if isinstance(batch, CompletionError):
            raise batch
        yield {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()}
