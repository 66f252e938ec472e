"""Simulated views as training and validation sets. Sample i depends only on the seed and on i."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from numpy.random import Generator
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from pc_completion.errors import CompletionError
from pc_completion.model_file import InputConvention
from pc_completion.preprocessing.direction_estimation import compute_direction_features
from pc_completion.preprocessing.normalisation import normalise_to_pca_frame
from pc_completion.preprocessing.orientation import compute_patches
from pc_completion.preprocessing.outliers import compute_inlier_mask
from pc_completion.preprocessing.pipeline import preprocess
from pc_completion.structures import Scene
from pc_completion_training.processes import map_in_processes
from pc_completion_training.recipe import VALIDATION_SEED
from pc_completion_training.simulation.earlier_views import simulate_earlier_views
from pc_completion_training.simulation.meshes import MeshEntry, read_meshes
from pc_completion_training.simulation.procedural.generators import (
    GENERATORS,
    ShapeGenerator,
    reproportion_vertices,
)
from pc_completion_training.simulation.scenes import simulate_scene
from pc_completion_training.simulation.shapes import Shape, make_shape
from pc_completion_training.simulation.views import (
    DEFAULT_CONDITIONS,
    Conditions,
    Probability,
    View,
    simulate_view,
)

# With fewer families, as when fine-tuning on a few parts, validation uses new views of the training meshes.
MIN_FAMILY_COUNT_FOR_SPLIT = 50
# Each of these draws a shape, and makes several attempts to view it.
MAX_SCENE_DRAW_COUNT, MAX_DRAW_COUNT = 10, 200
# Added to the index of a sample that preprocessing skips, to draw its replacement.
_RETRY_STRIDE = 2**48


@dataclass(frozen=True)
class ViewSettings(Conditions):
    """The `data` section of a recipe that trains on meshes. docs/simulation.md describes each key."""

    validation_share: Annotated[float, Field(ge=0, lt=1)] = 0.08
    validation_views: PositiveInt = 192
    variants: NonNegativeInt = 0
    uses_per_view: PositiveInt = 1
    procedural_shapes: NonNegativeInt = 0
    procedural_share: Probability = 0.0
    unknown_up_share: Probability = 0.25
    unknown_sensor_share: Probability = 0.12
    scene_share: Probability = 0.0
    unknown_scene_share: Probability = 0.0
    fused_share: Probability = 0.0
    emphasis: dict[str, NonNegativeFloat] = field(default_factory=dict)


class SimulatedInput(NamedTuple):
    """A view, and the part of it that a caller would pass to the library."""

    shape: Shape
    view: View
    scene: Scene


@dataclass(frozen=True)
class SimulatedViews:
    """Samples in the model frame: the network's inputs, `ground_truth`, `distances` and `to_grid`.

    `distances` is the shape's signed distance grid, and `to_grid` (4, 3) the affine map of row vectors from
    the model frame to its coordinates, which span -1 to 1. The shares are those of `ViewSettings`.
    """

    shapes: Sequence[Shape]
    weights: np.ndarray
    length: int
    seed: int
    input_points: int
    unknown_up_share: float = 0.0
    unknown_sensor_share: float = 0.0
    conditions: Conditions = DEFAULT_CONDITIONS
    scene_share: float = 0.0
    unknown_scene_share: float = 0.0
    fused_share: float = 0.0

    def __len__(self) -> int:
        return self.length

    @cached_property
    def _cumulative_weights(self) -> np.ndarray:
        sums = self.weights.cumsum()
        return sums / sums[-1]

    def _draw_view(self, rng: Generator, *, has_scene: bool) -> tuple[Shape, View]:
        for draw_index in range(MAX_DRAW_COUNT):
            shape = self.shapes[int(self._cumulative_weights.searchsorted(rng.random(), "right"))]
            # Every shape is known to be visible alone, but not in a scene.
            if has_scene and draw_index < MAX_SCENE_DRAW_COUNT:
                view = simulate_scene(shape, self.shapes, rng, self.conditions)
            else:
                view = simulate_view(shape, rng, self.conditions)
            if view:
                return shape, view
        raise CompletionError(
            f"no object was visible in {MAX_DRAW_COUNT} simulated views: data.pixels_across is "
            f"{self.conditions.pixels_across}, expected larger values"
        )

    def simulate_input(self, index: int) -> SimulatedInput:
        """Simulate sample `index`, in metres, in its camera's optical frame."""
        rng = np.random.default_rng([self.seed, index, 1])
        # One draw decides both, since a caller who lacks the sensor's position usually lacks up too.
        pose_draw, up_draw, scene_draw, unknown_scene_draw, fusion_draw = rng.random(5)
        shape, view = self._draw_view(
            np.random.default_rng([self.seed, index]), has_scene=scene_draw < self.scene_share
        )
        sensor = None if pose_draw < self.unknown_sensor_share else np.zeros(3)
        up = None if pose_draw < self.unknown_up_share and (sensor is not None or up_draw > 0.2) else view.up
        background = None if unknown_scene_draw < self.unknown_scene_share else view.background
        fused_points = simulate_earlier_views(shape, view, rng) if fusion_draw < self.fused_share else None
        return SimulatedInput(shape, view, Scene([view.partial], sensor, up, background, [fused_points]))

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        shape, view, scene = self.simulate_input(index)
        batch = preprocess([scene], self.input_points, InputConvention())
        transform = batch.scenes[0].objects[0].transform
        if transform is None:
            return self[index + _RETRY_STRIDE]
        sample = {name: tensor[0] for name, tensor in batch.inputs.items()}
        sample["ground_truth"] = transform.to_model(view.complete)
        if shape.volume is not None:
            from_camera = np.linalg.inv(view.to_camera[:3]) / shape.volume.half_extent
            to_camera = np.vstack([transform.axes.T * transform.scale, transform.origin - view.to_camera[3]])
            sample["distances"] = shape.volume.distances
            sample["to_grid"] = (to_camera @ from_camera).astype(np.float32)
        return sample


@dataclass(frozen=True)
class DirectionSamples:
    """The direction finder's features as `partial`, and the true view and up as `ground_truth`."""

    views: SimulatedViews

    def __len__(self) -> int:
        return len(self.views)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        _, view, scene = self.views.simulate_input(index)
        sensor, up = (None if vector is None else np.asarray(vector) for vector in (scene.sensor, scene.up))
        inliers = view.partial[compute_inlier_mask(view.partial, sensor, up)]
        _, samples, true_view, true_up = normalise_to_pca_frame(
            inliers, np.zeros(3), view.up, self.views.input_points
        )
        axes, features = compute_direction_features(
            compute_patches(samples), None if sensor is None else true_view, None if up is None else true_up
        )
        return {
            "partial": features,
            "ground_truth": (np.array([true_view, true_up]) @ axes).astype(np.float32),
        }


def split_by_family(
    entries: list[MeshEntry], validation_share: float
) -> tuple[list[MeshEntry], list[MeshEntry]]:
    """Return the training and validation entries. A hash of its name assigns each family to one of them."""
    if len({entry.family for entry in entries}) < MIN_FAMILY_COUNT_FOR_SPLIT:
        return entries, entries
    training: list[MeshEntry] = []
    validation: list[MeshEntry] = []
    for entry in entries:
        is_held_out = zlib.crc32(entry.family.encode()) / 2**32 < validation_share
        (validation if is_held_out else training).append(entry)
    return training, validation or training


def _compute_weights(entries: list[MeshEntry], emphasis: dict[str, float]) -> np.ndarray:
    family_sizes = Counter(entry.family for entry in entries)
    weights = np.array(
        [
            np.prod([emphasis.get(tag, 1.0) for tag in entry.tags]) / family_sizes[entry.family] ** 0.5
            for entry in entries
        ]
    )
    return weights / (weights.sum() or 1)


def _generate_shape(job: tuple[Shape | ShapeGenerator, list[int]]) -> Shape:
    source, rng = job[0], np.random.default_rng(job[1])
    if isinstance(source, Shape):
        vertices = reproportion_vertices(source.vertices, rng) * source.size
        return make_shape(source.name, vertices, source.faces, with_volume=True)
    return make_shape(source.__name__.removeprefix("generate_"), *source(rng), with_volume=True)


def create_simulated_datasets(
    mesh_paths: Path | Sequence[Path], settings: ViewSettings, input_points: int, sample_count: int, seed: int
) -> tuple[SimulatedViews, SimulatedViews]:
    """Read meshes, generate further shapes, and split them.

    Args:
        mesh_paths: Directories or tar archives of meshes. A family may span several.
        settings: The recipe's `data` section.
        input_points: The network's number of input points.
        sample_count: The length of the training set.
        seed: The seed of the training set.

    Returns:
        The training set, and fixed views of the held-out families under the default conditions. If training
        has scenes, half of those views have one.
    """
    paths = [mesh_paths] if isinstance(mesh_paths, Path) else mesh_paths
    entries = [entry for path in paths for entry in read_meshes(path)]
    training, validation = split_by_family(entries, settings.validation_share)
    originals, copy_count = [entry.shape for entry in training], 1 + settings.variants
    generators = [GENERATORS[i % len(GENERATORS)] for i in range(settings.procedural_shapes)]
    sources: list[Shape | ShapeGenerator] = [*originals * settings.variants, *generators]
    jobs = [(source, [seed, index, 2]) for index, source in enumerate(sources)]
    shapes = [*originals, *map_in_processes(_generate_shape, jobs, "Generating shapes")]
    mesh_weights = np.tile(_compute_weights(training, settings.emphasis), copy_count)
    weights = np.append(
        mesh_weights * (1 - settings.procedural_share) / copy_count,
        np.full(len(generators), settings.procedural_share / max(len(generators), 1)),
    )
    if not weights.any():
        raise CompletionError(
            "every training shape has a sampling weight of 0: data.procedural_share is "
            f"{settings.procedural_share}, data.procedural_shapes is {settings.procedural_shapes} and "
            f"data.emphasis is {settings.emphasis}"
        )
    return (
        SimulatedViews(
            shapes,
            weights / weights.sum(),
            sample_count,
            seed,
            input_points,
            settings.unknown_up_share,
            settings.unknown_sensor_share,
            settings,
            settings.scene_share,
            settings.unknown_scene_share,
            settings.fused_share,
        ),
        SimulatedViews(
            [entry.shape for entry in validation],
            _compute_weights(validation, {}),
            settings.validation_views,
            VALIDATION_SEED,
            input_points,
            scene_share=0.5 if settings.scene_share else 0.0,
        ),
    )
