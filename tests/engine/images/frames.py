"""The depth image, labels and camera of the tabletop scene."""

import numpy as np

from pc_completion.images.camera import CameraModel
from tests.engine.tabletop import INTRINSICS, render_tabletop

POINTS, _labels = render_tabletop()
DEPTH, LABELS = POINTS[..., 2], _labels.astype(np.uint8)
CAMERA = CameraModel(INTRINSICS[:2], INTRINSICS[2:])


def compute_iou(first, second):
    return np.count_nonzero(first & second) / np.count_nonzero(first | second)


def load_real_frames(shared_data, stride):
    """Yield the depth image, labels and camera of every `stride`-th real cluttered frame."""
    for path in sorted((shared_data / "clutter" / "scenes").glob("*.npz"))[::stride]:
        frame = np.load(path)
        (focal_x, _, centre_x), (_, focal_y, centre_y), _ = frame["intrinsics"].tolist()
        yield frame["depth"], frame["labels"], CameraModel((focal_x, focal_y), (centre_x, centre_y))
