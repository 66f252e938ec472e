"""Scores a model on a benchmark split, or writes its submission archive."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from pc_completion import Completer
from pc_completion.atomic import write_atomically
from pc_completion.errors import CompletionError
from pc_completion_training.classifier import Classifier, load_classifier
from pc_completion_training.datasets import BENCHMARKS, Benchmark, corruptions, pcn
from pc_completion_training.datasets.samples import DEFAULT_SUBSET, Sample, Subsets, downsample_farthest
from pc_completion_training.evaluation.benchmarks.predictor import Predictor
from pc_completion_training.evaluation.benchmarks.scoring import Scorer
from pc_completion_training.evaluation.benchmarks.summary import summarise_scores
from pc_completion_training.evaluation.benchmarks.tables import (
    create_benchmark_tables,
    read_published_results,
)
from pc_completion_training.evaluation.report import Report
from pc_completion_training.visualisation.panels import create_completion_panels, save_panels

# Both evaluation servers require exactly this many points.
SUBMISSION_POINT_COUNT = 2048
PLOTTED_SAMPLE_COUNT = 5


@dataclass(frozen=True)
class BenchmarkOptions:
    """What to evaluate.

    Attributes:
        benchmark: The data set and its protocol.
        directory: The data set's root or its parent.
        split: None for the papers' split.
        subset_names: The subsets to score. Empty for all that are available.
        seed: Seed of corruptions and input downsampling.
        with_earth_mover: Whether to compute the Earth Mover's Distance. None for Completion3D only.
        classifier_path: A trained PointNet, for the learned distance, accuracy and out-of-domain subset.
        mvp_directory: MVP, for Completion3D-C's last two subsets.
        pcn_directory: PCN, for KITTI's minimal matching distance.
    """

    benchmark: Benchmark
    directory: Path
    split: str | None = None
    subset_names: list[str] = field(default_factory=list)
    seed: int = 0
    with_earth_mover: bool | None = None
    classifier_path: Path | None = None
    mvp_directory: Path | None = None
    pcn_directory: Path | None = None

    def is_selected(self, subset_name: str) -> bool:
        """Return whether the subset `subset_name` is to be scored."""
        return not self.subset_names or subset_name in self.subset_names


def _read_mvp_subsets(options: BenchmarkOptions, classifier: Classifier | None) -> Subsets:
    """Return those of Completion3D-C's two MVP subsets that `options` allow."""
    subsets: Subsets = {}
    if options.mvp_directory is None:
        return subsets
    samples = BENCHMARKS["mvp"].read(options.mvp_directory, "test")[DEFAULT_SUBSET]
    if classifier is not None and options.is_selected("out-of-domain"):

        def compute_features(shapes: list[Sample]) -> np.ndarray:
            rng = np.random.default_rng(options.seed)
            return np.stack([classifier.classify_cloud(shape.load_with_truth(rng)[1])[0] for shape in shapes])

        training_samples = BENCHMARKS["completion3d"].read(options.directory, "train")[DEFAULT_SUBSET]
        subsets["out-of-domain"] = corruptions.select_out_of_domain_samples(
            samples, training_samples, compute_features, options.seed
        )
    subsets["novel-category"] = corruptions.select_novel_category_samples(samples, options.seed)
    return {name: members for name, members in subsets.items() if members}


def _collect_notes(options: BenchmarkOptions, split: str, subsets: Subsets) -> list[str]:
    """List the omitted metrics and the deviations from the papers' protocols."""
    benchmark, notes = options.benchmark, []
    expected_count, counts = benchmark.published_sample_count, sorted(set(map(len, subsets.values())))
    if split == benchmark.splits[0] and expected_count and counts != [expected_count]:
        notes.append(f"the published split has {expected_count} samples a set, and this copy has {counts[0]}")
    if benchmark.name == "completion3d-c":
        notes.append("the paper gives no corruption strengths, so only the original set is comparable")
        if not options.subset_names and not (options.mvp_directory and options.classifier_path):
            notes.append("novel-category needs --mvp, and out-of-domain needs --mvp and --classifier")
    if benchmark.name == "completion3d":
        notes.append("the paper gives no unit for EMD, and its learned distance uses another classifier")
    if benchmark.name in ("completion3d", "s3dis") and options.classifier_path is None:
        notes.append("accuracy and the learned distance need --classifier")
    if benchmark.name == "kitti" and options.pcn_directory is None:
        notes.append("MMD needs PCN's cars: --pcn")
    return notes


def _create_scorer(options: BenchmarkOptions, classifier: Classifier | None, device: torch.device) -> Scorer:
    name, cars = options.benchmark.name, None
    if options.pcn_directory is not None:
        cars = torch.from_numpy(pcn.read_complete_cars(options.pcn_directory)).to(device)
    with_earth_mover = (
        name == "completion3d" if options.with_earth_mover is None else options.with_earth_mover
    )
    return Scorer(device, with_earth_mover, classifier, cars, with_consistency=name == "kitti")


def evaluate_benchmark(options: BenchmarkOptions, create_completer: Callable[[], Completer]) -> Report:
    """Score a model on a benchmark.

    Args:
        options: The benchmark, split and metrics.
        create_completer: Creates the model, once the data set has been checked. It is closed here.

    Returns:
        Unscaled metrics, and under `published` the papers' values in their units. The figure shows the worst
        samples.
    """
    benchmark, split = options.benchmark, options.split or options.benchmark.splits[0]
    if split == "submission":
        raise CompletionError("the submission split has no ground truth: use --submission")
    for option, directory, required_name in (
        ("--mvp", options.mvp_directory, "completion3d-c"),
        ("--pcn", options.pcn_directory, "kitti"),
    ):
        if directory is not None and benchmark.name != required_name:
            raise CompletionError(f"{option} is only for --benchmark {required_name}, not {benchmark.name}")
    subsets = benchmark.read(options.directory, split)
    classifier = load_classifier(options.classifier_path) if options.classifier_path else None
    with create_completer() as completer:
        predictor = Predictor(completer, options.seed)
        subsets |= _read_mvp_subsets(options, classifier.to(predictor.metrics_device) if classifier else None)
        if unknown_names := [name for name in options.subset_names if name not in subsets]:
            raise CompletionError(f"no set '{unknown_names[0]}': these options provide {', '.join(subsets)}")
        subsets = {name: samples for name, samples in subsets.items() if options.is_selected(name)}
        scorer = _create_scorer(options, classifier, predictor.metrics_device)
        scores = [
            score
            for name, samples in subsets.items()
            for score in scorer.score_predictions(name, predictor.iterate_predictions(samples, name))
        ]
        summary = summarise_scores(scores, benchmark)
        worst_samples = [
            next(sample for sample in subsets[row["set"]] if sample.name == row["name"])
            for row in summary["worst"][:PLOTTED_SAMPLE_COUNT]
        ]
        panel_rows = [
            create_completion_panels(f"{sample.category} {sample.name[:24]}", partial, output, ground_truth)
            for sample, partial, ground_truth, output in predictor.iterate_predictions(worst_samples, "worst")
        ]
    results = {
        "benchmark": benchmark.name,
        "split": split,
        "model": completer.model_name,
        "backend": completer.backend_name,
        "seed": options.seed,
        "average": benchmark.average,
        **summary,
        "published": read_published_results(benchmark, split, subsets),
        "notes": _collect_notes(options, split, subsets),
    }
    return Report(
        "{benchmark}, {split} split: {model} on {backend}, {samples} samples".format(**results),
        results,
        create_benchmark_tables(benchmark, results),
        lambda path: save_panels(path, panel_rows, "benchmark"),
    )


def _resize_for_submission(output: np.ndarray) -> np.ndarray:
    # A small cloud is tiled, so that all of its points have about equal weight in the server's score.
    return np.resize(downsample_farthest(output, SUBMISSION_POINT_COUNT), (SUBMISSION_POINT_COUNT, 3))


def write_submission(options: BenchmarkOptions, create_completer: Callable[[], Completer], path: Path) -> int:
    """Write the zip archive for a benchmark's evaluation server.

    Args:
        options: The benchmark, its directory and the seed.
        create_completer: As for `evaluate_benchmark`.
        path: The archive to write, atomically.

    Returns:
        The number of samples in the archive.
    """
    benchmark = options.benchmark
    if benchmark.write_submission is None:
        raise CompletionError(f"--submission is only for mvp and completion3d, not {benchmark.name}")
    samples = benchmark.read(options.directory, "submission")[DEFAULT_SUBSET]
    with (
        create_completer() as completer,
        write_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as archive,
    ):
        predictions = Predictor(completer, options.seed).iterate_predictions(samples, "submission")
        outputs = (_resize_for_submission(prediction.output) for prediction in predictions)
        benchmark.write_submission(archive, samples, outputs)
    return len(samples)
