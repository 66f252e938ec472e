"""The occupancy field on the CPU, vectorised over points."""

from collections.abc import Callable

import numpy as np

from pc_completion_plugins import jit, simd
from pc_completion_plugins.occupancy.reference import (
    DISTANCE_WEIGHT,
    HALF_SPACE_COUNT,
    NEIGHBOUR_COUNT,
    OFFSET_SCALE,
)
from pc_completion_plugins.simd import LANES

# The type of `compute_field_logits`.
FieldEvaluator = Callable[[np.ndarray, np.ndarray], np.ndarray]


@jit.compile_serial
def _evaluate_seeds(points: np.ndarray, parameters: np.ndarray, logits: np.ndarray) -> None:
    """Process one point per SIMD lane. A seed is evaluated only if it is a neighbour of some lane."""
    seed_count, row_size = parameters.shape
    flat, zero, one = parameters.reshape(-1), simd.splat(0.0), simd.splat(1.0)
    block, nearest = np.zeros(3 * LANES, np.float32), np.zeros(NEIGHBOUR_COUNT * LANES, np.float32)
    candidates, squared_distances = np.zeros(seed_count, np.int64), np.zeros(seed_count * LANES, np.float32)
    seed_logits, scores = np.zeros(seed_count * LANES, np.float32), np.zeros(seed_count * LANES, np.float32)
    # The previous block's neighbours come first, so that most other seeds fail the first comparison.
    order = np.zeros(seed_count, np.int64)
    for seed in range(seed_count):
        order[seed] = seed
    for start in range(0, len(points), LANES):
        for lane in range(LANES):
            for axis in range(3):
                block[axis * LANES + lane] = points[min(start + lane, len(points) - 1), axis]
        x, y, z = simd.load(block, 0), simd.load(block, LANES), simd.load(block, 2 * LANES)
        limit, candidate_count = simd.splat(np.inf), 0
        for rank in range(NEIGHBOUR_COUNT):
            simd.store(nearest, rank * LANES, limit)
        for position in range(seed_count):
            row = order[position] * row_size
            squared = simd.compute_squared_norm(
                x - simd.load_splat(flat, row),
                y - simd.load_splat(flat, row + 1),
                z - simd.load_splat(flat, row + 2),
            )
            if simd.compare_less_or_equal(squared, limit):
                simd.store(squared_distances, candidate_count * LANES, squared)
                candidates[candidate_count] = position
                candidate_count += 1
                for rank in range(NEIGHBOUR_COUNT):
                    ranked = simd.load(nearest, rank * LANES)
                    limit, squared = simd.minimum(squared, ranked), simd.maximum(squared, ranked)
                    simd.store(nearest, rank * LANES, limit)

        active_count, max_score = 0, simd.splat(-np.inf)
        for candidate in range(candidate_count):
            squared = simd.load(squared_distances, candidate * LANES)
            if not simd.compare_less_or_equal(squared, limit):
                continue
            position = candidates[candidate]
            order[active_count], order[position] = order[position], order[active_count]
            row, scale = order[active_count] * row_size, simd.splat(OFFSET_SCALE)
            offset_x = scale * (x - simd.load_splat(flat, row))
            offset_y = scale * (y - simd.load_splat(flat, row + 1))
            offset_z = scale * (z - simd.load_splat(flat, row + 2))
            simd.store(block, 0, scale * scale * squared + simd.splat(1e-6))
            for lane in range(LANES):
                block[lane] = np.sqrt(block[lane])
            logit, score = zero, simd.splat(-DISTANCE_WEIGHT) * simd.load(block, 0)
            for column in range(row + 3, row + 3 + HALF_SPACE_COUNT):
                hidden = simd.load_splat(flat, column + 3 * HALF_SPACE_COUNT)
                hidden = simd.multiply_add(simd.load_splat(flat, column), offset_x, hidden)
                hidden = simd.multiply_add(simd.load_splat(flat, column + HALF_SPACE_COUNT), offset_y, hidden)
                hidden = simd.multiply_add(
                    simd.load_splat(flat, column + 2 * HALF_SPACE_COUNT), offset_z, hidden
                )
                hidden = simd.maximum(hidden, zero)
                logit = simd.multiply_add(simd.load_splat(flat, column + 4 * HALF_SPACE_COUNT), hidden, logit)
                score = simd.multiply_add(simd.load_splat(flat, column + 5 * HALF_SPACE_COUNT), hidden, score)
            score = simd.select_where_less(limit, squared, simd.splat(-np.inf), score)
            max_score = simd.maximum(max_score, score)
            simd.store(seed_logits, active_count * LANES, logit)
            simd.store(scores, active_count * LANES, score)
            active_count += 1

        weighted_sum = weight_sum = zero
        for offset in range(0, active_count * LANES, LANES):
            # The floor keeps the products away from denormal numbers, which are slow.
            weight = simd.exp(simd.maximum(simd.load(scores, offset) - max_score, simd.splat(-30.0)))
            weighted_sum = simd.multiply_add(weight, simd.load(seed_logits, offset), weighted_sum)
            weight_sum = weight_sum + weight
        simd.store(logits, start, weighted_sum / simd.maximum(weight_sum, one))


@jit.compile_serial
def compute_field_logits(parameters: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Evaluate one field. It is fastest when consecutive points are close to each other.

    Args:
        parameters: (seed count, FIELD_WIDTH) float32 values.
        points: (N, 3) float32 finite coordinates in the model frame.

    Returns:
        (N,) float32 occupancy logits.
    """
    logits = np.empty(len(points) + LANES, np.float32)
    _evaluate_seeds(points, parameters, logits)
    return logits[: len(points)]
