"""The seven subsets of ShapeFormer's Completion3D-C. The paper states only the sparse subset's strength."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from pc_completion_training.datasets.mvp import NOVEL_CLASSES, SHARED_CLASSES
from pc_completion_training.datasets.samples import CloudPair, Sample, Subsets, select_one_per_shape

NOISE_DEVIATION = 0.01
SPARSE_POINT_COUNT = 256
# In radians.
PERTURBATION_DEVIATION, MAX_PERTURBATION = 0.06, 0.18
MAX_TRANSLATION = 0.1
# The class size of Completion3D's validation split.
MVP_SAMPLES_PER_CLASS = 100

Clouds = tuple[np.ndarray, np.ndarray]
# Maps (partial cloud, ground truth, generator) to the corrupted pair.
Corruption = Callable[[np.ndarray, np.ndarray, np.random.Generator], Clouds]


def _add_noise(points: np.ndarray, ground_truth: np.ndarray, rng: np.random.Generator) -> Clouds:
    return points + rng.normal(0, NOISE_DEVIATION, points.shape), ground_truth


def _drop_points(points: np.ndarray, ground_truth: np.ndarray, rng: np.random.Generator) -> Clouds:
    return rng.permutation(points)[:SPARSE_POINT_COUNT], ground_truth


def _rotate_clouds(points: np.ndarray, ground_truth: np.ndarray, angles: np.ndarray) -> Clouds:
    rotation = Rotation.from_euler("xyz", angles).as_matrix()
    return points @ rotation.T, ground_truth @ rotation.T


def _rotate_about_z(points: np.ndarray, ground_truth: np.ndarray, rng: np.random.Generator) -> Clouds:
    return _rotate_clouds(points, ground_truth, np.array([0, 0, rng.uniform(0, 2 * np.pi)]))


def _perturb_rotation(points: np.ndarray, ground_truth: np.ndarray, rng: np.random.Generator) -> Clouds:
    angles = rng.normal(0, PERTURBATION_DEVIATION, 3).clip(-MAX_PERTURBATION, MAX_PERTURBATION)
    return _rotate_clouds(points, ground_truth, angles)


def _translate_clouds(points: np.ndarray, ground_truth: np.ndarray, rng: np.random.Generator) -> Clouds:
    translation = rng.uniform(-MAX_TRANSLATION, MAX_TRANSLATION, 3)
    return points + translation, ground_truth + translation


CORRUPTIONS: dict[str, Corruption] = {
    "noise": _add_noise,
    "sparse": _drop_points,
    "rotate": _rotate_about_z,
    "perturb": _perturb_rotation,
    "translate": _translate_clouds,
}


def _load_corrupted(sample: Sample, corruption: Corruption, rng: np.random.Generator) -> CloudPair:
    points, ground_truth = corruption(*sample.load_with_truth(rng), rng)
    return points.astype(np.float32), ground_truth.astype(np.float32)


def create_corrupted_subsets(samples: list[Sample]) -> Subsets:
    """Return `samples` as the subset "original", and one subset for each of `CORRUPTIONS`."""
    subsets = {
        name: [replace(sample, load=partial(_load_corrupted, sample, corruption)) for sample in samples]
        for name, corruption in CORRUPTIONS.items()
    }
    return {"original": samples, **subsets}


def _select_per_class(samples: list[Sample], classes: tuple[str, ...]) -> list[Sample]:
    """Select the first `MVP_SAMPLES_PER_CLASS` samples of each of `classes`."""
    return [
        replace(sample, name=f"MVP {sample.name}")
        for category in classes
        for sample in [sample for sample in samples if sample.category == category][:MVP_SAMPLES_PER_CLASS]
    ]


def _shuffle_samples(samples: list[Sample], seed: int) -> list[Sample]:
    return [samples[index] for index in np.random.default_rng(seed).permutation(len(samples))]


def select_novel_category_samples(mvp_samples: list[Sample], seed: int) -> list[Sample]:
    """Select random `mvp_samples` of the classes that Completion3D lacks, determined by `seed`."""
    return _select_per_class(_shuffle_samples(mvp_samples, seed), NOVEL_CLASSES)


def select_out_of_domain_samples(
    mvp_samples: list[Sample],
    training_samples: list[Sample],
    compute_features: Callable[[list[Sample]], np.ndarray],
    seed: int,
) -> list[Sample]:
    """Select the MVP shapes of the shared classes that are least like the training shapes.

    Args:
        mvp_samples: MVP's test samples.
        training_samples: Completion3D's training samples.
        compute_features: Maps S samples to (S, C) feature vectors.
        seed: Determines the view of each shape.

    Returns:
        One view of each selected shape: per class, those farthest from any training shape in feature space.
    """
    shapes = select_one_per_shape(
        [sample for sample in _shuffle_samples(mvp_samples, seed) if sample.category in SHARED_CLASSES]
    )
    if not shapes:
        return []
    distances = cdist(compute_features(shapes), compute_features(training_samples)).min(axis=1)
    return _select_per_class(
        [shapes[index] for index in np.argsort(-distances, kind="stable")], SHARED_CLASSES
    )
