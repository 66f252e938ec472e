"""Per-sample metrics of the public benchmarks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pc_completion_training.classifier import Classifier
from pc_completion_training.datasets.kitti import parse_sample_name
from pc_completion_training.evaluation.benchmarks.predictor import Prediction
from pc_completion_training.evaluation.scores import Metrics, Score
from pc_completion_training.metrics import papers


@dataclass(frozen=True)
class Scorer:
    """Computes every metric that a sample and these options allow.

    Attributes:
        device: Where distances are computed.
        with_earth_mover: Adds the Earth Mover's Distance.
        classifier: Adds the learned distance and the classification accuracy.
        reference_cars: (R, M, 3) complete PCN cars. Adds the minimal matching distance.
        with_consistency: Adds the consistency between consecutive KITTI frames.
    """

    device: torch.device
    with_earth_mover: bool = False
    classifier: Classifier | None = None
    reference_cars: Tensor | None = None
    with_consistency: bool = False

    def _to_batch(self, points: np.ndarray) -> Tensor:
        return torch.from_numpy(points)[None].to(self.device)

    def _score_with_truth(self, output: np.ndarray, ground_truth: np.ndarray) -> Metrics:
        values = papers.compute_chamfer_metrics(self._to_batch(output), self._to_batch(ground_truth))
        metrics = {name: float(value) for name, value in values.items()}
        if self.with_earth_mover:
            metrics["emd"] = papers.compute_earth_mover_distance(output, ground_truth)
        return metrics

    def _score_without_truth(self, current: Prediction, previous: Prediction | None) -> Metrics:
        output = self._to_batch(current.output)
        metrics = {"fidelity": float(papers.compute_fidelity(self._to_batch(current.partial), output))}
        if self.reference_cars is not None:
            metrics["mmd"] = papers.compute_minimal_matching_distance(output, self.reference_cars)
        if self.with_consistency and previous is not None:
            car_id, frame_index = parse_sample_name(current.sample.name)
            if parse_sample_name(previous.sample.name) == (car_id, frame_index - 1):
                change = papers.compute_chamfer_metrics(output, self._to_batch(previous.output))
                metrics["consistency"] = float(change["chamfer_l2"])
        return metrics

    def score_predictions(self, subset_name: str, predictions: Iterable[Prediction]) -> Iterator[Score]:
        """Yield a score for each of `predictions`, tagged with its class, shape and set `subset_name`."""
        previous = None
        for current in predictions:
            if current.ground_truth is None:
                metrics = self._score_without_truth(current, previous)
            else:
                metrics = self._score_with_truth(current.output, current.ground_truth)
            if self.classifier is not None:
                metrics |= _score_classification(self.classifier, current)
            sample, previous = current.sample, current
            yield Score(
                sample.name, metrics, {"class": sample.category, "set": subset_name, "shape": sample.shape}
            )


def _score_classification(classifier: Classifier, prediction: Prediction) -> Metrics:
    metrics, category = {}, prediction.sample.category
    features, predicted_category = classifier.classify_cloud(prediction.output)
    if prediction.ground_truth is not None:
        true_features, _ = classifier.classify_cloud(prediction.ground_truth)
        metrics["learned_distance"] = float(np.linalg.norm(features - true_features))
    if category in classifier.config.classes:
        metrics["accuracy_before"] = float(classifier.classify_cloud(prediction.partial)[1] == category)
        metrics["accuracy_after"] = float(predicted_category == category)
    return metrics
