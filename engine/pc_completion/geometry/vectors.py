"""3-vectors and 3 x 3 matrices as float64 tuples, which kernels keep in registers."""

import math
from typing import Any

import numpy as np

from pc_completion_plugins import jit

Vector = tuple[float, float, float]
# The three columns.
Matrix = tuple[Vector, Vector, Vector]

ZERO = (0.0, 0.0, 0.0)
ONES = (1.0, 1.0, 1.0)
# Stands for None, for which a kernel would compile again. Arithmetic on it gives an unknown result.
UNKNOWN = (math.nan, math.nan, math.nan)
IDENTITY_MATRIX = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))


def convert_to_vector(values: np.ndarray | None) -> Vector:
    """Convert a (3,) array or None to a kernel's argument."""
    if values is None:
        return UNKNOWN
    return float(values[0]), float(values[1]), float(values[2])


def convert_to_array(vector: Vector) -> np.ndarray | None:
    """Convert a kernel's result to a (3,) array, or to None if it is unknown."""
    return np.array(vector) if is_known(vector) else None


@jit.compile_inline
def is_known(vector: Vector) -> bool:
    return not math.isnan(vector[0])


@jit.compile_inline
def load_vector(values: np.ndarray) -> Any:
    return np.float64(values[0]), np.float64(values[1]), np.float64(values[2])


@jit.compile_inline
def convert_vector(vector: Vector, real: Any) -> Vector:
    """Return `vector` in the floating-point type `real`."""
    return real(vector[0]), real(vector[1]), real(vector[2])


@jit.compile_inline
def load_row(rows: np.ndarray, index: int) -> Any:
    return np.float64(rows[index, 0]), np.float64(rows[index, 1]), np.float64(rows[index, 2])


@jit.compile_inline
def store_row(rows: np.ndarray, index: int, vector: Vector) -> None:
    rows[index, 0], rows[index, 1], rows[index, 2] = vector


@jit.compile_serial
def load_matrix(values: np.ndarray) -> Matrix:
    return transpose_matrix((load_row(values, 0), load_row(values, 1), load_row(values, 2)))


@jit.compile_serial
def create_vector_array(vector: Vector) -> np.ndarray:
    values = np.empty(3)
    values[0], values[1], values[2] = vector
    return values


@jit.compile_serial
def create_matrix_array(matrix: Matrix) -> np.ndarray:
    values = np.empty((3, 3))
    for column in range(3):
        values[0, column], values[1, column], values[2, column] = matrix[column]
    return values


@jit.compile_inline
def add_scaled(a: Vector, factor: float, b: Vector) -> Vector:
    """Return `a + factor * b`."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@jit.compile_inline
def subtract_vectors(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@jit.compile_inline
def scale_vector(vector: Vector, factor: float) -> Vector:
    return factor * vector[0], factor * vector[1], factor * vector[2]


@jit.compile_inline
def compute_midpoint(a: Vector, b: Vector) -> Vector:
    return (a[0] + b[0]) / 2, (a[1] + b[1]) / 2, (a[2] + b[2]) / 2


@jit.compile_inline
def compute_dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@jit.compile_inline
def compute_cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@jit.compile_inline
def compute_length(vector: Vector) -> float:
    return math.sqrt(compute_dot(vector, vector))


@jit.compile_inline
def scale_to_unit(vector: Vector) -> Vector:
    """Return the non-zero `vector` at unit length."""
    length = compute_length(vector)
    return vector[0] / length, vector[1] / length, vector[2] / length


@jit.compile_inline
def find_smallest_axis(vector: Vector) -> int:
    """Return the index of the first component with the least magnitude."""
    x, y, z = abs(vector[0]), abs(vector[1]), abs(vector[2])
    return 0 if x <= y and x <= z else 1 if y <= z else 2


@jit.compile_inline
def apply_matrix(matrix: Matrix, vector: Vector) -> Vector:
    """Return `matrix @ vector`."""
    return apply_transposed(transpose_matrix(matrix), vector)


@jit.compile_inline
def apply_transposed(matrix: Matrix, vector: Vector) -> Vector:
    """Return `vector @ matrix`."""
    return compute_dot(matrix[0], vector), compute_dot(matrix[1], vector), compute_dot(matrix[2], vector)


@jit.compile_inline
def transpose_matrix(matrix: Matrix) -> Matrix:
    x, y, z = matrix
    return (x[0], y[0], z[0]), (x[1], y[1], z[1]), (x[2], y[2], z[2])


@jit.compile_inline
def scale_matrix(matrix: Matrix, factor: float) -> Matrix:
    return scale_vector(matrix[0], factor), scale_vector(matrix[1], factor), scale_vector(matrix[2], factor)


@jit.compile_serial
def multiply_matrices(a: Matrix, b: Matrix) -> Matrix:
    return apply_matrix(a, b[0]), apply_matrix(a, b[1]), apply_matrix(a, b[2])


def compute_determinant(matrix: Matrix) -> float:
    return compute_dot(compute_cross(matrix[0], matrix[1]), matrix[2])


@jit.compile_inline
def compute_basis(direction: Vector) -> Matrix:
    """Return a rotation whose last column is along `direction`, or along z if that is zero."""
    z = scale_to_unit(direction) if compute_length(direction) > 0 else IDENTITY_MATRIX[2]
    x = scale_to_unit(compute_cross(z, IDENTITY_MATRIX[find_smallest_axis(z)]))
    return x, compute_cross(z, x), z


def normalise_vector(vector: np.ndarray) -> np.ndarray:
    """Return the non-zero array `vector` (3,) at unit length."""
    return vector / math.hypot(*vector.tolist())


def compute_cross_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the cross product of two (3,) arrays. `np.cross` takes 20 times as long on one pair."""
    return np.array(compute_cross(a.tolist(), b.tolist()))


def create_basis(z: np.ndarray) -> np.ndarray:
    """Return a (3, 3) rotation matrix whose last column is the unit vector `z` (3,)."""
    return np.array(transpose_matrix(compute_basis(convert_to_vector(z))))
