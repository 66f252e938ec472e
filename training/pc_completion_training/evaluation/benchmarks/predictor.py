"""Deterministic batched inference over benchmark samples."""

import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from pc_completion import Completer
from pc_completion.errors import CompletionError
from pc_completion.preprocessing.normalisation import pad_points
from pc_completion_training.datasets.samples import CloudPair, Sample, downsample_random
from pc_completion_training.progress import track_progress

BATCH_SIZE = 32
LOADER_THREAD_COUNT = 4
BENCHMARK_UP = (0.0, 1.0, 0.0)


class Prediction(NamedTuple):
    """The unpadded input, the ground truth and the model's output: (N, 3) in the benchmark's frame."""

    sample: Sample
    partial: np.ndarray
    ground_truth: np.ndarray | None
    output: np.ndarray


class Predictor:
    """Runs a model on benchmark samples.

    Args:
        completer: The model to run.
        seed: Seed of corruptions and input downsampling.
    """

    def __init__(self, completer: Completer, seed: int) -> None:
        self._completer, self._model, self._seed = completer, completer.model, seed
        is_on_gpu = completer.backend_name != "cpu" and torch.cuda.is_available()
        self.metrics_device = torch.device("cuda" if is_on_gpu else "cpu")

    def _load_sample(self, sample: Sample) -> CloudPair:
        # Seeding by name makes a sample's score independent of the other samples.
        rng = np.random.default_rng([self._seed, zlib.crc32(sample.name.encode())])
        partial, ground_truth = sample.load(rng)
        if self._model.convention.frame == "benchmark":
            partial = downsample_random(partial, self._model.network.config.input_points, rng)
        return partial, ground_truth

    def _complete_clouds(self, clouds: list[np.ndarray]) -> list[np.ndarray]:
        convention, point_count = self._model.convention, self._model.network.config.input_points
        if convention.frame == "benchmark":
            # The protocols score the raw network on clouds that are already in its frame.
            batch = np.stack([pad_points(cloud, point_count, convention.padding) for cloud in clouds])
            return list(self._completer.predict(batch))
        return [completion.points for completion in self._completer.complete(clouds, up=BENCHMARK_UP)]

    def _generate_predictions(self, samples: list[Sample]) -> Iterator[Prediction]:
        with ThreadPoolExecutor(LOADER_THREAD_COUNT) as pool:
            prefetched_pairs = pool.map(self._load_sample, samples[:BATCH_SIZE])
            for start in range(0, len(samples), BATCH_SIZE):
                pairs, end = list(prefetched_pairs), start + BATCH_SIZE
                prefetched_pairs = pool.map(self._load_sample, samples[end : end + BATCH_SIZE])
                outputs = self._complete_clouds([partial for partial, _ in pairs])
                for sample, pair, output in zip(samples[start:end], pairs, outputs, strict=True):
                    if not np.isfinite(output).all():
                        raise CompletionError(f"the model's output for sample {sample.name} is not finite")
                    yield Prediction(sample, *pair, output)

    def iterate_predictions(self, samples: list[Sample], description: str) -> Iterable[Prediction]:
        """Yield a prediction for each of `samples`, in order. `description` labels the progress bar."""
        return track_progress(self._generate_predictions(samples), description, len(samples))
