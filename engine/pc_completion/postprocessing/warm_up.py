"""Compiles the kernels of postprocessing and of the results, so that no live call waits for the compiler."""

import numpy as np

from pc_completion.geometry.directions import sample_sphere_directions
from pc_completion.geometry.planes import EDGE_COUNT, Plane
from pc_completion.geometry.range_image import EMPTY_RANGE_IMAGE
from pc_completion.geometry.transform import SimilarityTransform
from pc_completion.geometry.vectors import ZERO
from pc_completion.networks.base import COMPLETED, PARTIAL
from pc_completion.networks.occupancy import OCCUPANCY
from pc_completion.postprocessing.completion import Completion
from pc_completion.postprocessing.pipeline import postprocess, project_scenes
from pc_completion.structures import Batch, Observation, PreprocessedObject, PreprocessedScene, ScenePoints
from pc_completion_plugins.occupancy.reference import FIELD_WIDTH


def _complete_touching_spheres(sphere: np.ndarray) -> list[Completion]:
    """Postprocess one object in each precision, with no preprocessing and no network."""
    mask, sensor, up = np.ones(len(sphere), bool), np.array([0.0, 0, 5]), np.array([0.0, 0, 1])
    plane = Plane(-up, up, 0.0, np.zeros((EDGE_COUNT, 3)), np.ones(EDGE_COUNT))
    objects = [
        PreprocessedObject(
            Observation(
                sphere + row, mask, ~mask, np.empty((0, 3)), np.dtype(dtype), sensor, up, plane, None
            ),
            SimilarityTransform(np.full(3, float(row)), np.eye(3), 1.0),
            row,
        )
        for row, dtype in enumerate((np.float32, np.float64))
    ]
    clouds = np.array([sphere, sphere], np.float32)
    batch = Batch([PreprocessedScene(objects, ScenePoints(ZERO, clouds[0]), sensor)], {PARTIAL: clouds})
    outputs = {COMPLETED: clouds, OCCUPANCY: np.zeros((2, 8, FIELD_WIDTH), np.float32)}
    project_scenes(batch)
    # Without a range image, each grid projects its object's own returns.
    return postprocess(batch, outputs, [EMPTY_RANGE_IMAGE])[0]


def warm_up_postprocessing() -> None:
    """Compute the boxes, normals, occupancy and meshes of small results, and of a cloud that is not one."""
    sphere = sample_sphere_directions(400)
    plain = Completion(
        sphere * np.array([1.0, 0.1, 0.1]), np.zeros(len(sphere), bool), np.ones(len(sphere), np.float32)
    )
    for result in (*_complete_touching_spheres(sphere), plain):
        for name in ("box", "normals", "mesh", "collision_mesh"):
            getattr(result, name)
        result.transform(np.eye(3), np.zeros(3)).simplify_mesh(100)
        result.compute_occupancy(sphere)
