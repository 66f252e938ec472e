"""Before-and-after images of completed objects."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import ArrayLike
from scipy import ndimage

from pc_completion.atomic import write_atomically
from pc_completion.errors import CompletionError

if TYPE_CHECKING:
    from pc_completion import Completion

MAX_OBJECTS = 8
PANEL_PIXELS = 480
POINT_RADIUS_PIXELS = 5
OBSERVED_COLOUR = "#3f7fd0"
CONFIDENCE_COLOURS = LinearSegmentedColormap.from_list("confidence", ["#ffe9bd", "#ffb347", "#f2661c"])
# The camera's yaw and elevation relative to the sensor, which show the observed and the hidden side.
YAW, ELEVATION = np.radians(80), np.radians(24)


def check_image_format(path: Path) -> None:
    """Check that Matplotlib can write an image with the extension of `path`."""
    if path.suffix.lower()[1:] not in FigureCanvasBase.get_supported_filetypes():
        raise CompletionError(
            f"cannot write {path}: the extension is {path.suffix!r}, expected .png, .jpg, .svg or .pdf"
        )


def plot_completions(
    path: str | Path,
    completions: Sequence["Completion"],
    up: ArrayLike | None = None,
    names: Sequence[str] | None = None,
) -> None:
    """Save an image of the first `MAX_OBJECTS` objects, each as observed and as completed.

    Args:
        path: A PNG, JPEG, SVG or PDF file, which is written atomically.
        completions: The completed objects.
        up: (3,) the up direction in their frame. Defaults to a guess from each bounding box.
        names: One title per completion. Defaults to "object 0", "object 1"...
    """
    path = Path(path)
    check_image_format(path)
    names = names or [f"object {index}" for index in range(len(completions))]
    plotted = [pair for pair in zip(names, completions, strict=True) if len(pair[1].points)][:MAX_OBJECTS]
    if not plotted:
        raise CompletionError(f"cannot draw {path}: no completion has any points")

    is_single = len(plotted) == 1
    size = (8, 4.8) if is_single else (max(2.4 * len(plotted), 6), 5.6)
    figure = Figure(figsize=size, dpi=130, layout="constrained")
    object_figure, legend = figure.subfigures(2, 1, squeeze=False, height_ratios=[11, 1]).flat
    panels = object_figure.subplots(*((1, 2) if is_single else (2, len(plotted)))).reshape(2, -1)
    for (name, completion), before, after in zip(plotted, *panels, strict=True):
        _draw_object(before, after, completion, up)
        (object_figure.suptitle if is_single else before.set_title)(name, fontsize=11, parse_math=False)
    for panel, caption in zip(panels[:, 0], ("Observed", "Completed"), strict=True):
        panel.set_ylabel(caption, fontsize=13, fontweight="bold")
    if len(plotted) < len(completions):
        figure.suptitle(f"{len(plotted)} of {len(completions)} objects")
    draw_legend(*legend.subplots(1, 3, width_ratios=[3, 2, 2]))
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path)


def _draw_object(before: Axes, after: Axes, completion: "Completion", up: ArrayLike | None) -> None:
    view = _project_points(completion, up)
    # A depth bias keeps observed points visible where inferred ones lie on the same surface.
    view[completion.observed, 2] += 1.5 * POINT_RADIUS_PIXELS
    colours = CONFIDENCE_COLOURS(completion.confidence.astype(np.float64))[:, :3]
    colours[completion.observed] = to_rgb(OBSERVED_COLOUR)
    for panel, selection in ((before, completion.observed), (after, slice(None))):
        panel.imshow(render_points(view[selection], colours[selection]))
        panel.set(xticks=[], yticks=[], frame_on=False)
    size = (
        ""
        if completion.box is None
        else " \u00d7 ".join(f"{side:.2f}" for side in completion.box.size) + " m"
    )
    after.set_xlabel(completion.skipped or size, fontsize=9, color="#555555", wrap=True)


def draw_legend(key: Axes, bar: Axes, margin: Axes) -> None:
    """Draw the colour of observed points on `key` and the confidence scale on `bar`, and blank `margin`."""
    key.legend(handles=[Patch(color=OBSERVED_COLOUR, label="observed")], loc="center right", frameon=False)
    scale = bar.figure.colorbar(ScalarMappable(cmap=CONFIDENCE_COLOURS), bar, orientation="horizontal")
    scale.ax.set_frame_on(False)
    scale.set_ticks([0, 0.5, 1], labels=["0", "inferred, by confidence", "1"])
    scale.ax.tick_params(length=0)
    key.set_axis_off()
    margin.set_axis_off()


def _project_points(completion: "Completion", up: ArrayLike | None) -> np.ndarray:
    """Return (n, 3) view coordinates in pixels: right, up and towards the camera."""
    points = completion.points - completion.points.mean(axis=0, dtype=np.float64)
    vertical = _guess_up(completion) if up is None else np.asarray(up, np.float64) / np.linalg.norm(up)
    horizontal_axes = np.linalg.svd(vertical[None])[2][1:]
    horizontal_axes[1] = np.cross(vertical, horizontal_axes[0])
    # The observed points lie on the sensor's side of the centroid.
    observed_offset = horizontal_axes @ points[completion.observed].sum(axis=0)
    yaw = np.arctan2(observed_offset[1], observed_offset[0]) + YAW
    outwards = np.array([np.cos(yaw), np.sin(yaw)]) @ horizontal_axes
    towards = np.cos(ELEVATION) * outwards + np.sin(ELEVATION) * vertical
    right = np.cross(vertical, outwards)
    view = points @ np.stack([right, np.cross(towards, right), towards], axis=1)
    view -= (view.min(axis=0) + view.max(axis=0)) / 2
    return view * (0.45 * PANEL_PIXELS / (np.abs(view[:, :2]).max() or 1))


def _guess_up(completion: "Completion") -> np.ndarray:
    """Return the bounding-box axis that is nearest to the conventional up direction of the likely frame."""
    assert completion.box
    x, y, z = completion.box.centre
    # An object far along z is probably in a camera's frame, whose y points down if it looks along +z.
    default_up = (0, -np.sign(z), 0) if abs(z) > max(np.hypot(x, y), *completion.box.size) else (0, 0, 1)
    box_axes = np.concatenate([completion.box.rotation.T, -completion.box.rotation.T])
    return box_axes[np.argmax(box_axes @ default_up)]


def render_points(view: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Rasterise points as shaded spheres on white, with a z-buffer.

    Args:
        view: (n, 3) pixels from the panel's centre: right, up and towards the camera. The first two must be
            at least `POINT_RADIUS_PIXELS` inside the panel.
        colours: (n, 3) RGB in [0, 1].

    Returns:
        (PANEL_PIXELS, PANEL_PIXELS, 3) RGB in [0, 1].
    """
    offsets = np.arange(-POINT_RADIUS_PIXELS, POINT_RADIUS_PIXELS + 1)
    down, across = np.meshgrid(offsets, offsets, indexing="ij")
    height_squared = POINT_RADIUS_PIXELS**2 - down**2 - across**2
    inside = height_squared > 0
    centres = np.rint(PANEL_PIXELS / 2 + view[:, :2] * (1, -1)).astype(np.intp) @ (1, PANEL_PIXELS)
    pixels = (centres[:, None] + (down * PANEL_PIXELS + across)[inside]).ravel()
    z_values = (view[:, 2:] + np.sqrt(height_squared[inside])).ravel()

    z_buffer = np.full(PANEL_PIXELS**2, -np.inf)
    np.maximum.at(z_buffer, pixels, z_values)
    front = np.flatnonzero(z_values == z_buffer[pixels])
    image = np.ones((PANEL_PIXELS**2, 3))
    image[pixels[front]] = colours[front // np.count_nonzero(inside)]
    return (
        image.reshape(PANEL_PIXELS, PANEL_PIXELS, 3)
        * _compute_shading(z_buffer.reshape(PANEL_PIXELS, -1))[..., None]
    )


def _compute_shading(z_buffer: np.ndarray) -> np.ndarray:
    """Return (H, W) brightness in [0, 1]: diffuse light from the upper left, and ambient occlusion."""
    covered = np.isfinite(z_buffer)
    z_buffer = np.where(covered, z_buffer, 0)
    sigma = 2 * POINT_RADIUS_PIXELS
    smooth = ndimage.gaussian_filter(z_buffer, sigma) / (ndimage.gaussian_filter(covered * 1.0, sigma) + 1e-9)
    down, across = np.gradient(smooth)
    diffuse = (0.35 * across + 0.6 * down + 0.72) / np.sqrt(across**2 + down**2 + 1)
    occlusion = np.clip((smooth - z_buffer) / (5 * POINT_RADIUS_PIXELS), -0.15, 1)
    return np.where(covered, np.clip((0.66 + 0.36 * diffuse) * (1 - 0.4 * occlusion), 0, 1), 1)
