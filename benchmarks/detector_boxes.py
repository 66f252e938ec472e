"""Compare the objects extracted from 2D boxes with those of the true masks, on a directory of scenes."""

import argparse
from pathlib import Path

import numpy as np
from scipy import ndimage
from trimesh import Trimesh

from pc_completion import Completer
from pc_completion.images.camera import CameraModel
from pc_completion.images.regions import Region, label_regions
from pc_completion.images.view import deproject_view

MAX_VOLUME_RATIO = 1.3


def compute_volumes(
    completer: Completer, points: np.ndarray, labels: np.ndarray, ids: list[int]
) -> list[float]:
    """Return the mesh volume of each label in `ids`, or 0, for (n, 3) points and (n,) labels."""
    objects = [points[labels == label] for label in ids]
    meshes = [
        result.mesh for result in completer.complete(objects, sensor=(0, 0, 0), scene=points[labels == 0])
    ]
    return [
        0.0 if mesh is None else Trimesh(mesh.vertices, mesh.faces, process=False).volume for mesh in meshes
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help=".npz files with depth, intrinsics and labels")
    ious, ratios = [], []
    directory = parser.parse_args().directory
    with Completer() as completer:
        for path in sorted(directory.glob("*.npz")):
            frame = np.load(path)
            matrix, is_valid = frame["intrinsics"], frame["depth"] > 0
            camera = CameraModel((matrix[0, 0], matrix[1, 1]), (matrix[0, 2], matrix[1, 2]))
            points, boxes = deproject_view(frame["depth"], camera).points, {}
            for label, window in enumerate(ndimage.find_objects(frame["labels"].astype(int)), 1):
                if window is not None:
                    (top, bottom), (left, right) = ((axis.start, axis.stop - 1) for axis in window)
                    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)
                    boxes[label] = Region(corners, is_box=True)
            labels, true_labels = label_regions(boxes, points)[is_valid], frame["labels"][is_valid]
            for label in boxes:
                is_found, is_true = labels == label, true_labels == label
                ious.append((is_found & is_true).sum() / (is_found | is_true).sum())
            volumes = [
                compute_volumes(completer, points[is_valid], item, list(boxes))
                for item in (labels, true_labels)
            ]
            ratios += np.divide(*volumes).tolist()
    print(f"{len(ious)} objects. Point IoU: mean {np.mean(ious):.2f}, median {np.median(ious):.2f}")
    print(
        f"Mesh volume over that from the mask: median {np.median(ratios):.2f}, "
        f"{np.mean(np.less(ratios, MAX_VOLUME_RATIO)):.0%} under {MAX_VOLUME_RATIO}"
    )


if __name__ == "__main__":
    main()
