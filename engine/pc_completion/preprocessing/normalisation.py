"""Computes an object's model frame, and downsamples it to the network's input size."""

from typing import NamedTuple

import numpy as np

from pc_completion.geometry.points import (
    compute_bounds,
    compute_diagonal,
    compute_principal_axes,
    compute_skewness_signs,
    sample_farthest_points,
)
from pc_completion.geometry.selection import convert_to_float64
from pc_completion.geometry.transform import (
    SimilarityTransform,
    compose_transforms,
    create_transform,
    map_to_model,
    project_points,
)
from pc_completion.geometry.vectors import (
    UNKNOWN,
    ZERO,
    Matrix,
    Vector,
    apply_matrix,
    apply_transposed,
    compute_cross,
    compute_length,
    compute_midpoint,
    convert_to_array,
    convert_to_vector,
    load_matrix,
    load_vector,
    multiply_matrices,
    scale_to_unit,
    subtract_vectors,
)
from pc_completion.geometry.voxels import voxelise
from pc_completion.model_file import InputConvention, Padding
from pc_completion.preprocessing.direction_estimation import estimate_view_and_up
from pc_completion.preprocessing.orientation import compute_patches, compute_upright_axes
from pc_completion_plugins import jit

# Voxels along the cloud's diagonal, per square root of the sample count: about two voxels per sample.
VOXELS_PER_ROOT_SAMPLE = 2.2
# The diagonal of the partial cloud in the `sensor` convention.
SENSOR_FRAME_DIAGONAL = 2.0
# The typical ratio of a benchmark's complete diagonal to its partial diagonal.
COMPLETE_TO_PARTIAL_RATIO = 1.1


class PcaCloud(NamedTuple):
    """A downsampled cloud in its PCA frame, with the unit vectors to the sensor and up where known."""

    transform: SimilarityTransform
    points: np.ndarray
    view: np.ndarray | None
    up: np.ndarray | None


def pad_points(points: np.ndarray, point_count: int, padding: Padding) -> np.ndarray:
    """Pad (n, 3) `points` to (point_count, 3), with zeros or with copies of the first point.

    Copies of one point leave the other points' neighbourhoods unchanged.
    """
    if len(points) == point_count:
        return points
    filler = points[:1] if padding == "repeat" else np.zeros_like(points[:1])
    return np.concatenate([points, filler.repeat(point_count - len(points), axis=0)])


@jit.compile_serial
def _sample_in_pca_frame(
    points: np.ndarray, sensor: Vector, up: Vector, point_count: int
) -> tuple[SimilarityTransform, np.ndarray, Vector, Vector]:
    mean, principal_axes, deviations = compute_principal_axes(points)
    scale = compute_length(load_vector(deviations))
    cloud = map_to_model(SimilarityTransform(mean, principal_axes, scale), points)
    x, y, z = compute_skewness_signs(cloud)
    mirror = (x, 0.0, 0.0), (0.0, y, 0.0), (0.0, 0.0, z)
    axes = multiply_matrices(load_matrix(principal_axes), mirror)
    voxels = voxelise(cloud, compute_diagonal(cloud) / (VOXELS_PER_ROOT_SAMPLE * np.sqrt(point_count)))
    samples = sample_farthest_points(project_points(voxels.means, ZERO, mirror), point_count)
    offset = apply_transposed(axes, subtract_vectors(sensor, load_vector(mean)))
    view = scale_to_unit(offset) if compute_length(offset) >= 1e-6 * scale else UNKNOWN
    return (
        create_transform(load_vector(mean), axes, scale),
        samples,
        view,
        scale_to_unit(apply_transposed(axes, up)),
    )


@jit.compile_serial
def _fit_model_frame(
    pca: SimilarityTransform, samples: np.ndarray, axes: Matrix, is_y_up: bool, diagonal: float
) -> tuple[SimilarityTransform, np.ndarray]:
    """Centre and scale `samples` along upright `axes`. With `is_y_up`, x is the longer horizontal one."""
    low, high = compute_bounds(project_points(samples, ZERO, axes))
    extent, centre = subtract_vectors(high, low), apply_matrix(axes, compute_midpoint(low, high))
    if is_y_up:
        long_axis = axes[int(extent[1] > extent[0])]
        axes = long_axis, axes[2], compute_cross(long_axis, axes[2])
    upright = create_transform(centre, axes, compute_length(extent) / diagonal)
    return compose_transforms(pca, upright), map_to_model(upright, samples)


def normalise_to_pca_frame(
    points: np.ndarray, sensor: np.ndarray | None, up: np.ndarray | None, point_count: int
) -> PcaCloud:
    """Downsample a cloud in its PCA frame, so that neither point order nor input frame affects the result.

    Args:
        points: (n, 3) inliers in the input frame.
        sensor: (3,) position in the input frame, or None.
        up: (3,) direction in the input frame, or None.
        point_count: The maximum number of samples.

    Returns:
        The frame, and the samples in farthest-point order.
    """
    transform, samples, view, local_up = _sample_in_pca_frame(
        convert_to_float64(points), convert_to_vector(sensor), convert_to_vector(up), point_count
    )
    return PcaCloud(transform, samples, convert_to_array(view), convert_to_array(local_up))


def compute_model_input(
    points: np.ndarray,
    sensor: np.ndarray | None,
    up: np.ndarray | None,
    count: int,
    convention: InputConvention,
) -> tuple[SimilarityTransform, np.ndarray]:
    """Compute an object's model frame and its network input.

    Args:
        points: (n, 3) points in the input frame, with outliers already removed.
        sensor: (3,) position in the input frame, or None to estimate it.
        up: (3,) direction in the input frame, or None to estimate it.
        count: The network's number of input points.
        convention: The frame and padding that the weights expect.

    Returns:
        The transform to the model frame, and (count, 3) float32 points in that frame.
    """
    pca, samples, view, up = normalise_to_pca_frame(points, sensor, up, count)
    patches = compute_patches(samples)
    view, up = estimate_view_and_up(patches, view, up)
    axes = compute_upright_axes(patches, convert_to_vector(view), convert_to_vector(up))
    is_y_up = convention.frame != "sensor"
    diagonal = convention.diagonal / COMPLETE_TO_PARTIAL_RATIO if is_y_up else SENSOR_FRAME_DIAGONAL
    transform, samples = _fit_model_frame(pca, samples, axes, is_y_up, diagonal)
    return transform, pad_points(samples, count, convention.padding)
