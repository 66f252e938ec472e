"""Figures with a grid of coloured point clouds."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from pc_completion.atomic import write_atomically
from pc_completion.model_file import FrameKind
from pc_completion.plotting import OBSERVED_COLOUR

PREDICTION_COLOUR, GROUND_TRUTH_COLOUR = "#f2661c", "#6b7280"


class Panel(NamedTuple):
    """One scatter plot.

    Attributes:
        title: Plain text.
        points: (N, 3) coordinates.
        colours: One colour, (N, 4) RGBA colours, or (N,) values for the default colour map.
    """

    title: str
    points: np.ndarray
    colours: str | np.ndarray = OBSERVED_COLOUR


def create_completion_panels(
    title: str, partial: np.ndarray, prediction: np.ndarray, ground_truth: np.ndarray | None
) -> list[Panel]:
    """Create the figure row of one completion.

    Args:
        title: The title of the input's panel.
        partial: (N, 3) input points.
        prediction: (M, 3) completed points in the same frame.
        ground_truth: (K, 3) points in the same frame, or None to omit that panel.

    Returns:
        The panels, from left to right.
    """
    panels = [Panel(title, partial), Panel("completed", prediction, PREDICTION_COLOUR)]
    if ground_truth is not None:
        panels.append(Panel("ground truth", ground_truth, GROUND_TRUTH_COLOUR))
    return panels


def save_panels(path: Path, rows: list[list[Panel]], frame: FrameKind) -> None:
    """Write a grid of panels as an image.

    Args:
        path: The image file, whose suffix selects the format.
        rows: The panels. Those of one row share their axis limits.
        frame: The points' frame convention: y is up for "benchmark", else z.
    """
    column_count = max(map(len, rows))
    figure = Figure(figsize=(2.8 * column_count, 2.8 * len(rows)), dpi=110, layout="constrained")
    for row_index, panels in enumerate(rows):
        row_points = np.concatenate([panel.points for panel in panels])
        centre = (row_points.min(axis=0) + row_points.max(axis=0)) / 2
        half_extent = np.ptp(row_points, axis=0).max() / 2 or 1
        xlim, ylim, zlim = np.stack([centre - half_extent, centre + half_extent], axis=1)
        for subplot_index, (title, points, colours) in enumerate(panels, row_index * column_count + 1):
            axes = figure.add_subplot(len(rows), column_count, subplot_index, projection="3d")
            axes.view_init(24, 50, vertical_axis="y" if frame == "benchmark" else "z")
            marker_size = min(24, 8000 / len(points))
            axes.scatter(
                *points.T, c=colours, s=marker_size, linewidths=0, depthshade=isinstance(colours, str)
            )
            axes.set(xlim=xlim, ylim=ylim, zlim=zlim)
            axes.set_box_aspect((1, 1, 1), zoom=1.25)
            axes.set_axis_off()
            axes.set_title(title, fontsize=10, parse_math=False)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path)
