"""Per-object metrics of a scene: surface accuracy, volume, and violations of the scene's constraints."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pc_completion import Completion
from pc_completion.geometry.points import compute_aabb
from pc_completion_training.evaluation import baselines
from pc_completion_training.evaluation.scenes.files import LabelledScene, SceneObject
from pc_completion_training.evaluation.scores import Metrics
from pc_completion_training.metrics import solids
from pc_completion_training.metrics.scan import compute_scan_score
from pc_completion_training.metrics.solids import TriangleMesh

VOLUME_SAMPLE_COUNT = 20_000
# Tolerances in metres.
SUPPORT_TOLERANCE = 0.010
NEIGHBOUR_TOLERANCE = 0.005
ENCLOSURE_TOLERANCE = 0.005
# A mesh with less than this fraction of the true volume counts as hollow.
HOLLOW_VOLUME_RATIO = 0.5


@dataclass(frozen=True)
class Estimate:
    """One method's result for one object, in metres in the camera's frame.

    Attributes:
        points: (N, 3) completed cloud.
        mesh: Its solid, or None if the method produced none.
        collision_mesh: Its conservative solid, or None with `mesh`.
    """

    points: np.ndarray
    mesh: TriangleMesh | None = None
    collision_mesh: TriangleMesh | None = None

    @classmethod
    def from_completion(cls, completion: Completion) -> "Estimate":
        """Take the cloud and both meshes of `completion`."""
        return cls(completion.points, completion.mesh, completion.collision_mesh)

    @classmethod
    def from_convex_hull(cls, points: np.ndarray) -> "Estimate":
        """Complete `points` (N, 3) by their convex hull, which serves as both meshes."""
        hull = baselines.compute_convex_hull(points)
        return cls(baselines.complete_by_mesh(points, hull), hull, hull)


def sample_volume(true_mesh: TriangleMesh, mesh: TriangleMesh | None) -> tuple[np.ndarray, np.ndarray]:
    """Sample the axis-aligned bounding box of both meshes uniformly and repeatably.

    Returns:
        (`VOLUME_SAMPLE_COUNT`, 3) points, and a bool mask of those inside `true_mesh`.
    """
    lower, upper = compute_aabb(np.concatenate([true_mesh[0], *([] if mesh is None else [mesh[0]])]))
    points = np.random.default_rng(0).uniform(lower, upper, (VOLUME_SAMPLE_COUNT, 3))
    return points, solids.compute_inside_mask(points, true_mesh)


def _compute_outside_fraction(ground_truth: np.ndarray, mesh: TriangleMesh | None) -> float:
    if mesh is None:
        return 1.0
    return solids.count_points_beyond(ground_truth, mesh, ENCLOSURE_TOLERANCE, inside=False) / len(
        ground_truth
    )


def _score_volume(true_mesh: TriangleMesh, estimate: Estimate) -> Metrics:
    if estimate.mesh is None or estimate.collision_mesh is None:
        return {"volume_iou": 0.0, "volume_ratio": 0.0, "hollow": 1.0, "collision_volume_ratio": 0.0}
    points, is_in_truth = sample_volume(true_mesh, estimate.mesh)
    is_in_mesh = solids.compute_inside_mask(points, estimate.mesh)
    metrics = {
        "volume_iou": int((is_in_truth & is_in_mesh).sum()) / max(1, int((is_in_truth | is_in_mesh).sum()))
    }
    if true_volume := solids.compute_volume(true_mesh):
        metrics["volume_ratio"] = solids.compute_volume(estimate.mesh) / true_volume
        metrics["hollow"] = metrics["volume_ratio"] < HOLLOW_VOLUME_RATIO
        metrics["collision_volume_ratio"] = solids.compute_volume(estimate.collision_mesh) / true_volume
    return metrics


def _score_constraints(
    mesh: TriangleMesh, neighbour_meshes: list[TriangleMesh], support_plane: np.ndarray | None
) -> Metrics:
    vertices = mesh[0]
    metrics: Metrics = {
        "into_neighbour": any(
            solids.count_points_beyond(vertices, neighbour, NEIGHBOUR_TOLERANCE, inside=True)
            for neighbour in neighbour_meshes
        )
    }
    if support_plane is not None:
        metrics["under_table"] = (vertices @ support_plane[:3] + support_plane[3]).min() < -SUPPORT_TOLERANCE
    return metrics


def score_estimates(
    scene: LabelledScene, objects: Sequence[SceneObject], estimates: Sequence[Estimate]
) -> list[Metrics]:
    """Score one method's results for a scene.

    Args:
        scene: The frame, for its support plane.
        objects: Its visible objects.
        estimates: One for each of `objects`. An estimate with no mesh encloses nothing.

    Returns:
        The metrics of each object. Those that need a true mesh or a support plane are absent without one.
    """
    rows = []
    for scene_object, estimate in zip(objects, estimates, strict=True):
        ground_truth, mesh, collision_mesh = scene_object.ground_truth, estimate.mesh, estimate.collision_mesh
        metrics = compute_scan_score(estimate.points, ground_truth)._asdict()
        surface = estimate.points if mesh is None else baselines.sample_mesh(mesh)
        metrics["mesh_chamfer"] = compute_scan_score(surface, ground_truth).chamfer
        metrics["outside_mesh"] = _compute_outside_fraction(ground_truth, mesh)
        metrics["outside_collision_mesh"] = _compute_outside_fraction(ground_truth, collision_mesh)
        if scene_object.true_mesh is not None:
            metrics |= _score_volume(scene_object.true_mesh, estimate)
        if mesh is not None and collision_mesh is not None:
            neighbour_meshes = [other.mesh for other in estimates if other is not estimate and other.mesh]
            metrics |= _score_constraints(mesh, neighbour_meshes, scene.support_plane)
            metrics["watertight"] = solids.is_watertight(mesh) and solids.is_watertight(collision_mesh)
            metrics["collision_face_count"] = len(collision_mesh[1])
        rows.append({name: float(value) for name, value in metrics.items()})
    return rows
