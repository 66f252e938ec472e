"""Encode the meshes of completed objects as STL, OBJ or GLB, through trimesh."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pc_completion.colours import transfer_colours, unpack_colours
from pc_completion.errors import CompletionError
from pc_completion.files.cloud import is_lossless_in_float32
from pc_completion.lazy_property import compute_properties

if TYPE_CHECKING:
    import trimesh

    from pc_completion.postprocessing.completion import Completion

MESH_SUFFIXES = (".stl", ".obj", ".glb")
# The minimum side, in metres, of the box that stands for an object with no mesh.
MIN_BOX_SIDE = 0.001


def encode_meshes(
    suffix: str,
    labels: Sequence[int],
    completions: Sequence["Completion"],
    normals: bool,
    colours: Sequence[np.ndarray] | None,
) -> bytes:
    """Encode one mesh per object, named `object_<label>`. The arguments are those of `write_completions`."""
    # trimesh is slow to import, and cloud files do not need it.
    import trimesh

    compute_properties(completions, "mesh")
    meshes = [
        _create_mesh(f"object_{label}", completion, None if colours is None else colours[index])
        for index, (label, completion) in enumerate(zip(labels, completions, strict=True))
        if len(completion.points)
    ]
    if not meshes:
        raise CompletionError(f"a {suffix} file needs at least one mesh, but no object has a valid point")
    # Binary STL and GLB store float32 vertices, which are too coarse for map coordinates.
    is_near_origin = all(is_lossless_in_float32(mesh.vertices) for mesh in meshes)
    if suffix == ".stl":
        if is_near_origin:
            return bytes(trimesh.exchange.stl.export_stl(trimesh.util.concatenate(meshes)))
        return "".join(map(trimesh.exchange.stl.export_stl_ascii, meshes)).encode()
    scene = trimesh.Scene()
    for mesh in meshes:
        pose = np.eye(4)
        if suffix == ".glb" and not is_near_origin:
            pose[:3, 3] = mesh.bounds.mean(axis=0)
            mesh.vertices -= pose[:3, 3]
        scene.add_geometry(
            mesh, node_name=mesh.metadata["name"], geom_name=mesh.metadata["name"], transform=pose
        )
    if suffix == ".glb":
        return bytes(trimesh.exchange.gltf.export_glb(scene, include_normals=normals))
    return str(trimesh.exchange.obj.export_obj(scene, include_normals=normals, header=None)).encode()


def _create_mesh(name: str, completion: "Completion", point_colours: np.ndarray | None) -> "trimesh.Trimesh":
    """Convert an object's mesh. A skipped object gets its bounding box, so that it remains an obstacle."""
    import trimesh

    if completion.mesh is not None:
        mesh = trimesh.Trimesh(completion.mesh.vertices, completion.mesh.faces, process=False)
    else:
        assert completion.box is not None
        box = trimesh.creation.box(np.maximum(completion.box.size, MIN_BOX_SIDE))
        vertices = box.vertices @ completion.box.rotation.T + completion.box.centre
        mesh = trimesh.Trimesh(vertices, box.faces, process=False)
    if point_colours is not None:
        colours = transfer_colours(completion.points, point_colours, np.asarray(mesh.vertices))
        mesh.visual = trimesh.visual.ColorVisuals(mesh, vertex_colors=unpack_colours(colours))
    mesh.metadata["name"] = name
    return mesh
