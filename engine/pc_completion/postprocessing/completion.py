"""The result for one object."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from pc_completion.errors import CompletionError
from pc_completion.geometry.points import compute_principal_axes
from pc_completion.geometry.selection import convert_to_float64, convert_to_kernel_input
from pc_completion.geometry.transform import SimilarityTransform, compose_transforms
from pc_completion.geometry.vectors import UNKNOWN, compute_determinant, convert_to_vector, transpose_matrix
from pc_completion.lazy_property import lazy_property
from pc_completion.postprocessing.bounding_box import Box, fit_oriented_box
from pc_completion.postprocessing.constraints import SceneConstraints
from pc_completion.postprocessing.meshing import MIN_FACE_COUNT, Mesh
from pc_completion.postprocessing.occupancy import OccupancyModel
from pc_completion.postprocessing.outliers import find_surface_support, weigh_points
from pc_completion.postprocessing.solid import Solid, Volume


def _validate_array(values: ArrayLike, name: str, shape: tuple[int | None, ...]) -> np.ndarray:
    """Return `values` as a new array of `shape`, in which None stands for any size."""
    try:
        array = np.array(values, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise CompletionError(f"{name} must be an array of real numbers: {error}") from error
    if array.ndim != len(shape) or any(
        size not in (None, actual) for size, actual in zip(shape, array.shape, strict=True)
    ):
        raise CompletionError(f"{name} has shape {array.shape}, expected {str(shape).replace('None', 'n')}")
    return array


def _validate_rotation(rotation: ArrayLike, name: str) -> np.ndarray:
    matrix = _validate_array(rotation, name, (3, 3))
    if not (np.abs(matrix.T @ matrix - np.eye(3)).max() < 1e-4 and compute_determinant(matrix.tolist()) > 0):
        raise CompletionError(f"{name} is {matrix.tolist()}, expected a rotation matrix")
    return matrix


@dataclass(frozen=True, eq=False)
class Completion:
    """A completed object, in the input's frame, units and precision.

    The bounding box, normals and meshes are computed on first access, which may be on any thread.

    Attributes:
        points: (m, 3) observed points, followed by the inferred ones.
        observed: (m,) bool, False for inferred points.
        confidence: (m,) probability that a point is within 2% of the object's diagonal of its true surface.
        skipped: Why nothing was inferred, or None.
        sensor: (3,) sensor position, or None if unknown.
        up: (3,) unit vector against gravity, or None if unknown.
        solid: The internal representation of the volume. If None, it is estimated from `points`.
        reference_rotation: (3, 3) rotation that `box` passes to `fit_box`, or None. A tracker sets it.
    """

    points: np.ndarray = field(repr=False)
    observed: np.ndarray = field(repr=False)
    confidence: np.ndarray = field(repr=False)
    skipped: str | None = None
    sensor: np.ndarray | None = None
    up: np.ndarray | None = None
    solid: Solid | None = field(default=None, repr=False)
    reference_rotation: np.ndarray | None = field(default=None, repr=False)

    @lazy_property
    def box(self) -> Box | None:
        """The oriented bounding box, upright if `up` is known. None if there are no points."""
        return self.fit_box(self.reference_rotation)

    @lazy_property
    def normals(self) -> np.ndarray:
        """(m, 3) float32 outward unit normals. NaN if the object was skipped."""
        if self._solid is None:
            return np.full(self.points.shape, np.nan, np.float32)
        return self._solid.compute_normals(
            convert_to_kernel_input(self.points), self._get_evidence()[0], self.sensor
        )

    @lazy_property
    def mesh(self) -> Mesh | None:
        """The watertight surface at an occupancy of 0.5. None if the object was skipped."""
        return self._get_mesh(lambda volume: volume.mesh)

    @lazy_property
    def collision_mesh(self) -> Mesh | None:
        """A watertight mesh of at most 500 faces around the object, with a margin. None if it was skipped."""
        return self._get_mesh(lambda volume: volume.collision_mesh)

    def simplify_mesh(self, max_face_count: int) -> Mesh | None:
        """Decimate `mesh`.

        Args:
            max_face_count: Upper bound of the face count, at least 20.

        Returns:
            A watertight mesh, or None if the object was skipped.
        """
        if not max_face_count >= MIN_FACE_COUNT:
            raise CompletionError(f"max_face_count is {max_face_count}, expected at least {MIN_FACE_COUNT}")
        return self._get_mesh(lambda volume: volume.simplify_mesh(int(max_face_count)))

    def compute_occupancy(self, points: ArrayLike) -> np.ndarray:
        """Compute the probability that points are inside the object.

        Args:
            points: (n, 3) coordinates in the result's frame.

        Returns:
            (n,) float32 probabilities. They are 0 for a point that is not finite, and NaN if the object was
            skipped.
        """
        queries = _validate_array(points, "points", (None, 3))
        if self._solid is None:
            return np.full(len(queries), np.nan, np.float32)
        return self._solid.compute_occupancy(queries)

    def fit_box(self, reference_rotation: ArrayLike | None = None) -> Box | None:
        """Fit the oriented bounding box.

        Args:
            reference_rotation: (3, 3) rotation of an earlier box of this object. The result's axes stay as
                near to it as the shape allows, so x need not be the longer side. With None, x is the
                longer horizontal side.

        Returns:
            The box, or None if there are no points.
        """
        if not len(self.points):
            return None
        reference = UNKNOWN, UNKNOWN, UNKNOWN
        if reference_rotation is not None:
            reference = transpose_matrix(
                _validate_rotation(reference_rotation, "reference_rotation").tolist()
            )
        if self.solid and self.solid.points is self.points:
            points, support, transform = (
                self.solid.volume.points,
                self.solid.volume.support,
                self.solid.transform,
            )
        else:
            points, transform = self._normalise_points()
            weights = (
                np.ones(len(points), np.float32) if self.skipped else weigh_points(*self._get_evidence())
            )
            support = find_surface_support(points, weights)
        sensor, up = convert_to_vector(self.sensor), convert_to_vector(self.up)
        return fit_oriented_box(points, support, transform, sensor, up, reference)

    def transform(self, rotation: ArrayLike, translation: ArrayLike) -> "Completion":
        """Apply the rigid transform `p -> rotation @ p + translation`.

        Args:
            rotation: (3, 3) rotation matrix.
            translation: (3,) offset in metres.

        Returns:
            The moved result, in the same precision. It shares the occupancy and the meshes with this one.
        """
        matrix = _validate_rotation(rotation, "rotation")
        offset = _validate_array(translation, "translation", (3,))
        if not np.isfinite(offset).all():
            raise CompletionError(f"translation is {offset.tolist()}, expected finite values")
        motion, solid = SimilarityTransform(offset, matrix, 1.0), self._solid
        source = convert_to_kernel_input(self.points)
        points = motion.to_caller(source, source.dtype)
        if solid:
            transform = compose_transforms(motion, solid.transform)
            solid = Solid(solid.volume, transform, points if solid.points is self.points else None)
        return replace(
            self,
            points=points,
            sensor=None if self.sensor is None else matrix @ self.sensor + offset,
            up=None if self.up is None else matrix @ self.up,
            reference_rotation=None if self.reference_rotation is None else matrix @ self.reference_rotation,
            solid=solid,
        )

    def _get_mesh(self, select_mesh: Callable[[Volume], Mesh]) -> Mesh | None:
        if self._solid is None:
            return None
        return self._solid.transform_mesh(select_mesh(self._solid.volume), self.points.dtype)

    def _get_evidence(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `observed` and `confidence` in the types for which the kernels are compiled."""
        for name, values in (("observed", self.observed), ("confidence", self.confidence)):
            if np.shape(values) != (len(self.points),):
                raise CompletionError(f"{name} has shape {np.shape(values)}, expected ({len(self.points)},)")
        return np.require(self.observed, bool, ["C", "W"]), np.require(
            self.confidence, np.float32, ["C", "W"]
        )

    def _normalise_points(self) -> tuple[np.ndarray, SimilarityTransform]:
        """Return the points in their PCA frame, and that frame."""
        points = convert_to_float64(self.points)
        mean, axes, deviations = compute_principal_axes(points)
        transform = SimilarityTransform(mean, axes, math.hypot(*deviations.tolist()) or 1.0)
        return transform.to_model(points), transform

    @lazy_property
    def _solid(self) -> Solid | None:
        if self.skipped or self.solid or self.box is None:
            return None if self.skipped else self.solid
        transform = SimilarityTransform(
            self.box.centre, self.box.rotation, float(np.linalg.norm(self.box.size)) or 1.0
        )
        points = transform.to_model(convert_to_float64(self.points))
        model = OccupancyModel(points, *self._get_evidence(), None, SceneConstraints(transform))
        return Solid(Volume(model, points, np.ones(len(points), bool)), transform)
