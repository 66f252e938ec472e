"""Draws the README's figure: one cluttered depth frame, as observed and as completed meshes."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

from pc_completion import Completer
from pc_completion.atomic import write_atomically
from pc_completion.geometry.vectors import create_basis
from pc_completion_training.evaluation.rendering import Camera, create_orbit_camera, render_layers
from pc_completion_training.evaluation.scenes.files import LabelledScene, read_scenes
from pc_completion_training.metrics.solids import TriangleMesh
from pc_completion_training.simulation.procedural.solids import create_bevelled_profile, revolve_profile

OBJECT_COLOURS = ("#4c8fe0", "#f2903a", "#4fb98a", "#e8647c", "#a583dd", "#e9c046", "#45b8cc")
TABLE_COLOUR = "#e9ebef"
# Twice the size in the saved image, for antialiasing.
PANEL_SHAPE = (1000, 1200)
# In metres. A longer triangle edge spans a depth discontinuity.
MAX_EDGE_LENGTH = 0.012
TABLE_MARGIN = 0.012


def triangulate_pixels(cloud: np.ndarray, mask: np.ndarray) -> TriangleMesh:
    """Connect the neighbouring pixels of `mask` (H, W) in the organised `cloud` (H, W, 3)."""
    indices = np.arange(mask.size).reshape(mask.shape)
    corners = indices[:-1, :-1], indices[1:, :-1], indices[:-1, 1:], indices[1:, 1:]
    faces = np.concatenate([np.stack(corners[start : start + 3], axis=-1).reshape(-1, 3) for start in (0, 1)])
    faces, vertices = faces[mask.ravel()[faces].all(axis=1)], cloud.reshape(-1, 3)
    edge_lengths = np.linalg.norm(vertices[faces] - vertices[np.roll(faces, 1, axis=1)], axis=-1)
    return np.nan_to_num(vertices), faces[(edge_lengths < MAX_EDGE_LENGTH).all(axis=1)]


def create_table_mesh(points: np.ndarray, plane: np.ndarray) -> TriangleMesh:
    """Create a disc just below the (4,) `plane`, under `points` (N, 3)."""
    axes = create_basis(plane[:3])
    footprint = (points @ axes)[:, :2]
    centre = (footprint.min(axis=0) + footprint.max(axis=0)) / 2
    radius = np.linalg.norm(footprint - centre, axis=1).max() + TABLE_MARGIN
    vertices, faces = revolve_profile(create_bevelled_profile(radius, 0.008))
    return (vertices + np.append(centre, -plane[3] - 0.012)) @ axes.T, faces


def render_panel(
    meshes: list[TriangleMesh], table: TriangleMesh, camera: Camera, up: np.ndarray
) -> np.ndarray:
    """Render `meshes` on `table`, with soft shadows from a light along `up`."""
    colours = [OBJECT_COLOURS[index % len(OBJECT_COLOURS)] for index in range(len(meshes))]
    image, depth = render_layers([*zip(meshes, colours, strict=True), (table, TABLE_COLOUR)], camera, 3.0)
    table_top = (table[0] @ up).max()
    shadow = np.zeros(PANEL_SHAPE)
    for vertices, faces in meshes:
        shadow += np.isfinite(
            camera.render_mesh_depth((vertices - np.outer(vertices @ up - table_top, up), faces))
        )
    is_table = np.isfinite(depth) & (depth == camera.render_mesh_depth(table))
    return image * (1 - 0.45 * is_table * ndimage.gaussian_filter(shadow.clip(max=1), 14))[..., None]


def save_figure(path: Path, scene: LabelledScene, completer: Completer, azimuth: float) -> None:
    """Complete `scene`, and draw it from the sensor's side and from `azimuth` degrees around it."""
    assert scene.up is not None and scene.support_plane is not None
    partials = [scene_object.partial for scene_object in scene.objects]
    completions = completer.complete(partials, sensor=(0, 0, 0), up=scene.up, scene=scene.background)
    meshes = [completion.mesh for completion in completions]
    if not all(meshes):
        raise SystemExit(f"error: an object of {scene.name} was skipped; choose another frame")
    surfaces = [triangulate_pixels(scene.cloud, scene.labels == item.label) for item in scene.objects]
    vertices = np.concatenate([mesh.vertices for mesh in meshes])
    table = create_table_mesh(vertices, scene.support_plane)
    front, side = (
        create_orbit_camera(np.concatenate([vertices, table[0]]), scene.up, angle, 27, PANEL_SHAPE)
        for angle in (0, azimuth)
    )
    panels = {
        "One depth frame": (surfaces, front),
        "The same points, from the side": (surfaces, side),
        "Completed meshes": (meshes, side),
    }
    images = np.array(
        [render_panel(shapes, table, camera, scene.support_plane[:3]) for shapes, camera in panels.values()]
    )
    (rows,) = np.nonzero((images < 1).any(axis=(0, 2, 3)))
    images = images[:, max(rows[0] - 30, 0) : rows[-1] + 30]
    figure = Figure(
        figsize=(13.5, 4.4 * images.shape[1] / PANEL_SHAPE[1] + 0.5), dpi=130, layout="constrained"
    )
    for axes, title, image in zip(figure.subplots(1, len(panels)), panels, images, strict=True):
        axes.imshow(image)
        axes.set_title(title, fontsize=16, color="#2b3038")
        axes.set_axis_off()
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, pil_kwargs={"quality": 90})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frame", type=Path, help="a scene's NPZ file with `up` and `support_plane`")
    parser.add_argument("--model", default="default", help="a shipped model's name, or a model file")
    parser.add_argument(
        "--azimuth", type=float, default=120, help="degrees from the sensor to the second view"
    )
    parser.add_argument("--output", "-o", type=Path, default=Path("docs/images/cluttered_scene.jpg"))
    options = parser.parse_args()
    scene = next(read_scenes(options.frame))
    if scene.up is None or scene.support_plane is None:
        parser.error(f"{options.frame} needs the arrays 'up' and 'support_plane'")
    with Completer(options.model) as completer:
        save_figure(options.output, scene, completer, options.azimuth)


if __name__ == "__main__":
    main()
