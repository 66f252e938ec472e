"""The preprocess stage: scenes in, network inputs out."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pc_completion.errors import CompletionError
from pc_completion.geometry.arrays import concatenate_rows, copy_values, select_rows, subsample_points
from pc_completion.geometry.points import compute_principal_axes
from pc_completion.geometry.selection import convert_to_kernel_input, mark_valid_points
from pc_completion.geometry.transform import SimilarityTransform
from pc_completion.geometry.vectors import compute_length, convert_to_vector, load_vector
from pc_completion.model_file import InputConvention
from pc_completion.networks.base import PARTIAL
from pc_completion.networks.scene_context import SCENE, SCENE_SHAPE
from pc_completion.preprocessing import validation
from pc_completion.preprocessing.normalisation import compute_model_input
from pc_completion.preprocessing.outliers import mark_inliers
from pc_completion.preprocessing.scene_context import encode_scene
from pc_completion.preprocessing.scene_points import merge_scene_points
from pc_completion.preprocessing.support import estimate_scene_up
from pc_completion.preprocessing.surroundings import Surroundings, analyse_surroundings
from pc_completion.preprocessing.validation import MAX_COORDINATE
from pc_completion.structures import (
    Batch,
    Observation,
    PreprocessedObject,
    PreprocessedScene,
    Scene,
    ScenePoints,
)
from pc_completion.thread_pool import SERIAL_EXECUTOR, Executor
from pc_completion_plugins import jit

MIN_POINT_COUNT = 20
MAX_POINT_COUNT = 5_000_000
# The ratio of the second principal standard deviation to the first, below which a cloud is a line.
MIN_ASPECT_RATIO = 2e-3


class _ValidScene(NamedTuple):
    observations: list[Observation]
    points: Future[ScenePoints] | None
    sensor: np.ndarray | None


class _FilteredObject(NamedTuple):
    observation: Observation
    inliers: np.ndarray
    surroundings: Surroundings | None


@jit.compile_serial
def _copy_valid_points(cloud: np.ndarray) -> np.ndarray:
    valid = select_rows(cloud, mark_valid_points(cloud, MAX_COORDINATE))
    points = np.empty(valid.shape)
    copy_values(valid.ravel(), points.ravel())
    return points


def _validate_fused_points(value: ArrayLike | None, index: int) -> np.ndarray:
    if value is None:
        return np.empty((0, 3))
    cloud = validation.validate_cloud(value, f"fused_points of object {index}")
    return _copy_valid_points(convert_to_kernel_input(cloud))


def _validate_scene(scene: Scene, first_index: int, executor: Executor) -> _ValidScene:
    """Check a scene's arrays, and remove invalid points. Errors number its objects from `first_index`."""
    sensor = validation.validate_position(scene.sensor, "sensor")
    up = validation.validate_direction(scene.up, "up")
    fused_clouds = [None] * len(scene.objects) if scene.fused_points is None else scene.fused_points
    if len(fused_clouds) != len(scene.objects):
        raise CompletionError(
            f"fused_points has {len(fused_clouds)} entries for {len(scene.objects)} objects"
        )
    observations = []
    for index, (value, fused) in enumerate(zip(scene.objects, fused_clouds, strict=True), first_index):
        cloud = convert_to_kernel_input(validation.validate_cloud(value, f"object {index}"))
        points = _copy_valid_points(cloud)
        observations.append(
            Observation(
                points=points,
                inlier_mask=np.ones(len(points), bool),
                bleed_mask=np.zeros(len(points), bool),
                fused_points=_validate_fused_points(fused, index),
                dtype=cloud.dtype,
                sensor=sensor,
                up=up,
                support_plane=None,
                skipped=None,
            )
        )
    if scene.background is None:
        return _ValidScene(observations, None, sensor)
    background = validation.validate_cloud(scene.background, "scene")
    clouds = [observation.points for observation in observations]
    return _ValidScene(observations, executor.submit(merge_scene_points, background, clouds), sensor)


@jit.compile_serial
def _measure_spread(points: np.ndarray) -> tuple[float, float, float]:
    """Return the distance of the mean from the origin, and the two largest principal deviations."""
    mean, _, deviations = compute_principal_axes(subsample_points(points, 1024))
    return compute_length(load_vector(mean)), deviations[1], deviations[2]


def _get_skip_reason(points: np.ndarray) -> str | None:
    if len(points) > MAX_POINT_COUNT:
        return f"too large: {len(points):,} points, where the limit is {MAX_POINT_COUNT:,}"
    if len(points) < MIN_POINT_COUNT:
        return f"too few points: {len(points)}, where {MIN_POINT_COUNT} are needed"
    distance, minor_deviation, major_deviation = _measure_spread(points)
    if major_deviation <= 1e-9 + 1e-13 * distance:
        return "degenerate: the points are all the same"
    if minor_deviation < MIN_ASPECT_RATIO * major_deviation:
        return "degenerate: the points lie on a line"
    return None


@jit.compile_serial
def _remove_bleed(
    points: np.ndarray, inlier_mask: np.ndarray, bleed_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    mask = np.empty(len(points), np.bool_)
    for i in range(len(points)):
        mask[i] = inlier_mask[i] and not bleed_mask[i]
    return mask, select_rows(points, mask)


def _filter_object(source: tuple[Observation, Future[ScenePoints] | None]) -> _FilteredObject:
    """Remove an observation's outliers and, given its scene's points, its mask bleed."""
    observation, scene_points = source
    points, inlier_mask, bleed_mask = observation.points, observation.inlier_mask, observation.bleed_mask
    sensor, up = convert_to_vector(observation.sensor), convert_to_vector(observation.up)
    if MIN_POINT_COUNT <= len(points) <= MAX_POINT_COUNT:
        inlier_mask = mark_inliers(points, sensor, up)
    inliers = select_rows(points, inlier_mask)
    skipped, surroundings = _get_skip_reason(inliers), None
    if scene_points is not None and not skipped:
        surroundings = analyse_surroundings(points, inlier_mask, scene_points.result(), sensor, up)
        remaining_mask, remaining = _remove_bleed(points, inlier_mask, surroundings.bleed_mask)
        if not _get_skip_reason(remaining):
            inlier_mask, bleed_mask, inliers = remaining_mask, surroundings.bleed_mask, remaining
    if len(observation.fused_points):
        inliers = concatenate_rows(inliers, observation.fused_points)
        skipped = _get_skip_reason(inliers)
    plane = surroundings and surroundings.support_plane
    observation = observation._replace(
        inlier_mask=inlier_mask, bleed_mask=bleed_mask, support_plane=plane, skipped=skipped
    )
    return _FilteredObject(observation, inliers, surroundings)


def _apply_scene_up(objects: list[_FilteredObject]) -> list[_FilteredObject]:
    """Take up from the support planes of one scene's `objects`, if the caller gave none."""
    if not objects or objects[0].observation.up is not None:
        return objects
    planes = [
        source.surroundings.support_plane
        for source in objects
        if source.surroundings and source.surroundings.indicates_up
    ]
    up = estimate_scene_up([plane.normal for plane in planes if plane])
    return [source._replace(observation=source.observation._replace(up=up)) for source in objects]


def _normalise_object(
    source: _FilteredObject, point_count: int, convention: InputConvention
) -> tuple[SimilarityTransform | None, dict[str, np.ndarray]]:
    observation, inliers, surroundings = source
    if observation.skipped:
        return None, {}
    transform, samples = compute_model_input(
        inliers, observation.sensor, observation.up, point_count, convention
    )
    tokens = np.zeros(SCENE_SHAPE, np.float32)
    if surroundings:
        tokens = encode_scene(samples, transform, surroundings, observation.sensor)
    return transform, {PARTIAL: samples, SCENE: tokens}


def preprocess(
    scenes: Sequence[Scene],
    point_count: int,
    convention: InputConvention,
    executor: Executor = SERIAL_EXECUTOR,
    first_index: int = 0,
) -> Batch:
    """Remove invalid points, outliers and mask bleed, and normalise each object to its model frame.

    Args:
        scenes: The views to complete.
        point_count: The network's number of input points.
        convention: The frame and padding that the weights expect.
        executor: Runs the work on each object and on each scene.
        first_index: The number of the first object, in error messages.

    Returns:
        The objects, and every input that a network may declare: `partial` (object count, point_count, 3)
        and `scene` (object count, *SCENE_SHAPE).

    Raises:
        CompletionError: An array of a scene has the wrong shape, type or size.
    """
    valid_scenes, object_count = [], first_index
    for scene in scenes:
        valid_scenes.append(_validate_scene(scene, object_count, executor))
        object_count += len(scene.objects)
    sources = [(observation, scene.points) for scene in valid_scenes for observation in scene.observations]
    unoriented = iter(executor.map(_filter_object, sources))
    filtered = [
        source for scene in scenes for source in _apply_scene_up(list(islice(unoriented, len(scene.objects))))
    ]
    normalised = list(
        executor.map(partial(_normalise_object, point_count=point_count, convention=convention), filtered)
    )

    rows = count()
    objects = (
        PreprocessedObject(source.observation, transform, next(rows) if tensors else None)
        for source, (transform, tensors) in zip(filtered, normalised, strict=True)
    )
    samples = [tensors for _, tensors in normalised if tensors]
    return Batch(
        [
            PreprocessedScene(
                list(islice(objects, len(scene.observations))),
                scene.points.result() if scene.points else None,
                scene.sensor,
            )
            for scene in valid_scenes
        ],
        {name: np.stack([sample[name] for sample in samples]) for name in chain(*samples[:1])},
    )
