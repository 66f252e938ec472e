"""Outward surface normals: local plane fits, oriented by the occupancy."""

import numpy as np

from pc_completion.geometry import grids
from pc_completion.geometry.arrays import find_indices, take_rows
from pc_completion.geometry.grids import Shape
from pc_completion.geometry.least_variance import compute_adjugate, run_power_iteration
from pc_completion.geometry.transform import (
    SimilarityTransform,
    map_position_to_model,
    map_to_model,
    project_points,
)
from pc_completion.geometry.vectors import (
    ZERO,
    Vector,
    add_scaled,
    compute_dot,
    load_matrix,
    load_row,
    load_vector,
    scale_to_unit,
    scale_vector,
    store_row,
    subtract_vectors,
    transpose_matrix,
)
from pc_completion.geometry.voxels import voxelise
from pc_completion_plugins import jit, simd
from pc_completion_plugins.simd import LANES

POWER_ITERATION_COUNT = 8
# In squared cells. It is added to the variances, so that too few points leave the initial direction.
VARIANCE_FLOOR = 0.02
# In cells. A point is hidden if the position this far towards the sensor is occupied.
PROBE_DISTANCE = 2.0
# A ray that grazes the surface passes through occupied cells even if the point is visible.
GRAZING_COSINE = 0.25

_MOMENT_COUNT = 10


@jit.compile_serial
def _refine_normals(samples: np.ndarray, shape: Shape, nodes: np.ndarray, normals: np.ndarray) -> None:
    """Turn each of `normals` to the direction of least variance of the samples around its node."""
    # One row of ten moments per sample, about the grid's centre. Row 0 stands for a node with no sample.
    (size_x, size_y, size_z), moments = (
        shape,
        np.zeros(_MOMENT_COUNT * (len(samples) + 1) + LANES, np.float32),
    )
    offsets, sample_nodes = (
        np.zeros(size_x * size_y * size_z, np.int32),
        grids.compute_node_indices(samples, shape),
    )
    for index in range(len(samples)):
        x, y, z = subtract_vectors(load_row(samples, index), (size_x / 2, size_y / 2, size_z / 2))
        offsets[sample_nodes[index]] = start = _MOMENT_COUNT * (index + 1)
        values = 1.0, x, y, z, x * x, x * y, x * z, y * y, y * z, z * z
        for column in range(_MOMENT_COUNT):
            moments[start + column] = values[column]
    sums = np.zeros(LANES, np.float32)
    for index in range(len(nodes)):
        total = simd.splat(0.0)
        for i in range(-1, 2):
            for j in range(-1, 2):
                for k in range(-1, 2):
                    total = total + simd.load(
                        moments, offsets[np.uint32(nodes[index] + (i * size_y + j) * size_z + k)]
                    )
        simd.store(sums, 0, total)
        count, (sx, sy, sz), (xx, xy, xz), (yy, yz, zz) = (
            sums[0],
            load_vector(sums[1:]),
            load_vector(sums[4:]),
            load_vector(sums[7:]),
        )
        scale = 1 / max(count, 1)
        sx, sy, sz = sx * scale, sy * scale, sz * scale
        xx, yy = xx * scale - sx * sx + VARIANCE_FLOOR, yy * scale - sy * sy + VARIANCE_FLOOR
        zz = zz * scale - sz * sz + VARIANCE_FLOOR
        xy, xz, yz = xy * scale - sx * sy, xz * scale - sx * sz, yz * scale - sy * sz
        normals[index, 0], normals[index, 1], normals[index, 2] = run_power_iteration(
            compute_adjugate((xx, xy, xz, yy, yz, zz)),
            load_row(normals, index),
            POWER_ITERATION_COUNT,
        )


@jit.compile_serial
def _orient_normals(
    logits: np.ndarray, normals: np.ndarray, points: np.ndarray, observed: np.ndarray, sensor: Vector
) -> None:
    """Turn the normals of observed points towards the sensor, in place.

    Both sides of a thin wall are outside, so only the sensor decides between them. A point that the object's
    own volume hides was observed in an earlier view, and keeps its normal.
    """
    is_averted = np.empty(len(points), np.bool_)
    for i in range(len(points)):
        ray = subtract_vectors(sensor, load_row(points, i))
        is_averted[i] = observed[i] & (compute_dot(load_row(normals, i), ray) < 0)
    indices = find_indices(is_averted)
    probes, cosines = take_rows(points, indices), np.empty(len(indices))
    for i in range(len(indices)):
        direction = scale_to_unit(subtract_vectors(sensor, load_row(probes, i)))
        cosines[i] = compute_dot(load_row(normals, indices[i]), direction)
        store_row(probes, i, add_scaled(load_row(probes, i), PROBE_DISTANCE, direction))
    probe_logits = grids.interpolate_field(logits, probes, 0.0)
    for i in range(len(indices)):
        if not (probe_logits[i] > 0 and cosines[i] < -GRAZING_COSINE):
            store_row(normals, indices[i], scale_vector(load_row(normals, indices[i]), -1.0))


@jit.compile_serial
def estimate_normals(
    logits: np.ndarray,
    samples: np.ndarray,
    transform: SimilarityTransform,
    points: np.ndarray,
    observed: np.ndarray,
    sensor: Vector,
) -> np.ndarray:
    """Estimate outward normals.

    Args:
        logits: (X, Y, Z) the object's occupancy.
        samples: (S, 3) float32 grid coordinates of its surface.
        transform: Between the frame of `points` and grid coordinates.
        points: (N, 3) coordinates on or near the surface.
        observed: (N,) bool, False for inferred points.
        sensor: The position that the normals of observed points must face. It may be unknown.

    Returns:
        (N, 3) float32 unit vectors, in the frame of `points`.
    """
    local, (x, y, z) = map_to_model(transform, points), logits.shape
    voxels = voxelise(local, 1.0)
    normals = grids.compute_gradients(grids.blur_field(logits, 1), voxels.means)
    # Where the gradient vanishes, as inside a thin wall, the direction away from the centre decides.
    for i in range(len(normals)):
        radial = subtract_vectors(load_row(voxels.means, i), (x / 2 - 0.31, y / 2 - 0.43, z / 2 - 0.57))
        store_row(normals, i, subtract_vectors(scale_vector(radial, 1e-3), load_row(normals, i)))
    _refine_normals(samples, logits.shape, grids.compute_node_indices(voxels.means, logits.shape), normals)
    normals = take_rows(normals, voxels.of_point)
    _orient_normals(logits, normals, local, observed, map_position_to_model(transform, sensor))
    return project_points(normals, ZERO, transpose_matrix(load_matrix(transform.axes)))
