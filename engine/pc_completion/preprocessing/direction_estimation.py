"""Estimates the direction to the sensor and up with the direction finder, where the caller gives none."""

from functools import cache
from pathlib import Path

import numpy as np
import torch

from pc_completion.geometry.points import compute_aabb
from pc_completion.geometry.vectors import convert_to_vector, normalise_vector
from pc_completion.networks.direction_finder import (
    FEATURE_COUNT,
    METADATA_KEY,
    UNKNOWN_FEATURES,
    DirectionFinder,
    select_mode,
)
from pc_completion.preprocessing.orientation import (
    Patches,
    compute_upright_axes,
    estimate_up_direction,
    estimate_view_direction,
)
from pc_completion.tensor_file import open_safetensors

WEIGHTS = Path(__file__).parents[1] / "direction_finder.safetensors"
PATCH_COUNT = 96


def compute_direction_features(
    patches: Patches, view: np.ndarray | None, up: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the direction finder's input, in geometrically estimated axes that leave it few poses to learn.

    Args:
        patches: The cloud's patches.
        view: (3,) unit vector to the sensor, or None.
        up: (3,) unit vector, or None.

    Returns:
        The axes (3, 3), and the float32 features (PATCH_COUNT, FEATURE_COUNT) in them.
    """
    initial_view = estimate_view_direction(patches.points, up) if view is None else view
    initial_up = estimate_up_direction(patches, initial_view) if up is None else up
    axes = np.array(
        compute_upright_axes(patches, convert_to_vector(initial_view), convert_to_vector(initial_up))
    ).T
    points = patches.points @ axes
    low, high = compute_aabb(points)
    scale = 2 / np.linalg.norm(high - low)
    indices = np.arange(PATCH_COUNT) % len(patches.means)
    centred = points[indices] - (low + high) / 2
    covariances = axes.T @ patches.covariances[indices] @ axes
    radii = np.sqrt(np.trace(covariances, axis1=1, axis2=2) + 1e-12)[:, None]

    features = np.zeros((PATCH_COUNT, FEATURE_COUNT), np.float32)
    features[:, 0:3] = 2 * scale * centred
    features[:, 3:6] = (patches.means[indices] @ axes - points[indices]) / radii
    features[:, 6:12] = 3 * covariances[:, [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]] / radii**2
    features[:, 12:15] = 2 * centred / (high - low + 0.02)
    features[:, 15:18] = (high - low) * scale
    features[:, 18:21] = initial_view @ axes
    features[:, UNKNOWN_FEATURES] = view is None, up is None
    return axes, features


@cache
def _load_direction_finder() -> DirectionFinder:
    with open_safetensors(WEIGHTS, METADATA_KEY, "a direction finder") as (_, tensors):
        finder = DirectionFinder()
        finder.load_state_dict(tensors)
    return finder.eval()


def estimate_view_and_up(
    patches: Patches, view: np.ndarray | None, up: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Fill in the unknown directions.

    Args:
        patches: The cloud's patches.
        view: (3,) unit vector to the sensor, in the patches' frame, or None.
        up: (3,) unit vector in the same frame, or None.

    Returns:
        `view` and `up`, each replaced by its estimate if it was None.
    """
    if view is not None and up is not None:
        return view, up
    axes, features = compute_direction_features(patches, view, up)
    with torch.inference_mode():
        mixtures = _load_direction_finder()(torch.from_numpy(features)[None])
        estimated_view, estimated_up = select_mode(mixtures)[0].numpy() @ axes.T
    return (
        normalise_vector(estimated_view) if view is None else view,
        normalise_vector(estimated_up) if up is None else up,
    )
