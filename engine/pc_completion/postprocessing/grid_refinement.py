"""Fits an occupancy grid to the completed points, and carves it by the scene. Lengths are in cells."""

import numpy as np

from pc_completion.geometry import grids
from pc_completion.geometry.arrays import (
    compute_tanh,
    copy_values,
    count_true,
    find_indices,
    find_ranked_value,
    invert_mask,
    mark_below,
    put_values,
    take_rows,
    take_values,
)
from pc_completion.geometry.components import label_components
from pc_completion.geometry.half_spaces import compute_signed_distances
from pc_completion.geometry.range_image import compute_clearances
from pc_completion.geometry.vectors import add_scaled, compute_length, load_row, store_row
from pc_completion.postprocessing.constraints import SceneConstraints, lift_points
from pc_completion.postprocessing.surface_samples import SurfaceSamples, compute_fit_weights
from pc_completion_plugins import jit

MAX_LOGIT = 7.0
# Logits per cell across a measured boundary.
BOUNDARY_SLOPE = 3.0
# Along the ray. With less, the carving can puncture a thin wall that is seen obliquely.
FREE_SPACE_MARGIN = 0.7
# Nodes with a lower logit are already empty, and are not tested against the scene.
MIN_TESTED_LOGIT = -3.0
FIT_STEP_COUNT = 2
FIT_BLUR_PASS_COUNT = 2
# The weight of the network's estimate in the fit. A flat, fully confident surface has a weight of 0.4.
PRIOR_WEIGHT = 0.1
# A confident sample is a thin part if less than this fraction of the nodes around it is occupied.
MIN_THIN_PART_CONFIDENCE = 0.6
MAX_THIN_PART_COVERAGE = 0.45
THIN_PART_RADIUS = 0.5
THIN_PART_LOGIT = 0.2
# A component with fewer nodes is removed, unless it has an observed point or a point weight of 1 or more.
MIN_COMPONENT_SIZE = 40


@jit.compile_serial
def _fit_to_samples(logits: np.ndarray, samples: SurfaceSamples) -> None:
    """Subtract a smooth estimate of the logits at the samples, which moves the zero level onto them."""
    nodes, weights = grids.compute_node_indices(samples.positions, logits.shape), compute_fit_weights(samples)
    densities = grids.splat_values(nodes, weights, logits.shape, FIT_BLUR_PASS_COUNT).ravel()
    values, residuals = logits.ravel(), weights.copy()
    for _ in range(FIT_STEP_COUNT):
        sample_logits = grids.interpolate_field(logits, samples.positions, 0.0)
        for i in range(len(weights)):
            residuals[i] = weights[i] * sample_logits[i]
        sums = grids.splat_values(nodes, residuals, logits.shape, FIT_BLUR_PASS_COUNT).ravel()
        for i in range(len(values)):
            values[i] -= sums[i] / (densities[i] + np.float32(PRIOR_WEIGHT))


@jit.compile_serial
def _find_thin_parts(logits: np.ndarray, samples: SurfaceSamples) -> np.ndarray:
    """Return a sphere's centre for each confident sample that has too little volume next to it."""
    occupied = grids.create_field(logits.shape, 0.0)
    copy_values(invert_mask(mark_below(logits.ravel(), 0.0)), occupied.ravel())
    is_thin = mark_below(grids.interpolate_field(occupied, samples.positions, 1.0), MAX_THIN_PART_COVERAGE)
    for i in range(len(is_thin)):
        is_thin[i] &= samples.confidence[i] >= MIN_THIN_PART_CONFIDENCE
    centres = take_rows(samples.positions, find_indices(is_thin))
    # At a thick part the sphere moves inwards, so that it adds no bump. Across a thin one the gradient is 0.
    smoothed = grids.blur_field(compute_tanh(logits.ravel(), 1.0).reshape(logits.shape), 1)
    gradients = grids.compute_gradients(smoothed, centres)
    for i in range(len(centres)):
        step = THIN_PART_RADIUS / max(compute_length(load_row(gradients, i)), 0.4)
        store_row(centres, i, add_scaled(load_row(centres, i), step, load_row(gradients, i)))
    return centres


@jit.compile_serial
def _add_spheres(logits: np.ndarray, centres: np.ndarray) -> None:
    values, distances = (
        logits.ravel(),
        grids.compute_distance_field(centres, logits.shape, THIN_PART_RADIUS + 1).ravel(),
    )
    for node in find_indices(mark_below(distances, THIN_PART_RADIUS + 0.99)):
        values[node] = max(
            values[node], min(BOUNDARY_SLOPE * (THIN_PART_RADIUS - distances[node]), THIN_PART_LOGIT)
        )
    # A sphere can fall between the nodes, which would leave a hole.
    _occupy_nearest_nodes(logits, centres)


@jit.compile_serial
def _occupy_nearest_nodes(logits: np.ndarray, points: np.ndarray) -> None:
    values = logits.ravel()
    for node in grids.compute_node_indices(points, logits.shape):
        values[node] = max(values[node], THIN_PART_LOGIT)


@jit.compile_serial
def _carve_by_scene(logits: np.ndarray, constraints: SceneConstraints) -> None:
    nodes, points = grids.find_nodes_above(logits, MIN_TESTED_LOGIT)
    clearances = compute_clearances(constraints.range_image, constraints.transform, points)
    distances, carved = (
        compute_signed_distances(points, constraints.support),
        take_values(logits.ravel(), nodes),
    )
    for i in range(len(nodes)):
        carved[i] = min(carved[i], BOUNDARY_SLOPE * min(distances[i], FREE_SPACE_MARGIN - clearances[i]))
    # A shape that the constraints exclude entirely is still an obstacle.
    if count_true(mark_below(carved, 0.0)) < len(carved):
        put_values(logits.ravel(), nodes, carved)


@jit.compile_serial
def _fill_cavities(logits: np.ndarray) -> None:
    values = logits.ravel()
    labels = label_components(mark_below(values, 0.0).reshape(logits.shape), False)[0].ravel()
    for i in range(len(values)):
        values[i] = np.float32(BOUNDARY_SLOPE) if labels[i] > 1 else values[i]


@jit.compile_serial
def _remove_fragments(logits: np.ndarray, samples: SurfaceSamples) -> None:
    values = logits.ravel()
    components, count = label_components(invert_mask(mark_below(values, 0.0)).reshape(logits.shape), True)
    if count < 2:
        return
    labels, sizes, weights = components.ravel(), np.zeros(count + 1), np.zeros(count + 1)
    nodes, sample_nodes = (
        find_indices(invert_mask(mark_below(values, 0.0))),
        grids.compute_node_indices(samples.positions, logits.shape),
    )
    for node in nodes:
        sizes[labels[node]] += 1
    for i in range(len(sample_nodes)):
        weights[labels[sample_nodes[i]]] += samples.weights[i] + samples.observed[i]
    min_size = min(MIN_COMPONENT_SIZE, find_ranked_value(sizes, count))
    for node in nodes:
        if sizes[labels[node]] < min_size and weights[labels[node]] < 1:
            values[node] *= -1


@jit.compile_serial
def refine_logits(logits: np.ndarray, samples: SurfaceSamples, constraints: SceneConstraints) -> None:
    """Refine an estimate in place, so that it is negative in the outermost layer and positive somewhere.

    Args:
        logits: (X, Y, Z) float32 occupancy logits.
        samples: The completed cloud on that grid.
        constraints: The scene in grid coordinates.
    """
    grids.clip_field(logits, MAX_LOGIT)
    _fit_to_samples(logits, samples)
    centres = _find_thin_parts(logits, samples)
    _add_spheres(logits, lift_points(constraints.support, centres, 1.2 * THIN_PART_RADIUS, 0.0))
    _carve_by_scene(logits, constraints)
    grids.clip_field(logits, MAX_LOGIT)
    grids.fill_border(logits, -MAX_LOGIT)
    if count_true(mark_below(logits.ravel(), 0.0)) == logits.size:
        _occupy_nearest_nodes(logits, samples.positions)
    _fill_cavities(logits)
    _remove_fragments(logits, samples)
