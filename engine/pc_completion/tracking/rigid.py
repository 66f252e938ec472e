"""Rigid transforms."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from pc_completion.geometry.transform import transform_from_local


@dataclass(frozen=True, eq=False)
class RigidTransform:
    """The map `p -> rotation @ p + translation`. `a @ b` applies `b` first.

    Attributes:
        rotation: (3, 3) rotation matrix.
        translation: (3,) offset in metres.
    """

    rotation: np.ndarray
    translation: np.ndarray

    def __matmul__(self, other: "RigidTransform") -> "RigidTransform":
        if other is IDENTITY or self is IDENTITY:
            return self if other is IDENTITY else other
        rotation = self.rotation @ other.rotation
        return RigidTransform(rotation, self.rotation @ other.translation + self.translation)

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Transform (n, 3) `points`, keeping their dtype. IDENTITY returns the same array."""
        if self is IDENTITY:
            return points
        return transform_from_local(points, self.translation, self.rotation, points.dtype)

    def invert(self) -> "RigidTransform":
        """Return the inverse transform."""
        if self is IDENTITY:
            return self
        return RigidTransform(self.rotation.T.copy(), -self.translation @ self.rotation)

    def interpolate(self, fraction: float, pivot: np.ndarray) -> "RigidTransform":
        """Return `fraction` of this motion, such that the (3,) point `pivot` moves along a straight line."""
        offset = self.rotation @ pivot + self.translation - pivot
        rotation_vector = Rotation.from_matrix(self.rotation).as_rotvec()
        return create_rigid_transform(fraction * rotation_vector, fraction * offset, pivot)

    def compute_displacement(self, points: np.ndarray) -> float:
        """Return the RMS distance by which the (n, 3) float64 `points` move, in metres."""
        if self is IDENTITY:
            return 0.0
        return float(np.sqrt(np.square(self.apply(points) - points).sum() / len(points)))


IDENTITY = RigidTransform(np.eye(3), np.zeros(3))


def create_rigid_transform(
    rotation_vector: np.ndarray, offset: np.ndarray, pivot: np.ndarray
) -> RigidTransform:
    """Create a rotation about a point, followed by a translation.

    Args:
        rotation_vector: (3,) axis, scaled by the angle in radians.
        offset: (3,) translation in metres.
        pivot: (3,) centre of the rotation.

    Returns:
        The transform.
    """
    # Rodrigues' formula. This runs once per ICP iteration, where SciPy's overhead would show.
    x, y, z = rotation_vector.tolist()
    angle, skew = math.hypot(x, y, z) or 1e-12, np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    rotation = (
        IDENTITY.rotation
        + math.sin(angle) / angle * skew
        + 2 * (math.sin(angle / 2) / angle) ** 2 * skew @ skew
    )
    return RigidTransform(rotation, pivot + offset - rotation @ pivot)
