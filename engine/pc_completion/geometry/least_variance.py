"""The least-variance axis of a 3 x 3 covariance, which is a surface normal, for use inside kernels.

The adjugate is the inverse up to scale, so power iteration on it converges to that axis. It is positive
semi-definite, so the result stays on the side of the initial vector.
"""

import numpy as np

from pc_completion.geometry.vectors import Vector
from pc_completion_plugins import jit

# The entries xx, xy, xz, yy, yz and zz.
SymmetricMatrix = tuple[float, float, float, float, float, float]


@jit.compile_inline
def compute_adjugate(matrix: SymmetricMatrix) -> SymmetricMatrix:
    """Return the adjugate of `matrix`."""
    xx, xy, xz, yy, yz, zz = matrix
    return (
        yy * zz - yz * yz,
        xz * yz - xy * zz,
        xy * yz - xz * yy,
        xx * zz - xz * xz,
        xy * xz - xx * yz,
        xx * yy - xy * xy,
    )


@jit.compile_inline
def run_power_iteration(matrix: SymmetricMatrix, vector: Vector, iteration_count: int) -> Vector:
    """Multiply `vector` by `matrix` repeatedly. Return the result at unit length, or zeros if it vanishes."""
    (xx, xy, xz, yy, yz, zz), (x, y, z) = matrix, vector
    for _ in range(iteration_count):
        x, y, z = xx * x + xy * y + xz * z, xy * x + yy * y + yz * z, xz * x + yz * y + zz * z
    length = np.sqrt(x * x + y * y + z * z)
    return (x / length, y / length, z / length) if length > 0 else (0.0, 0.0, 0.0)
