"""The bounded store of an object's observed points, and how a view is added to it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pc_completion.geometry.points import compute_squared_norms
from pc_completion.geometry.proximity import compute_proximity_mask
from pc_completion.geometry.subsampling import subsample_rows
from pc_completion.geometry.voxels import voxelise
from pc_completion.postprocessing.completion import Completion
from pc_completion.tracking.rigid import RigidTransform
from pc_completion.tracking.samples import Samples, remove_outliers
from pc_completion.tracking.surface import Surface
from pc_completion.tracking.views import ValidView
from pc_completion.tracking.visibility import Visibility

MAX_STORED_POINT_COUNT = 8192
SHAPE_SAMPLE_COUNT = 1024
MAX_INPUT_SAMPLE_COUNT = 3 * SHAPE_SAMPLE_COUNT
# In diagonals: the resolution of the store, and the voxel in which a new view replaces older points.
STORE_VOXEL_SIZE = 0.01
REPLACEMENT_VOXEL_SIZE = 0.015
# In tolerances: how far in front of a return a point must be to count as in free space.
FREE_SPACE_MARGIN = 2.0


@dataclass(frozen=True, eq=False)
class PointStore:
    """The observed points of one object, from one or more views, in the tracker's frame.

    Attributes:
        points: (k, 3) float64 inliers.
        view_directions: (k, 3) float32 unit vectors to the sensor that observed each, or zeros if unknown.
        input_samples: (m, 3) float64 subsamples of the latest fused inputs, newest first, with outliers.
        keyframes: The visibility of the first and of the latest fused view, where the sensor was known.
        view_count: The number of fused views.
    """

    points: np.ndarray
    view_directions: np.ndarray
    input_samples: np.ndarray
    keyframes: tuple[Visibility, ...] = ()
    view_count: int = 0

    def transform(self, motion: RigidTransform) -> "PointStore":
        """Return the store moved by `motion`."""
        return PointStore(
            motion.apply(self.points),
            self.view_directions @ motion.rotation.T.astype(np.float32),
            motion.apply(self.input_samples),
            tuple(keyframe.transform(motion) for keyframe in self.keyframes),
            self.view_count,
        )

    def select(self, mask: np.ndarray) -> "PointStore":
        """Return the store with only the points where the (k,) `mask` is True."""
        return replace(
            self,
            points=self.points.compress(mask, axis=0),
            view_directions=self.view_directions.compress(mask, axis=0),
        )

    def merge(self, other: "PointStore") -> "PointStore":
        """Return the store with the points of `other` added."""
        return replace(
            self,
            points=np.concatenate([self.points, other.points]),
            view_directions=np.concatenate([self.view_directions, other.view_directions]),
        )


EMPTY_STORE = PointStore(np.empty((0, 3)), np.empty((0, 3), np.float32), np.empty((0, 3)))


@dataclass(frozen=True, eq=False)
class ObjectModel:
    """An object's store with its completion. It is replaced as a whole when a view adds information.

    Attributes:
        store: The observed points. It is not empty.
        completion: The completion of the store.
        last_input: A subsample of the latest fused input, including the points that preprocessing rejected.
        sensor: (3,) position of that view's sensor, or None.
    """

    store: PointStore
    completion: Completion
    last_input: Samples
    sensor: np.ndarray | None

    @cached_property
    def surface(self) -> Surface:
        """The observed surface."""
        return Surface(self.store.points, self.store.view_directions)

    @cached_property
    def recent_inputs(self) -> Samples:
        """The subsamples of the latest fused inputs."""
        return Samples(self.store.input_samples)

    @cached_property
    def shape(self) -> Samples:
        """A subsample of the completed shape."""
        return Samples(subsample_rows(self.completion.points, SHAPE_SAMPLE_COUNT))


def select_fused_points(store: PointStore, points: np.ndarray, view: ValidView) -> PointStore:
    """Select the stored points that a new view neither observes again nor sees through.

    Args:
        store: The store, registered to the view.
        points: (n, 3) points of the object in the view, in the tracker's frame.
        view: The view.

    Returns:
        The part of `store` to complete together with `points`.
    """
    if not len(store.points):
        return store
    stored = Samples(store.points)
    mask = ~compute_proximity_mask(stored.points, points, REPLACEMENT_VOXEL_SIZE)
    if view.visibility:
        margin = FREE_SPACE_MARGIN * view.compute_tolerance(stored)
        mask &= view.visibility.compute_clearances(stored.points) < margin
    return store.select(mask)


def create_model(
    fused: PointStore, points: np.ndarray, completion: Completion, view: ValidView
) -> ObjectModel:
    """Store a completed view.

    Args:
        fused: The earlier points that were completed with the view. It may be empty.
        points: (n, 3) points of the object in the view, in the tracker's frame, n >= 1.
        completion: The result. Its observed points exclude the view's outliers and mask bleed.
        view: The view.

    Returns:
        The model, whose store has at most MAX_STORED_POINT_COUNT points.
    """
    # The observed points are the view's and then the fused ones. The view's include outliers that are near
    # the predicted shape, which would accumulate.
    current = completion.points[: np.count_nonzero(completion.observed) - len(fused.points)].astype(
        np.float64
    )
    observed = Samples(np.concatenate([fused.points, remove_outliers(current, view.sensor, view.up)]))
    voxel_size = STORE_VOXEL_SIZE * observed.diagonal
    while len((voxels := voxelise(observed.local_points, voxel_size)).means) > MAX_STORED_POINT_COUNT:
        voxel_size *= 1.25
    stored_points = voxels.means + observed.centre
    directions = np.zeros(stored_points.shape, np.float32)
    if view.sensor is not None:
        directions[:] = view.sensor - stored_points
        directions /= np.sqrt(compute_squared_norms(directions)).clip(1e-9)[:, None]
    directions[voxels.of_point[: len(fused.points)]] = fused.view_directions
    keyframes = (*fused.keyframes[:1], view.visibility) if view.visibility else fused.keyframes
    last_input = Samples(subsample_rows(points, SHAPE_SAMPLE_COUNT))
    input_samples = np.concatenate([last_input.points, fused.input_samples])[:MAX_INPUT_SAMPLE_COUNT]
    store = PointStore(stored_points, directions, input_samples, keyframes, fused.view_count + 1)
    return ObjectModel(store, completion, last_input, view.sensor)
