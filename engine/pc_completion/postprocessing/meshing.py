"""Meshes with a bounded face count, from an occupancy grid."""

from typing import NamedTuple

import numpy as np

from pc_completion.geometry import grids
from pc_completion.geometry.arrays import concatenate_rows
from pc_completion.geometry.decimation import decimate_mesh
from pc_completion.geometry.grids import Shape
from pc_completion.geometry.marching_cubes import extract_isosurface
from pc_completion.geometry.points import compute_bounds
from pc_completion.geometry.transform import (
    create_transform,
    map_position_to_model,
    map_to_caller,
    map_to_model,
)
from pc_completion.geometry.vectors import (
    IDENTITY_MATRIX,
    ONES,
    add_scaled,
    load_row,
    load_vector,
    scale_vector,
    store_row,
)
from pc_completion.postprocessing.grid_refinement import MAX_LOGIT
from pc_completion.postprocessing.occupancy import OccupancyGrid
from pc_completion.postprocessing.surface_samples import SurfaceSamples, compute_fit_weights
from pc_completion_plugins import jit

# A vertex moves this fraction of the way to the samples, so that the two sides of a wall stay apart.
REFINEMENT_GAIN = 0.6
REFINEMENT_DAMPING = 0.05
# It stays between the probabilities 0.44 and 0.73. Moving inwards cannot violate a constraint.
MIN_VERTEX_LOGIT = -0.25
MAX_VERTEX_LOGIT = 1.0
BACKTRACKING_STEP_COUNT = 3
MIN_FACE_COUNT = 20
MAX_COLLISION_FACE_COUNT = 500
# The collision mesh contains all space with a higher logit: a probability of about 0.18.
COLLISION_LOGIT = -1.5
# Lengths below are in cells of the occupancy grid.
COLLISION_MARGIN = 0.9
MIN_COLLISION_CELL_SIZE = 1.5
# Decimation starts from about this multiple of the face count.
INITIAL_FACE_RATIO = 1.5
# Factor on the cell size when the shape has too many components or handles for the face count.
COARSENING_FACTOR = 1.4


class Mesh(NamedTuple):
    """A watertight triangle mesh.

    Attributes:
        vertices: (V, 3) coordinates.
        faces: (F, 3) int32 vertex indices, anticlockwise as seen from outside.
    """

    vertices: np.ndarray
    faces: np.ndarray


@jit.compile_serial
def _compute_sample_offsets(samples: SurfaceSamples, shape: Shape, vertices: np.ndarray) -> np.ndarray:
    """Return the damped offset from each of `vertices` to the weighted mean of the samples around it."""
    nodes, weights = grids.compute_node_indices(samples.positions, shape), compute_fit_weights(samples)
    totals = grids.interpolate_field(grids.splat_values(nodes, weights, shape, 0), vertices, 0.0)
    offsets, moments = vertices.copy(), weights.copy()
    for axis in range(3):
        for i in range(len(weights)):
            moments[i] = weights[i] * samples.positions[i, axis]
        sums = grids.interpolate_field(grids.splat_values(nodes, moments, shape, 0), vertices, 0.0)
        for i in range(len(vertices)):
            gain = REFINEMENT_GAIN / (totals[i] + REFINEMENT_DAMPING)
            offsets[i, axis] = gain * (sums[i] - totals[i] * vertices[i, axis])
    return offsets


@jit.compile_serial
def extract_surface(logits: np.ndarray, samples: SurfaceSamples) -> Mesh:
    """Extract the surface at a probability of 0.5, and refine it towards the samples below the cell size.

    A thin wall must contain nodes, so it is displaced by up to half a cell, and its logits are all near 0.
    The vertices move only within that undecided band, which leaves a well-defined boundary where it is.

    Args:
        logits: (X, Y, Z) occupancy logits.
        samples: The cloud on the same grid.

    Returns:
        The mesh in grid coordinates.
    """
    vertices, faces = extract_isosurface(logits)
    offsets = _compute_sample_offsets(samples, logits.shape, vertices)
    moved = vertices.copy()
    for step in range(BACKTRACKING_STEP_COUNT + 1):
        for i in range(len(vertices)):
            store_row(moved, i, add_scaled(load_row(vertices, i), 1.0, load_row(offsets, i)))
        if step < BACKTRACKING_STEP_COUNT:
            values = grids.interpolate_field(logits, moved, -MAX_LOGIT)
            for i in range(len(vertices)):
                excess = max(values[i] / MIN_VERTEX_LOGIT, values[i] / MAX_VERTEX_LOGIT, 1.0)
                store_row(offsets, i, scale_vector(load_row(offsets, i), 1 / excess))
    return Mesh(moved, faces)


@jit.compile_serial
def _extract_likely_surface(logits: np.ndarray, observed: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the surface at COLLISION_LOGIT: its vertices with the `observed` points, and its face count."""
    shifted = logits.copy()
    values = shifted.ravel()
    for i in range(len(values)):
        values[i] -= np.float32(COLLISION_LOGIT)
    vertices, faces = extract_isosurface(shifted)
    return concatenate_rows(vertices, observed), len(faces)


@jit.compile_serial
def _extract_envelope(logits: np.ndarray, surface: np.ndarray, cell_size: float, margin: float) -> Mesh:
    """Return a mesh around the likely volume and the `surface` points, from a grid of `cell_size`."""
    (low, high), padding = compute_bounds(surface), margin + 2 * cell_size
    frame = create_transform(add_scaled(low, -padding, ONES), IDENTITY_MATRIX, cell_size)
    x, y, z = map_position_to_model(frame, add_scaled(high, padding, ONES))
    shape = int(np.ceil(x)) + 1, int(np.ceil(y)) + 1, int(np.ceil(z)) + 1
    points, offset = map_to_model(frame, surface), margin / cell_size
    field = grids.compute_distance_field(points, shape, offset + 1)
    nodes = grids.create_node_coordinates(shape, load_vector(frame.origin), cell_size)
    values, node_logits = field.ravel(), grids.interpolate_field(logits, nodes, -MAX_LOGIT)
    for i in range(len(values)):
        values[i] = offset + (values[i] if node_logits[i] > COLLISION_LOGIT else -values[i])
    # Without this, a part thinner than a cell could fall between the nodes.
    field = grids.raise_field(field, points, 0.7 * offset)
    grids.fill_border(field, -1.0)
    vertices, faces = extract_isosurface(field)
    moved = vertices.copy()
    map_to_caller(frame, vertices, moved)
    return Mesh(moved, faces)


def create_enclosing_mesh(grid: OccupancyGrid, max_face_count: int) -> Mesh:
    """Create a mesh around the likely volume of an object and its observed points, with a margin.

    Args:
        grid: The object's occupancy.
        max_face_count: Upper bound of the face count, at least MIN_FACE_COUNT.

    Returns:
        The mesh in grid coordinates.
    """
    (surface, face_count), margin = (
        _extract_likely_surface(grid.logits, grid.observed_positions),
        COLLISION_MARGIN,
    )
    cell_size = max(MIN_COLLISION_CELL_SIZE, (face_count / (INITIAL_FACE_RATIO * max_face_count)) ** 0.5)
    while True:
        vertices, faces = _extract_envelope(grid.logits, surface, cell_size, margin)
        mesh = Mesh(*decimate_mesh(vertices, faces, max_face_count, enclose=True))
        if len(mesh.faces) <= max_face_count:
            return mesh
        cell_size, margin = COARSENING_FACTOR * cell_size, COARSENING_FACTOR * margin
