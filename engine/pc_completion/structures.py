"""The data types that pass between the stages: Scene -> preprocess -> Batch -> infer -> postprocess."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from pc_completion.geometry.planes import Plane
    from pc_completion.geometry.transform import SimilarityTransform


@dataclass(frozen=True, eq=False)
class Scene:
    """One view. All coordinates are in metres, in one right-handed frame.

    Attributes:
        objects: One (n, 3) array per object.
        sensor: (3,) position of the sensor, or None to estimate it per object.
        up: (3,) direction against gravity, or None to estimate it.
        background: (n, 3) other measurements of this view. The objects' points in it are ignored.
            None means that there is no scene, and the objects are completed independently.
        fused_points: Per object, None or (k, 3) inliers from earlier views. They are completed with the
            object, but are not rays of `sensor`.
    """

    objects: Sequence[ArrayLike]
    sensor: ArrayLike | None = None
    up: ArrayLike | None = None
    background: ArrayLike | None = None
    fused_points: Sequence[ArrayLike | None] | None = None


class ScenePoints(NamedTuple):
    """Every valid measurement of a view, as (n, 3) float32 `offsets` from an `origin` near its objects."""

    origin: tuple[float, float, float]
    offsets: np.ndarray


class Observation(NamedTuple):
    """One object's valid points, in the input frame.

    Attributes:
        points: (n, 3) float64 points of this view.
        inlier_mask: (n,) False for outliers and mask bleed.
        bleed_mask: (n,) True for mask bleed: points that continue the support plane or a neighbour.
        fused_points: (k, 3) float64 points from earlier views.
        dtype: The coordinate type of the result.
        sensor: (3,) position, or None if unknown.
        up: (3,) unit vector, from the caller or from the scene's support planes. None if unknown.
        support_plane: The plane that the object is observed above, or None.
        skipped: Why the object cannot be completed, or None.
    """

    points: np.ndarray
    inlier_mask: np.ndarray
    bleed_mask: np.ndarray
    fused_points: np.ndarray
    dtype: np.dtype
    sensor: np.ndarray | None
    up: np.ndarray | None
    support_plane: "Plane | None"
    skipped: str | None


@dataclass(frozen=True, eq=False)
class PreprocessedObject:
    """An observation with its model frame.

    Attributes:
        observation: The object's points.
        transform: Between the input frame and the model frame. None if the object is skipped.
        row: Its index in the network's input and output tensors. None if the object is skipped.
    """

    observation: Observation
    transform: "SimilarityTransform | None"
    row: int | None


@dataclass(frozen=True, eq=False)
class PreprocessedScene:
    """One view.

    Attributes:
        objects: Its objects, in input order.
        points: The objects' points, then the background. None if there is no scene, and the objects are
            independent.
        sensor: (3,) position, or None if unknown.
    """

    objects: list[PreprocessedObject]
    points: ScenePoints | None
    sensor: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Batch:
    """The result of preprocessing.

    Attributes:
        scenes: One entry per input scene.
        inputs: The network's float32 input tensors by name, with one row per object that is not skipped.
            Empty if there is no such object.
    """

    scenes: list[PreprocessedScene]
    inputs: dict[str, np.ndarray]
