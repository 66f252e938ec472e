"""An exact depth image of upright cylinders on a table in front of a wall."""

import numpy as np

# x, y, radius and height in metres, in a frame with z up and the table at z = 0.
CYLINDERS = [(0.0, 0.2, 0.04, 0.12), (0.05, 0.0, 0.035, 0.18), (-0.02, -0.2, 0.05, 0.09)]
CAMERA_POSITION = np.array([-0.8, 0, 0.45])
_FORWARD = -CAMERA_POSITION / np.linalg.norm(CAMERA_POSITION)
# The rows are the camera's right, down and forward directions in the table's frame.
CAMERA_AXES = np.stack([(0, -1, 0), np.cross(_FORWARD, (0, -1, 0)), _FORWARD])
WIDTH, HEIGHT, FOCAL_LENGTH = 320, 240, 288.0
INTRINSICS = (FOCAL_LENGTH, FOCAL_LENGTH, (WIDTH - 1) / 2, (HEIGHT - 1) / 2)


@np.errstate(invalid="ignore", divide="ignore")
def render_tabletop(cylinders=CYLINDERS):
    """Return (H, W, 3) points in the camera's optical frame, and (H, W) labels with 0 for table and wall."""
    rows, columns = np.indices((HEIGHT, WIDTH))
    rays = np.stack([columns - INTRINSICS[2], rows - INTRINSICS[3], np.full(rows.shape, FOCAL_LENGTH)], -1)
    rays /= FOCAL_LENGTH
    directions = rays @ CAMERA_AXES
    horizontal, vertical = directions[..., :2], directions[..., 2]
    table = np.where(vertical < 0, -CAMERA_POSITION[2] / vertical, np.inf)
    depths = [np.minimum(table, (1 - CAMERA_POSITION[0]) / directions[..., 0])]
    for x, y, radius, height in cylinders:
        offset = CAMERA_POSITION[:2] - (x, y)
        a, b, c = (horizontal**2).sum(-1), horizontal @ offset, offset @ offset - radius**2
        side = (-b - np.sqrt(b * b - a * c)) / a
        hits_side = np.abs(CAMERA_POSITION[2] + side * vertical - height / 2) <= height / 2
        top = (height - CAMERA_POSITION[2]) / vertical
        hits_top = (top > 0) & (np.linalg.norm(offset + top[..., None] * horizontal, axis=-1) <= radius)
        depths.append(np.where(hits_top, top, np.where(hits_side, side, np.inf)))
    return (rays * np.min(depths, axis=0)[..., None]).astype(np.float32), np.argmin(depths, axis=0)


def transform_to_table(points):
    return points @ CAMERA_AXES + CAMERA_POSITION
