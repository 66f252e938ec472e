"""Selects the device on which a model's occupancy grids are evaluated."""

import logging

import numpy as np

from pc_completion.backends.base import Backend
from pc_completion.errors import CompletionError
from pc_completion.networks.occupancy import OCCUPANCY
from pc_completion_plugins.occupancy.cpu import FieldEvaluator, compute_field_logits

TEST_POINT_COUNT = 1000
MAX_LOGIT_ERROR = 1e-2

_logger = logging.getLogger(__name__)


def select_field_evaluator(backend: Backend) -> FieldEvaluator:
    """Return the GPU's evaluator for a GPU `backend`, if it agrees with the CPU's. Else return the CPU's."""
    if backend.name == "cpu" or OCCUPANCY not in backend.output_shapes:
        return compute_field_logits
    shape, rng = backend.output_shapes[OCCUPANCY], np.random.default_rng(0)
    parameters, points = (
        rng.uniform(-0.5, 0.5, size).astype(np.float32) for size in (shape, (TEST_POINT_COUNT, 3))
    )
    try:
        from pc_completion_plugins.occupancy.gpu_evaluator import open_gpu_evaluator

        evaluator = open_gpu_evaluator(shape[0])
        error = np.abs(evaluator(parameters, points) - compute_field_logits(parameters, points)).max()
        if not error <= MAX_LOGIT_ERROR:
            raise CompletionError(
                f"the GPU's logits differ from the CPU's by {error:.3g}, expected at most {MAX_LOGIT_ERROR}"
            )
    except Exception as failure:  # A broken driver or library can raise any exception type.
        _logger.warning("the occupancy kernel failed, so grids are evaluated on the CPU: %s", failure)
        return compute_field_logits
    return evaluator
