"""The demo's picture: the camera's views above the shapes that the node has fused so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from pc_completion.atomic import write_atomically
from pc_completion.plotting import (
    CONFIDENCE_COLOURS,
    OBSERVED_COLOUR,
    PANEL_PIXELS,
    POINT_RADIUS_PIXELS,
    draw_legend,
    render_points,
)
from pc_completion.records import get_positions
from pc_completion_ros.cli.scene import Camera

# The shapes are drawn from the side that the first view does not show.
_VIEWER = Camera.from_orbit(2.0)
_PANEL_WIDTH_METRES = 0.84
_DEPTH_RANGE_METRES = 0.3, 1.6


@dataclass(frozen=True)
class Snapshot:
    """The state of the demo after one view.

    Attributes:
        title: The caption of the view.
        view: (H, W) records of the input cloud.
        points: (n, 3) points of all tracked objects, in the world frame.
        observed: (n,) whether each point has been observed in any view.
        confidence: (n,) confidence of each point.
        caption: The caption of the shapes.
    """

    title: str
    view: np.ndarray
    points: np.ndarray
    observed: np.ndarray
    confidence: np.ndarray
    caption: str


def plot_snapshots(path: Path, snapshots: Sequence[Snapshot]) -> None:
    """Save a picture with one column per snapshot."""
    figure = Figure(figsize=(3.2 * len(snapshots), 5.8), dpi=130, layout="constrained")
    pictures, legend = figure.subfigures(2, 1, squeeze=False, height_ratios=[11, 1]).flat
    panels = pictures.subplots(2, len(snapshots), squeeze=False)
    for snapshot, view_panel, shape_panel in zip(snapshots, *panels, strict=True):
        view_panel.imshow(_render_view(snapshot.view))
        view_panel.set_title(snapshot.title, fontsize=11)
        shape_panel.imshow(_render_shapes(snapshot))
        shape_panel.set_xlabel(snapshot.caption, fontsize=10)
    for panel in panels.flat:
        panel.set(xticks=[], yticks=[], frame_on=False)
    for panel, label in zip(panels[:, 0], ("Moving camera", "Tracked shapes"), strict=True):
        panel.set_ylabel(label, fontsize=13, fontweight="bold")
    draw_legend(*legend.subplots(1, 3, width_ratios=[3, 2, 2]))
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path)


def _render_view(records: np.ndarray) -> np.ndarray:
    """Return an (H, W, 3) image of the background's depth in grey, and the objects tinted by label."""
    depth = get_positions(records)[..., 2]
    brightness = np.interp(depth, _DEPTH_RANGE_METRES, (0.35, 1.0))
    tints = np.where(records["label"][..., None], colormaps["Set2"](records["label"] - 1)[..., :3] * 1.4, 1)
    return np.nan_to_num(tints * brightness[..., None], nan=1.0).clip(0, 1)


def _render_shapes(snapshot: Snapshot) -> np.ndarray:
    right, down, forward = _VIEWER.from_world(snapshot.points).T
    pixels = np.column_stack([right, -down, -forward]) * PANEL_PIXELS / _PANEL_WIDTH_METRES
    pixels[snapshot.observed, 2] += 1.5 * POINT_RADIUS_PIXELS
    colours = CONFIDENCE_COLOURS(snapshot.confidence.astype(np.float64))[:, :3]
    colours[snapshot.observed] = to_rgb(OBSERVED_COLOUR)
    is_inside = np.abs(pixels[:, :2]).max(axis=1) < PANEL_PIXELS / 2 - POINT_RADIUS_PIXELS - 1
    return render_points(pixels[is_inside], colours[is_inside])[PANEL_PIXELS // 8 : -PANEL_PIXELS // 8]
