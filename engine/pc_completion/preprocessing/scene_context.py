"""Encodes the scene around an object as the network's `scene` input. Lengths are in model-frame units."""

import math

import numpy as np

from pc_completion.geometry.arrays import compute_tanh
from pc_completion.geometry.planes import MIN_UP_COSINE
from pc_completion.geometry.transform import (
    SimilarityTransform,
    compute_relative_transform,
    map_position_to_model,
    map_to_model,
    project_points,
)
from pc_completion.geometry.vectors import (
    IDENTITY_MATRIX,
    ZERO,
    Matrix,
    Vector,
    add_scaled,
    compute_cross,
    compute_length,
    convert_to_vector,
    load_row,
    scale_to_unit,
    scale_vector,
    store_row,
)
from pc_completion.networks.scene_context import (
    CHANNEL_COUNT,
    IMAGE_SIZE,
    PATCH_SIZE,
    SCENE_SHAPE,
    TOKEN_COUNT,
)
from pc_completion.preprocessing.surroundings import Surroundings
from pc_completion_plugins import jit

# Half the image's side, at the object's range. The observed points have a diagonal of 2.
HALF_EXTENT = 1.5
DEPTH_SCALE = 1.5
MAX_DEPTH = 4.0

_SIDE = IMAGE_SIZE // PATCH_SIZE


@jit.compile_serial
def _render_channels(points: np.ndarray, sensor_range: float, axes: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Return per pixel the point count, and the encoded mean of the depth relative to the origin and of z."""
    projected, counts = project_points(points, ZERO, axes), np.zeros(IMAGE_SIZE**2, np.int32)
    sums = np.zeros(2 * IMAGE_SIZE**2)
    for i in range(len(points)):
        x, y, depth = load_row(projected, i)
        scale = sensor_range / (sensor_range + depth) * (IMAGE_SIZE / (2 * HALF_EXTENT))
        column, row = x * scale + IMAGE_SIZE / 2, y * scale + IMAGE_SIZE / 2
        if depth > -0.999 * sensor_range and 0 <= column < IMAGE_SIZE and 0 <= row < IMAGE_SIZE:
            pixel = int(row) * IMAGE_SIZE + int(column)
            counts[pixel] += 1
            sums[2 * pixel] += min(max(depth, -MAX_DEPTH), MAX_DEPTH)
            sums[2 * pixel + 1] += min(max(points[i, 2], -MAX_DEPTH), MAX_DEPTH)
    for i in range(len(sums)):
        sums[i] /= max(counts[i // 2], 1)
    return counts, compute_tanh(sums, 1 / DEPTH_SCALE)


@jit.compile_serial
def _encode_images(
    partial: np.ndarray,
    transform: SimilarityTransform,
    context_points: np.ndarray,
    context_frame: SimilarityTransform,
    sensor: Vector,
    tokens: np.ndarray,
) -> None:
    position = map_position_to_model(transform, sensor)
    sensor_range = compute_length(position)
    if not (sensor_range >= 1e-3 and len(context_points)):
        return
    forward = scale_vector(position, -1 / sensor_range)
    is_vertical = max(abs(forward[0]), abs(forward[1])) < 1e-6
    right = IDENTITY_MATRIX[1] if is_vertical else scale_to_unit((forward[1], -forward[0], 0.0))
    down = compute_cross(forward, right)
    context = map_to_model(compute_relative_transform(context_frame, transform), context_points)
    scene_counts, scene_means = _render_channels(context, sensor_range, (right, down, forward))
    object_counts, object_means = _render_channels(partial, sensor_range, (right, down, forward))
    for token in range(TOKEN_COUNT):
        row, column = token // _SIDE, token % _SIDE
        centre = add_scaled(
            scale_vector(down, (2 * row + 1) / _SIDE - 1), (2 * column + 1) / _SIDE - 1, right
        )
        store_row(tokens, token, scale_vector(centre, HALF_EXTENT))
        for i in range(PATCH_SIZE**2):
            pixel = (row * PATCH_SIZE + i // PATCH_SIZE) * IMAGE_SIZE + column * PATCH_SIZE + i % PATCH_SIZE
            channels = tokens[token][3 + i * CHANNEL_COUNT :]
            channels[0], channels[1], channels[2] = (
                scene_counts[pixel] > 0,
                scene_means[2 * pixel],
                scene_means[2 * pixel + 1],
            )
            channels[3], channels[4] = object_counts[pixel] > 0, object_means[2 * pixel]


def encode_scene(
    partial: np.ndarray, transform: SimilarityTransform, surroundings: Surroundings, sensor: np.ndarray | None
) -> np.ndarray:
    """Compute an object's scene tokens.

    Args:
        partial: (n, 3) float32 network input, in the model frame.
        transform: Between the input frame and the model frame, whose z axis is up.
        surroundings: The scene around the object.
        sensor: (3,) position in the input frame. Without it, only the plane is encoded.

    Returns:
        float32 tokens of shape SCENE_SHAPE. They are all zero if nothing is known of the scene.
    """
    tokens, plane = np.zeros(SCENE_SHAPE, np.float32), surroundings.support_plane
    if plane is not None and plane.normal @ transform.axes[:, 2] > MIN_UP_COSINE:
        height = plane.compute_heights(transform.origin) / transform.scale
        tokens[:, -2:] = 1, math.tanh(-height / DEPTH_SCALE)
    context = surroundings.context_points, surroundings.context_frame
    _encode_images(partial, transform, *context, convert_to_vector(sensor), tokens)
    return tokens
