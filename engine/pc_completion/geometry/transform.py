"""Affine maps of points, and the similarity transform between an input frame and a normalised frame.

An origin may be far from zero: it is subtracted with the precision of float64.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from pc_completion.geometry.vectors import (
    ZERO,
    Matrix,
    Vector,
    add_scaled,
    apply_matrix,
    apply_transposed,
    convert_vector,
    create_matrix_array,
    create_vector_array,
    load_matrix,
    load_vector,
    multiply_matrices,
    scale_matrix,
    scale_vector,
    subtract_vectors,
    transpose_matrix,
)
from pc_completion_plugins import jit


@jit.compile_serial
def apply_affine(
    points: np.ndarray, source_origin: Vector, matrix: Matrix, target_origin: Vector, out: np.ndarray
) -> None:
    """Write `(points - source_origin) @ matrix + target_origin` to `out`. Both arrays are (n, 3)."""
    source, target = points.ravel(), out.ravel()
    # Between float32 arrays the arithmetic is float32, and the origin is the sum of two such values.
    real = type(points.dtype.type(0) + out.dtype.type(0))
    high, shift = convert_vector(source_origin, real), convert_vector(target_origin, real)
    low = convert_vector(subtract_vectors(source_origin, high), real)
    a, b, c = (
        convert_vector(matrix[0], real),
        convert_vector(matrix[1], real),
        convert_vector(matrix[2], real),
    )
    for i in range(len(points)):
        x, y = source[3 * i] - high[0] - low[0], source[3 * i + 1] - high[1] - low[1]
        z = source[3 * i + 2] - high[2] - low[2]
        target[3 * i] = x * a[0] + y * a[1] + z * a[2] + shift[0]
        target[3 * i + 1] = x * b[0] + y * b[1] + z * b[2] + shift[1]
        target[3 * i + 2] = x * c[0] + y * c[1] + z * c[2] + shift[2]


@jit.compile_serial
def project_points(points: np.ndarray, origin: Vector, axes: Matrix) -> np.ndarray:
    """Return the (n, 3) float32 `(points - origin) @ axes`."""
    result = np.empty(points.shape, np.float32)
    apply_affine(points, origin, axes, ZERO, result)
    return result


@jit.compile_serial
def transform_to_local(points: np.ndarray, origin: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """As `project_points`, with a (3,) `origin` and (3, 3) `axes` as arrays."""
    return project_points(points, load_vector(origin), load_matrix(axes))


class SimilarityTransform(NamedTuple):
    """A normalised frame, described in the input frame.

    Attributes:
        origin: (3,) position of the frame's origin, in metres.
        axes: (3, 3) orthonormal columns. The determinant may be -1.
        scale: Metres per unit.
    """

    origin: np.ndarray
    axes: np.ndarray
    scale: float

    def to_model(self, points: np.ndarray) -> np.ndarray:
        """Transform (n, 3) `points` from the input frame to the normalised frame, as float32."""
        return map_to_model(self, points)

    def to_caller(self, points: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
        """Transform (n, 3) `points` from the normalised frame to the input frame, as float32 or float64."""
        result = np.empty(points.shape, dtype)
        map_to_caller(self, points, result)
        return result


@jit.compile_serial
def create_transform(origin: Vector, axes: Matrix, scale: float) -> SimilarityTransform:
    return SimilarityTransform(create_vector_array(origin), create_matrix_array(axes), scale)


@jit.compile_serial
def map_to_model(transform: SimilarityTransform, points: np.ndarray) -> np.ndarray:
    """`SimilarityTransform.to_model`, for kernels."""
    axes = scale_matrix(load_matrix(transform.axes), 1 / transform.scale)
    return project_points(points, load_vector(transform.origin), axes)


@jit.compile_serial
def map_to_caller(transform: SimilarityTransform, points: np.ndarray, out: np.ndarray) -> None:
    """`SimilarityTransform.to_caller`, for kernels. It writes to `out`."""
    matrix = transpose_matrix(scale_matrix(load_matrix(transform.axes), transform.scale))
    apply_affine(points, ZERO, matrix, load_vector(transform.origin), out)


@jit.compile_serial
def map_position_to_model(transform: SimilarityTransform, position: Vector) -> Vector:
    offset = subtract_vectors(position, load_vector(transform.origin))
    return scale_vector(apply_transposed(load_matrix(transform.axes), offset), 1 / transform.scale)


@jit.compile_serial
def map_position_to_caller(transform: SimilarityTransform, position: Vector) -> Vector:
    offset = apply_matrix(load_matrix(transform.axes), position)
    return add_scaled(load_vector(transform.origin), transform.scale, offset)


@jit.compile_serial
def compose_transforms(outer: SimilarityTransform, inner: SimilarityTransform) -> SimilarityTransform:
    """Return the transform of the frame that `inner` describes within the frame that `outer` describes."""
    return create_transform(
        map_position_to_caller(outer, load_vector(inner.origin)),
        multiply_matrices(load_matrix(outer.axes), load_matrix(inner.axes)),
        outer.scale * inner.scale,
    )


@jit.compile_serial
def compute_relative_transform(
    source: SimilarityTransform, target: SimilarityTransform
) -> SimilarityTransform:
    """Return the transform whose `to_model` maps `source`'s normalised frame to `target`'s."""
    return create_transform(
        map_position_to_model(source, load_vector(target.origin)),
        multiply_matrices(transpose_matrix(load_matrix(source.axes)), load_matrix(target.axes)),
        target.scale / source.scale,
    )


def transform_from_local(
    points: np.ndarray, origin: np.ndarray, axes: np.ndarray, dtype: DTypeLike = np.float64
) -> np.ndarray:
    """Return the (n, 3) `points @ axes.T + origin`, as float32 or float64."""
    return SimilarityTransform(origin, np.ascontiguousarray(axes), 1.0).to_caller(points, dtype)
