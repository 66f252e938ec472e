"""Finds the objects of a scene that may overlap, and moves inferred points out of another object."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pc_completion.geometry import grids
from pc_completion.geometry.arrays import find_indices, invert_mask, mark_below, take_rows, take_values
from pc_completion.geometry.half_spaces import compute_signed_distances
from pc_completion.geometry.range_image import compute_clearances
from pc_completion.geometry.transform import (
    SimilarityTransform,
    compute_relative_transform,
    map_position_to_caller,
    map_position_to_model,
    map_to_model,
)
from pc_completion.geometry.vectors import (
    ONES,
    Vector,
    add_scaled,
    compute_dot,
    compute_length,
    compute_midpoint,
    load_matrix,
    load_row,
    scale_vector,
    store_row,
    subtract_vectors,
)
from pc_completion.postprocessing.constraints import SceneConstraints
from pc_completion.postprocessing.grid_refinement import MAX_LOGIT
from pc_completion.postprocessing.occupancy import OccupancyModel
from pc_completion_plugins import jit
from pc_completion_plugins.occupancy.cpu import compute_field_logits

# An object's volume stays within this fraction of its diagonal around the bounding box of its points.
BOUNDS_MARGIN = 0.1
# Bounds the work per object in a pile. The neighbours with the largest overlap are kept.
MAX_NEIGHBOUR_COUNT = 16
# In diagonals: the step by which a point is moved out of a neighbour, and its limit.
DISPLACEMENT_STEP = 0.015
MAX_DISPLACEMENT_STEP_COUNT = 6

# Stands for the unused one of an obstacle's two representations.
_NO_PARAMETERS, _NO_GRID = np.empty((0, 0), np.float32), np.empty((0, 0, 0), np.float32)


class _Obstacle(NamedTuple):
    """A neighbour, as the network's occupancy `parameters` or else as a grid of `logits`."""

    transform: SimilarityTransform
    bounds: tuple[Vector, Vector]
    parameters: np.ndarray
    grid_transform: SimilarityTransform
    logits: np.ndarray


@jit.compile_serial
def _fill_box(transform: SimilarityTransform, bounds: tuple[Vector, Vector], box: np.ndarray) -> None:
    """Write the centre, the half sizes with their margin, and the three axes to the rows of `box` (5, 3)."""
    size, axes = (
        scale_vector(subtract_vectors(bounds[1], bounds[0]), transform.scale),
        load_matrix(transform.axes),
    )
    store_row(box, 0, map_position_to_caller(transform, compute_midpoint(bounds[0], bounds[1])))
    store_row(box, 1, add_scaled(scale_vector(size, 0.5), BOUNDS_MARGIN * compute_length(size), ONES))
    for axis in range(3):
        store_row(box, 2 + axis, axes[axis])


@jit.compile_serial
def _compute_overlaps(boxes: np.ndarray) -> np.ndarray:
    """Return the least overlap of each box with each other one, along its own three axes."""
    overlaps = np.zeros((len(boxes), len(boxes)))
    for row in range(len(boxes)):
        for column in range(len(boxes)):
            box, other, least = boxes[row], boxes[column], np.inf
            for axis in range(3):
                direction = load_row(box, 2 + axis)
                overlap = box[1, axis] - abs(
                    compute_dot(subtract_vectors(load_row(other, 0), load_row(box, 0)), direction)
                )
                for other_axis in range(3):
                    overlap += (
                        abs(compute_dot(direction, load_row(other, 2 + other_axis))) * other[1, other_axis]
                    )
                least = min(least, overlap)
            overlaps[row, column] = least if row != column else 0.0
    return overlaps


def find_neighbours(models: Sequence[OccupancyModel | None]) -> list[list[OccupancyModel]]:
    """Find the pairs of objects whose bounding boxes may intersect, by the separating axes of their faces.

    Args:
        models: The objects of one scene, with None for those that take no part.

    Returns:
        The neighbours of each entry of `models`.
    """
    neighbours: list[list[OccupancyModel]] = [[] for _ in models]
    entries = [(index, model) for index, model in enumerate(models) if model is not None]
    if len(entries) < 2:
        return neighbours
    boxes = np.empty((len(entries), 5, 3))
    for (_, model), box in zip(entries, boxes, strict=True):
        _fill_box(model.constraints.transform, model.bounds, box)
    overlaps = _compute_overlaps(boxes)
    overlaps = np.minimum(overlaps, overlaps.T)
    for (index, _), row_overlaps in zip(entries, overlaps, strict=True):
        columns = np.argsort(-row_overlaps, kind="stable")[:MAX_NEIGHBOUR_COUNT]
        neighbours[index] = [entries[column][1] for column in columns if row_overlaps[column] > 0]
    return neighbours


def _create_obstacle(model: OccupancyModel) -> _Obstacle:
    transform = model.constraints.transform
    if model.parameters is None:
        return _Obstacle(transform, model.bounds, _NO_PARAMETERS, model.grid.transform, model.grid.logits)
    return _Obstacle(transform, model.bounds, model.parameters, transform, _NO_GRID)


@jit.compile_serial
def _find_intruding_points(
    transform: SimilarityTransform, points: np.ndarray, obstacle: _Obstacle
) -> np.ndarray:
    """Return the indices of `points`, in the frame of `transform`, that are probably inside `obstacle`."""
    local, (low, high) = (
        map_to_model(compute_relative_transform(transform, obstacle.transform), points),
        obstacle.bounds,
    )
    values, is_in_bounds = local.ravel(), np.empty(len(points), np.bool_)
    for i in range(len(points)):
        x, y, z = values[3 * i], values[3 * i + 1], values[3 * i + 2]
        is_in_bounds[i] = (
            (low[0] < x) & (x < high[0]) & (low[1] < y) & (y < high[1]) & (low[2] < z) & (z < high[2])
        )
    indices = find_indices(is_in_bounds)
    local = take_rows(local, indices)
    if len(obstacle.parameters):
        logits = compute_field_logits(obstacle.parameters, local)
    else:
        logits = grids.interpolate_field(
            obstacle.logits, map_to_model(obstacle.grid_transform, local), -MAX_LOGIT
        )
    return take_values(indices, find_indices(invert_mask(mark_below(logits, 0.0))))


@jit.compile_serial
def _displace_points(
    transform: SimilarityTransform,
    bounds: tuple[Vector, Vector],
    obstacle: _Obstacle,
    points: np.ndarray,
    has_moved: np.ndarray,
    is_valid: np.ndarray,
) -> None:
    """Step `points` out of `obstacle`, in place, and update their two masks."""
    obstacle_centre = map_position_to_caller(
        obstacle.transform, compute_midpoint(obstacle.bounds[0], obstacle.bounds[1])
    )
    direction = subtract_vectors(
        compute_midpoint(bounds[0], bounds[1]), map_position_to_model(transform, obstacle_centre)
    )
    step = (
        DISPLACEMENT_STEP
        * compute_length(subtract_vectors(bounds[1], bounds[0]))
        / max(compute_length(direction), 1e-9)
    )
    indices = _find_intruding_points(transform, points, obstacle)
    for _ in range(MAX_DISPLACEMENT_STEP_COUNT):
        for index in indices:
            has_moved[index] = True
            store_row(points, index, add_scaled(load_row(points, index), step, direction))
        indices = take_values(
            indices, _find_intruding_points(transform, take_rows(points, indices), obstacle)
        )
    for index in indices:
        is_valid[index] = False


@jit.compile_serial
def _reject_moved_points(
    constraints: SceneConstraints,
    margin: float,
    obstacle: _Obstacle,
    points: np.ndarray,
    has_moved: np.ndarray,
    is_valid: np.ndarray,
) -> None:
    """Clear `is_valid` for the moved `points` that are in free space, under the support or in `obstacle`."""
    indices = find_indices(has_moved)
    moved = take_rows(points, indices)
    clearances = compute_clearances(constraints.range_image, constraints.transform, moved)
    distances = compute_signed_distances(moved, constraints.support)
    for i in range(len(indices)):
        is_valid[indices[i]] &= clearances[i] < margin and distances[i] >= 0
    for position in _find_intruding_points(constraints.transform, moved, obstacle):
        is_valid[indices[position]] = False


def resolve_neighbour_overlaps(
    model: OccupancyModel, first_index: int, neighbours: Sequence[OccupancyModel], free_space_margin: float
) -> tuple[np.ndarray, np.ndarray]:
    """Move an object's points out of its neighbours, towards its own centre.

    The faces of objects that touch are each predicted slightly inside the other. Removing those points would
    leave a stacked object without a base.

    Args:
        model: The object.
        first_index: The first of its N points that may move.
        neighbours: The objects to test against.
        free_space_margin: How far in front of a return a moved point may end, in the model frame.

    Returns:
        The (N, 3) points, and an (N,) bool mask that is False where no admissible position is in reach.
    """
    is_valid = np.ones(len(model.points), bool)
    if not neighbours:
        return model.points, is_valid
    points, obstacles = model.points.copy(), list(map(_create_obstacle, neighbours))
    movable = points[first_index:], np.zeros(len(points) - first_index, bool), is_valid[first_index:]
    for obstacle in obstacles:
        _displace_points(model.constraints.transform, model.bounds, obstacle, *movable)
    for obstacle in obstacles:
        _reject_moved_points(model.constraints, free_space_margin, obstacle, *movable)
    return points, is_valid
