"""Compares a GPU backend with the CPU backend before the first real batch."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np
import torch

from pc_completion.backends.base import Backend, NamedArrays
from pc_completion.backends.cpu import CpuBackend
from pc_completion.backends.replay import list_graph_sizes
from pc_completion.errors import CompletionError
from pc_completion.model_file import Model
from pc_completion.networks.base import COMPLETED, PARTIAL, SEEDS, TensorShapes
from pc_completion_plugins.indexing import gather_rows
from pc_completion_plugins.nearest_neighbours import nearest_neighbours

# Coprime with the graph sizes, so that a wrong batch stride selects a different sample.
SAMPLE_COUNT = 3
# Limits on a channel's mean absolute error, as a fraction of its root mean square. Outputs other than
# points are raw activations, on which both float16 and faults have several times the effect.
MAX_POINT_ERROR = 0.025
MAX_FEATURE_ERROR = 0.1
# The limit on the mean distance between two point sets, in units of diagonal / sqrt(point count).
MAX_SET_DISTANCE = 1.0


def create_test_clouds(point_count: int) -> np.ndarray:
    """Return (2, point_count, 3) float32 points in the model frame: half an ellipsoid, and a box's corner."""
    directions = np.random.default_rng(0).normal(size=(2, point_count, 3))
    directions[0, :, 0] = np.abs(directions[0, :, 0])
    ellipsoid = directions[0] / np.linalg.norm(directions[0], axis=1, keepdims=True) * (0.2, 0.4, 0.25)
    corner = np.abs(directions[1]) / np.abs(directions[1]).max(axis=1, keepdims=True)
    return np.stack([ellipsoid, (corner - 0.5) * (0.7, 0.4, 0.5)]).astype(np.float32)


def create_test_inputs(input_shapes: TensorShapes) -> NamedArrays:
    """Return (SAMPLE_COUNT, *shape) values for each input. Optional inputs are absent in the first sample."""
    rng = np.random.default_rng(0)
    inputs = {
        name: rng.uniform(-0.5, 0.5, (SAMPLE_COUNT, *shape)).astype(np.float32)
        for name, shape in input_shapes.items()
    }
    for array in inputs.values():
        array[0] = 0
    ellipsoid, corner = create_test_clouds(input_shapes[PARTIAL][0])
    inputs[PARTIAL] = np.stack([ellipsoid, corner, np.roll(corner, 1, axis=1)])
    return inputs


def check_against_cpu(backend: Backend, model: Model, max_batch: int) -> None:
    """Check every row of every output of `backend`, at every batch size that has a CUDA graph.

    Args:
        backend: the backend under test. It may expose a subset of the network's tensors.
        model: the model that it runs.
        max_batch: its maximum batch size.

    Raises:
        CompletionError: an output has the wrong shape, is not finite, or exceeds its error limit.
    """
    samples = create_test_inputs(backend.input_shapes)
    with closing(CpuBackend(model)) as cpu_backend:
        expected_outputs = cpu_backend.infer(samples)
    for sample_indices in _iterate_test_batches(max_batch):
        outputs = backend.infer({name: array[sample_indices] for name, array in samples.items()})
        for name, actual in outputs.items():
            if mismatch := _describe_mismatch(actual, expected_outputs[name][sample_indices], name, model):
                raise CompletionError(
                    f"self-check of output '{name}' at batch size {len(sample_indices)}: {mismatch}"
                )


def _iterate_test_batches(max_batch: int) -> Iterator[np.ndarray]:
    """Yield sample indices. Each row differs from the previous batch's, to expose stale output buffers."""
    offset = 0
    for graph_size in list_graph_sizes(max_batch):
        for _ in range(-(-SAMPLE_COUNT // graph_size)):
            yield (offset + np.arange(graph_size)) % SAMPLE_COUNT
            offset += 1


def _describe_mismatch(actual: np.ndarray, expected: np.ndarray, name: str, model: Model) -> str | None:
    if actual.shape != expected.shape:
        return f"shape {actual.shape}, expected {expected.shape}"
    if non_finite_count := np.count_nonzero(~np.isfinite(actual)):
        return f"{non_finite_count} non-finite values"
    if name not in (COMPLETED, SEEDS):
        metric, limit, compute_error = "relative error", MAX_FEATURE_ERROR, compute_relative_error
    elif name == COMPLETED and model.network.samples_predicted_points:
        metric, limit, compute_error = "set distance", MAX_SET_DISTANCE, compute_set_distance
    else:
        metric, limit, compute_error = "relative error", MAX_POINT_ERROR, compute_relative_error
    for row in range(len(actual)):
        if row >= SAMPLE_COUNT and np.array_equal(actual[row], actual[row - SAMPLE_COUNT]):
            continue
        if (error := compute_error(actual[row], expected[row])) > limit:
            return f"row {row} has a {metric} of {error:.3f} from the CPU's result, expected at most {limit}"
    return None


def compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Return the maximum over channels of mean |actual - expected| / RMS(expected), for (..., C) arrays."""
    channel_count = expected.shape[-1] if expected.ndim > 1 else 1
    actual, expected = actual.reshape(-1, channel_count), expected.reshape(-1, channel_count)
    scales = np.sqrt(np.square(expected).mean(axis=0))
    # A channel near zero has rounding errors that scale with the other channels.
    scales = np.maximum(scales, max(0.1 * np.median(scales), 1e-3))
    return float((np.abs(actual - expected).mean(axis=0) / scales).max())


def compute_set_distance(actual: np.ndarray, expected: np.ndarray) -> float:
    """Return the larger one-way Chamfer distance of two (M, 3) clouds, divided by diagonal / sqrt(M)."""
    clouds = torch.from_numpy(np.stack([actual[:, :3], expected[:, :3]]))
    other_clouds = clouds.flip(0)
    nearest_points = gather_rows(other_clouds, nearest_neighbours(clouds, other_clouds, 1)[..., 0])
    spacing = np.linalg.norm(np.ptp(expected[:, :3], axis=0)) / len(expected) ** 0.5
    return float((clouds - nearest_points).norm(dim=2).mean(dim=1).max() / max(float(spacing), 1e-6))
