"""One object's occupancy on a grid: the network's estimate, fitted to the points and carved by the scene."""

from dataclasses import dataclass

import numpy as np

from pc_completion.geometry import grids
from pc_completion.geometry.arrays import concatenate_rows, create_filled, select_rows, take_rows
from pc_completion.geometry.grids import Shape
from pc_completion.geometry.points import compute_bounds, compute_squared_distances
from pc_completion.geometry.range_image import RangeImage, create_range_image
from pc_completion.geometry.transform import SimilarityTransform, project_points
from pc_completion.geometry.vectors import (
    ZERO,
    Vector,
    convert_to_vector,
    load_matrix,
    load_vector,
    scale_matrix,
    transpose_matrix,
)
from pc_completion.lazy_property import lazy_property
from pc_completion.postprocessing.constraints import SceneConstraints, change_frame
from pc_completion.postprocessing.enclosure import compute_coarse_enclosure_logits, compute_enclosure_logits
from pc_completion.postprocessing.grid_refinement import refine_logits
from pc_completion.postprocessing.outliers import SurfaceSupport, find_surface_support, weigh_points
from pc_completion.postprocessing.surface_samples import SurfaceSamples, sample_surface
from pc_completion_plugins import jit
from pc_completion_plugins.occupancy.cpu import FieldEvaluator, compute_field_logits

# The weight of the enclosure test beside the network's logits. It decides where the network is undecided,
# as between a can and a cup whose top has no returns.
ENCLOSURE_WEIGHT = 0.2
# The logits that a surface observed nearby adds to an object's claim on a node shared with a neighbour.
OBSERVATION_PRIORITY = 40.0
# The claim falls by this per cell from the grid's centre, which decides where both objects are certain.
CENTRE_PRIORITY = 0.15


@jit.compile_serial
def _compute_priorities(logits: np.ndarray, observed_positions: np.ndarray) -> np.ndarray:
    nodes, (x, y, z) = grids.compute_node_indices(observed_positions, logits.shape), logits.shape
    priorities = grids.splat_values(nodes, create_filled(len(nodes), OBSERVATION_PRIORITY), logits.shape, 2)
    coordinates = grids.create_node_coordinates(logits.shape, ZERO, 1.0)
    squared_radii = compute_squared_distances(coordinates, ((x - 1) / 2, (y - 1) / 2, (z - 1) / 2))
    values, node_logits = priorities.ravel(), logits.ravel()
    for i in range(len(values)):
        values[i] += node_logits[i] - np.float32(CENTRE_PRIORITY) * np.sqrt(squared_radii[i])
    return priorities


@dataclass(frozen=True, eq=False)
class OccupancyGrid:
    """Occupancy logits on a grid.

    Attributes:
        constraints: The scene in grid coordinates. Its transform is between those and the input frame.
        transform: Between the model frame and grid coordinates.
        logits: (X, Y, Z) float32 logits: negative in the outermost layer, and positive somewhere.
        samples: The points that the logits are fitted to.
    """

    constraints: SceneConstraints
    transform: SimilarityTransform
    logits: np.ndarray
    samples: SurfaceSamples

    @lazy_property
    def observed_positions(self) -> np.ndarray:
        """(S, 3) float32 grid coordinates of the observed samples."""
        return select_rows(self.samples.positions, self.samples.observed)

    @lazy_property
    def priorities(self) -> np.ndarray:
        """(X, Y, Z) float32 strength of the object's claim on each node."""
        return _compute_priorities(self.logits, self.observed_positions)


@jit.compile_serial
def _project_object_returns(transform: SimilarityTransform, points: np.ndarray, sensor: Vector) -> RangeImage:
    to_input = transpose_matrix(scale_matrix(load_matrix(transform.axes), transform.scale))
    return create_range_image(project_points(points, ZERO, to_input), load_vector(transform.origin), sensor)


@jit.compile_serial
def _list_coarse_nodes(shape: Shape, transform: SimilarityTransform) -> tuple[Shape, np.ndarray, np.ndarray]:
    """Return the shape of every second node of a grid, and their indices and positions, tile by tile."""
    shape = (shape[0] + 1) // 2, (shape[1] + 1) // 2, (shape[2] + 1) // 2
    order = grids.compute_tile_order(shape)
    nodes = grids.create_node_coordinates(shape, load_vector(transform.origin), 2 * transform.scale)
    return shape, order, take_rows(nodes, order)


@jit.compile_serial
def _blend_logits(enclosure_logits: np.ndarray, order: np.ndarray, network_logits: np.ndarray) -> np.ndarray:
    values = enclosure_logits.ravel()
    for i in range(len(order)):
        values[order[i]] = network_logits[i] + ENCLOSURE_WEIGHT * values[order[i]]
    return grids.upsample_field(enclosure_logits)


@dataclass(frozen=True, eq=False)
class OccupancyModel:
    """The evidence on one object's volume, in the model frame and without its neighbours.

    Attributes:
        points: (N, 3) float32 observed and inferred points.
        observed: (N,) bool, False for inferred points.
        confidence: (N,) float32 probabilities.
        parameters: The network's `occupancy` output, or None if it has none.
        constraints: The support plane and the free space.
        ray_count: If `constraints` has no range image, this many leading points are the returns of `sensor`.
        sensor: (3,) position in the input frame, or None if unknown.
        evaluate_field: Evaluates `parameters` on the grid.
    """

    points: np.ndarray
    observed: np.ndarray
    confidence: np.ndarray
    parameters: np.ndarray | None
    constraints: SceneConstraints
    ray_count: int = 0
    sensor: np.ndarray | None = None
    evaluate_field: FieldEvaluator = compute_field_logits

    @lazy_property
    def bounds(self) -> tuple[Vector, Vector]:
        """The corners of the axis-aligned bounding box of `points`."""
        return compute_bounds(self.points)

    @lazy_property
    def support(self) -> SurfaceSupport:
        """Which of `points` are evidence of a surface."""
        return find_surface_support(self.points, weigh_points(self.observed, self.confidence))

    @lazy_property
    def grid(self) -> OccupancyGrid:
        """The fitted and carved occupancy."""
        transform, shape, samples = sample_surface(self.points, self.observed, self.confidence, self.support)
        constraints = change_frame(self.constraints, transform)
        if not constraints.range_image.ranges.size and self.sensor is not None and self.ray_count:
            returns, sensor = self.points[: self.ray_count], convert_to_vector(self.sensor)
            constraints = constraints._replace(
                range_image=_project_object_returns(self.constraints.transform, returns, sensor)
            )
        surface = concatenate_rows(samples.positions, samples.scatter)
        if self.parameters is None:
            logits = compute_enclosure_logits(surface, shape, constraints)
        else:
            coarse_shape, order, nodes = _list_coarse_nodes(shape, transform)
            enclosure_logits = compute_coarse_enclosure_logits(surface, coarse_shape, constraints)
            logits = _blend_logits(enclosure_logits, order, self.evaluate_field(self.parameters, nodes))
        refine_logits(logits, samples, constraints)
        return OccupancyGrid(constraints, transform, logits, samples)
