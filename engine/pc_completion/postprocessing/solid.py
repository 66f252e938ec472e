"""An object's volume among its neighbours, and the meshes of that volume."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pc_completion.geometry import grids
from pc_completion.geometry.arrays import count_true, find_indices, mark_below, take_rows
from pc_completion.geometry.decimation import decimate_mesh
from pc_completion.geometry.transform import (
    SimilarityTransform,
    compose_transforms,
    compute_relative_transform,
    map_to_model,
)
from pc_completion.geometry.vectors import compute_determinant, convert_to_vector
from pc_completion.lazy_property import lazy_property
from pc_completion.postprocessing.constraints import lift_points
from pc_completion.postprocessing.grid_refinement import MAX_LOGIT, MIN_TESTED_LOGIT
from pc_completion.postprocessing.meshing import (
    MAX_COLLISION_FACE_COUNT,
    Mesh,
    create_enclosing_mesh,
    extract_surface,
)
from pc_completion.postprocessing.normals import estimate_normals
from pc_completion.postprocessing.occupancy import OccupancyGrid, OccupancyModel
from pc_completion.postprocessing.outliers import SurfaceSupport
from pc_completion_plugins import jit

# Vertices under the support plane move to about this height above it, in cells, and retain this fraction of
# their depth, so that they stay distinct.
LIFT_HEIGHT = 0.02
LIFT_SLOPE = 0.004
MIN_VOLUME_FRACTION = 0.05


class _Claim(NamedTuple):
    """An object's `logits` and `priorities`, on the grid that `transform` places in the input frame."""

    transform: SimilarityTransform
    logits: np.ndarray
    priorities: np.ndarray


def _create_claim(grid: OccupancyGrid) -> _Claim:
    return _Claim(grid.constraints.transform, grid.logits, grid.priorities)


@jit.compile_serial
def _resolve_contested_nodes(claim: _Claim, other: _Claim, logits: np.ndarray) -> None:
    """Lower `logits`, on the grid of `claim`, where `other` is occupied too and has the higher priority."""
    nodes, coordinates = grids.find_nodes_above(claim.logits, MIN_TESTED_LOGIT)
    points = map_to_model(compute_relative_transform(claim.transform, other.transform), coordinates)
    other_logits = grids.interpolate_field(other.logits, points, -MAX_LOGIT)
    values, priorities, is_contested = (
        logits.ravel(),
        claim.priorities.ravel(),
        np.empty(len(nodes), np.bool_),
    )
    for i in range(len(nodes)):
        is_contested[i] = -other_logits[i] < values[np.uint32(nodes[i])]
    indices = find_indices(is_contested)
    other_priorities = grids.interpolate_field(other.priorities, take_rows(points, indices), 0.0)
    for i in range(len(indices)):
        node, limit = nodes[indices[i]], -other_logits[indices[i]]
        values[node] = min(values[node], max(limit, (priorities[node] - other_priorities[i]) / 2))


@jit.compile_serial
def _count_above(logits: np.ndarray, level: float) -> int:
    return logits.size - count_true(mark_below(logits.ravel(), level))


@dataclass(frozen=True, eq=False)
class Volume:
    """An object's occupancy after it has been divided from its neighbours', and its cached meshes.

    Attributes:
        model: The object's evidence.
        points: (N, 3) the model's points, after they have moved out of the neighbours.
        is_valid: (N,) False for those that could not.
        neighbours: The evidence of the objects that may overlap it.
    """

    model: OccupancyModel
    points: np.ndarray
    is_valid: np.ndarray
    neighbours: Sequence[OccupancyModel] = ()
    _simplified_meshes: dict[int, Mesh] = field(default_factory=dict, init=False, repr=False)

    @lazy_property
    def logits(self) -> np.ndarray:
        """(X, Y, Z) logits on the model's grid. Of two objects, at most one is positive at any position."""
        grid = self.model.grid
        if not self.neighbours:
            return grid.logits
        logits = grid.logits.copy()
        pending = list(self.neighbours)
        while pending:
            # Waiting for a grid that another thread is computing comes last. The result is the same.
            neighbour = min(pending, key=OccupancyModel.grid.is_locked)
            pending.remove(neighbour)
            _resolve_contested_nodes(_create_claim(grid), _create_claim(neighbour.grid), logits)
        # An object that its neighbours cover entirely, such as a duplicate detection, keeps its volume.
        has_volume = _count_above(logits, 0.1) > MIN_VOLUME_FRACTION * _count_above(grid.logits, 0.0)
        return logits if has_volume else grid.logits

    @property
    def support(self) -> SurfaceSupport:
        """Which of `points` are valid evidence of a surface."""
        support = self.model.support
        is_supported = support.is_supported & self.is_valid
        return support._replace(is_supported=is_supported) if is_supported.any() else support

    @lazy_property
    def mesh(self) -> Mesh:
        """The surface at a probability of 0.5, in grid coordinates."""
        return extract_surface(self.logits, self.model.grid.samples)

    @lazy_property
    def collision_mesh(self) -> Mesh:
        """The enclosing mesh in grid coordinates. It ignores the neighbours."""
        return self._lift_mesh(create_enclosing_mesh(self.model.grid, MAX_COLLISION_FACE_COUNT))

    def simplify_mesh(self, max_face_count: int) -> Mesh:
        """Return `mesh` with at most `max_face_count` faces, in grid coordinates."""
        if max_face_count not in self._simplified_meshes:
            mesh = Mesh(*decimate_mesh(*self.mesh, max_face_count))
            if len(mesh.faces) > max_face_count:
                mesh = create_enclosing_mesh(self.model.grid, max_face_count)
            self._simplified_meshes[max_face_count] = self._lift_mesh(mesh)
        return self._simplified_meshes[max_face_count]

    def _lift_mesh(self, mesh: Mesh) -> Mesh:
        support = self.model.grid.constraints.support
        return Mesh(lift_points(support, mesh.vertices, LIFT_HEIGHT, LIFT_SLOPE), mesh.faces)


@dataclass(frozen=True, eq=False)
class Solid:
    """A volume with a pose. Moving it shares everything that the volume has cached.

    Attributes:
        volume: The shape.
        transform: Between the result's frame and the volume's model frame.
        points: The result's array of the volume's valid points. A result with other points has another box.
    """

    volume: Volume
    transform: SimilarityTransform
    points: np.ndarray | None = None

    @lazy_property
    def _grid_transform(self) -> SimilarityTransform:
        return compose_transforms(self.transform, self.volume.model.grid.transform)

    def compute_occupancy(self, points: np.ndarray) -> np.ndarray:
        """Return (N,) float32 probabilities for float64 `points` (N, 3) in the result's frame."""
        logits = grids.interpolate_field(self.volume.logits, self._grid_transform.to_model(points), -np.inf)
        return (1 + np.tanh(logits / 2)) / 2

    def compute_normals(
        self, points: np.ndarray, observed: np.ndarray, sensor: np.ndarray | None
    ) -> np.ndarray:
        """Estimate outward normals in the result's frame.

        Args:
            points: (N, 3) coordinates on or near the surface.
            observed: (N,) bool, False for inferred points.
            sensor: (3,) position that the normals of observed points must face, or None.

        Returns:
            (N, 3) float32 unit vectors.
        """
        grid, position = self.volume.model.grid, convert_to_vector(sensor)
        return estimate_normals(
            grid.logits, grid.samples.positions, self._grid_transform, points, observed, position
        )

    def transform_mesh(self, mesh: Mesh, dtype: np.dtype) -> Mesh:
        """Return one of the volume's meshes in the result's frame, with vertices of `dtype`."""
        is_mirrored = compute_determinant(self.transform.axes.tolist()) < 0
        vertices = self._grid_transform.to_caller(mesh.vertices).astype(dtype, copy=False)
        return Mesh(vertices, (mesh.faces[:, ::-1] if is_mirrored else mesh.faces).copy())
