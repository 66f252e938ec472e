"""Figure of the worst cases of a scene evaluation."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pc_completion import Completion
from pc_completion.atomic import write_atomically
from pc_completion.plotting import OBSERVED_COLOUR
from pc_completion_training.evaluation.rendering import create_orbit_camera, create_point_mesh, render_layers
from pc_completion_training.evaluation.scenes.files import LabelledScene, SceneObject
from pc_completion_training.evaluation.scores import Score
from pc_completion_training.metrics.scan import compute_true_diagonal
from pc_completion_training.metrics.solids import TriangleMesh

PANEL_SHAPE = (260, 260)
# In degrees. From this side, both the observed and the hidden surface show.
AZIMUTH, ELEVATION = 100, 25
# As a fraction of the ground truth's diagonal.
POINT_RADIUS = 0.008
INFERRED_COLOUR, COLLISION_COLOUR, TRUTH_COLOUR = "#f2862c", "#58b087", "#b4bac4"
PANEL_TITLES = (
    "depth and mask",
    "observed, from the side",
    "completed",
    "mesh",
    "collision mesh",
    "ground truth",
)


class Case(NamedTuple):
    """One object with the model's result and score."""

    score: Score
    scene: LabelledScene
    scene_object: SceneObject
    completion: Completion


def _draw_depth(axes: Axes, case: Case) -> None:
    """Draw the depth image around the object, with the outline of its mask."""
    mask, depth = case.scene.labels == case.scene_object.label, case.scene.cloud[..., 2]
    rows, columns = np.nonzero(mask)
    half_size = 0.75 * max(int(np.ptp(rows)), int(np.ptp(columns)), 8)
    row, column = (rows.min() + rows.max()) / 2, (columns.min() + columns.max()) / 2
    distance, diagonal = (
        np.median(case.scene_object.partial[:, 2]),
        compute_true_diagonal(case.scene_object.ground_truth),
    )
    axes.imshow(depth, cmap="Spectral", vmin=distance - diagonal, vmax=distance + diagonal)
    axes.contour(mask, [0.5], colors="black", linewidths=0.8)
    axes.set(xlim=(column - half_size, column + half_size), ylim=(row + half_size, row - half_size))


def _draw_shapes(panels: list[Axes], case: Case) -> None:
    """Draw each shape from one viewpoint, with the true silhouette as an outline."""
    _, scene, scene_object, completion = case
    radius = POINT_RADIUS * compute_true_diagonal(scene_object.ground_truth)
    up = np.array([0.0, -1.0, 0.0]) if scene.up is None else scene.up
    framed_points = np.concatenate([scene_object.ground_truth, completion.points])
    camera = create_orbit_camera(framed_points, up, AZIMUTH, ELEVATION, PANEL_SHAPE)
    true_mesh = scene_object.true_mesh or create_point_mesh(scene_object.ground_truth, 2 * radius)
    silhouette = np.isfinite(camera.render_mesh_depth(true_mesh))
    panel_layers: tuple[list[tuple[TriangleMesh, str]], ...] = (
        [(create_point_mesh(scene_object.partial, radius), OBSERVED_COLOUR)],
        [
            (create_point_mesh(completion.points[completion.observed], radius), OBSERVED_COLOUR),
            (create_point_mesh(completion.points[~completion.observed], radius), INFERRED_COLOUR),
        ],
        [(completion.mesh, INFERRED_COLOUR)] if completion.mesh else [],
        [(completion.collision_mesh, COLLISION_COLOUR)] if completion.collision_mesh else [],
        [(true_mesh, TRUTH_COLOUR)],
    )
    for axes, layers in zip(panels, panel_layers, strict=True):
        axes.imshow(render_layers(layers, camera)[0])
        axes.contour(silhouette, [0.5], colors="black", linewidths=0.6)


def save_case_figure(path: Path, cases: list[Case]) -> None:
    """Write an image to `path` with one row for each of `cases`."""
    figure = Figure(figsize=(2 * len(PANEL_TITLES), 2.2 * len(cases) + 0.3), dpi=110, layout="constrained")
    grid = figure.subplots(len(cases), len(PANEL_TITLES), squeeze=False)
    for case, panels in zip(cases, grid, strict=True):
        _draw_depth(panels[0], case)
        _draw_shapes(list(panels[1:]), case)
        metrics = case.score.metrics
        caption = f"{case.score.name}: Chamfer {metrics['chamfer']:.2f}"
        if "volume_iou" in metrics:
            caption += f", volume IoU {metrics['volume_iou']:.2f}"
        panels[0].set_xlabel(caption, loc="left", fontsize=9, parse_math=False)
        for axes in panels:
            axes.set(xticks=[], yticks=[], frame_on=False)
    for axes, title in zip(grid[0], PANEL_TITLES, strict=True):
        axes.set_title(title, fontsize=10)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path)
