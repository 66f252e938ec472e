"""The postprocess stage: network outputs in, results out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pc_completion.geometry.arrays import copy_values, is_finite, select_rows
from pc_completion.geometry.range_image import EMPTY_RANGE_IMAGE, RangeImage, create_range_image
from pc_completion.geometry.subsampling import subsample_rows
from pc_completion.geometry.transform import SimilarityTransform, map_to_caller
from pc_completion.geometry.vectors import convert_to_vector
from pc_completion.networks.base import COMPLETED, PARTIAL
from pc_completion.networks.occupancy import OCCUPANCY
from pc_completion.postprocessing.completion import Completion
from pc_completion.postprocessing.constraints import NO_SUPPORT, SceneConstraints, compute_support_half_spaces
from pc_completion.postprocessing.merging import MAX_OBSERVED_POINT_COUNT, ObservedPoints, merge_prediction
from pc_completion.postprocessing.neighbours import find_neighbours, resolve_neighbour_overlaps
from pc_completion.postprocessing.occupancy import OccupancyModel
from pc_completion.postprocessing.solid import Solid, Volume
from pc_completion.structures import Batch, Observation, PreprocessedObject, PreprocessedScene
from pc_completion.thread_pool import SERIAL_EXECUTOR, Executor
from pc_completion_plugins import jit
from pc_completion_plugins.occupancy.cpu import FieldEvaluator, compute_field_logits


@dataclass(frozen=True, eq=False)
class _FilteredObject:
    """One object before the test against its neighbours.

    Attributes:
        observation: The input.
        observed_points: (n, 3) float64 points to return, in the input frame.
        model: The same points and then the inferred ones, in the model frame. None if the object is skipped.
        skipped: Why the object is skipped, or None.
        free_space_margin: FREE_SPACE_MARGIN in the model frame.
    """

    observation: Observation
    observed_points: np.ndarray
    model: OccupancyModel | None
    skipped: str | None = None
    free_space_margin: float = 0.0


def _skip_object(observation: Observation, reason: str | None) -> _FilteredObject:
    points = subsample_rows(
        np.concatenate([observation.points, observation.fused_points]), MAX_OBSERVED_POINT_COUNT
    )
    return _FilteredObject(observation, points, None, reason)


def _filter_object(
    job: tuple[PreprocessedObject, RangeImage],
    inputs: Mapping[str, np.ndarray],
    outputs: Mapping[str, np.ndarray],
    evaluate_field: FieldEvaluator,
) -> _FilteredObject:
    """Remove the inferred points that are redundant, under the support plane or in free space."""
    (source, range_image), row = job, job[0].row
    observation, transform, plane = source.observation, source.transform, source.observation.support_plane
    if transform is None or row is None:
        return _skip_object(observation, observation.skipped)
    tensors = {name: np.require(tensor[row], np.float32, "C") for name, tensor in outputs.items()}
    if not all(is_finite(tensor.ravel()) for tensor in tensors.values()):
        return _skip_object(observation, "the network's output is not finite")
    support = NO_SUPPORT if plane is None else compute_support_half_spaces(plane, transform)
    constraints = SceneConstraints(transform, range_image, support)
    view = ObservedPoints(
        observation.points, observation.inlier_mask, observation.bleed_mask, observation.fused_points
    )
    cloud = merge_prediction(
        view, convert_to_vector(observation.sensor), inputs[PARTIAL][row], tensors[COMPLETED], constraints
    )
    model = OccupancyModel(
        points=cloud.points,
        observed=cloud.observed,
        confidence=cloud.confidence,
        # A view would keep the whole batch alive.
        parameters=tensors[OCCUPANCY].copy() if OCCUPANCY in tensors else None,
        constraints=constraints,
        ray_count=cloud.ray_count,
        sensor=observation.sensor,
        evaluate_field=evaluate_field,
    )
    return _FilteredObject(observation, cloud.observed_points, model, None, cloud.free_space_margin)


@jit.compile_serial
def _assemble_points(
    observed_points: np.ndarray,
    points: np.ndarray,
    is_valid: np.ndarray,
    transform: SimilarityTransform,
    dtype: Any,
) -> np.ndarray:
    """Return `observed_points`, and then the valid `points` after as many rows, in the input frame."""
    count = len(observed_points)
    inferred = select_rows(points[count:], is_valid[count:])
    result = np.empty((count + len(inferred), 3), dtype)
    copy_values(observed_points.ravel(), result.ravel())
    map_to_caller(transform, inferred, result[count:])
    return result


def _build_result(job: tuple[_FilteredObject, list[OccupancyModel]]) -> Completion:
    """Move the inferred points out of the neighbours, and transform them to the input frame."""
    source, neighbours = job
    observation, model, count = source.observation, source.model, len(source.observed_points)
    if model is None:
        points, solid = source.observed_points.astype(observation.dtype), None
        observed, confidence = np.ones(count, bool), np.ones(count, np.float32)
    else:
        transform = model.constraints.transform
        moved, is_valid = resolve_neighbour_overlaps(model, count, neighbours, source.free_space_margin)
        points = _assemble_points(source.observed_points, moved, is_valid, transform, observation.dtype)
        observed = model.observed[: len(points)].copy()
        confidence = model.confidence[is_valid] if len(points) < len(moved) else model.confidence.copy()
        solid = Solid(Volume(model, moved, is_valid, neighbours), transform, points)
    return Completion(points, observed, confidence, source.skipped, observation.sensor, observation.up, solid)


def _project_scene(scene: PreprocessedScene) -> RangeImage:
    points, sensor = scene.points, scene.sensor
    if (
        points is None
        or sensor is None
        or not len(points.offsets)
        or all(source.row is None for source in scene.objects)
    ):
        return EMPTY_RANGE_IMAGE
    return create_range_image(points.offsets, points.origin, convert_to_vector(sensor))


def project_scenes(batch: Batch) -> list[RangeImage]:
    """Return each scene's range image, which is empty without a background or a sensor."""
    return list(map(_project_scene, batch.scenes))


def postprocess(
    batch: Batch,
    outputs: Mapping[str, np.ndarray],
    range_images: Sequence[RangeImage],
    executor: Executor = SERIAL_EXECUTOR,
    evaluate_field: FieldEvaluator = compute_field_logits,
) -> list[list[Completion]]:
    """Apply the scene constraints to the predicted points, and transform them back to the input frame.

    Args:
        batch: The result of `preprocess`.
        outputs: The network's output tensors by name. `completed` is (object count, m, 3 or 4), and the
            optional `occupancy` is (object count, seed count, 99).
        range_images: The result of `project_scenes`.
        executor: Runs the work on each object.
        evaluate_field: Evaluates an object's `occupancy` on its grid, when that is first needed.

    Returns:
        Per scene, one result per object. Boxes, normals and meshes are computed when they are first read.
    """
    jobs = [
        (source, range_image)
        for scene, range_image in zip(batch.scenes, range_images, strict=True)
        for source in scene.objects
    ]
    filtered = iter(
        executor.map(
            partial(_filter_object, inputs=batch.inputs, outputs=outputs, evaluate_field=evaluate_field), jobs
        )
    )
    result_jobs: list[tuple[_FilteredObject, list[OccupancyModel]]] = []
    for scene in batch.scenes:
        sources = [next(filtered) for _ in scene.objects]
        # Without a scene, the objects are independent.
        models = [None if scene.points is None else source.model for source in sources]
        result_jobs += zip(sources, find_neighbours(models), strict=True)
    results = iter(executor.map(_build_result, result_jobs))
    return [[next(results) for _ in scene.objects] for scene in batch.scenes]
