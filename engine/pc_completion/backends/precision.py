"""Precision and batch-size settings of the GPU backends."""

import torch

from pc_completion.errors import CompletionError
from pc_completion.model_file import Model
from pc_completion.networks.base import Inference

PRECISIONS = {"float16": torch.float16, "float32": torch.float32}


def check_settings(precision: str, max_batch: int = 1) -> None:
    """Raise a CompletionError unless `precision` is a key of `PRECISIONS` and `max_batch` is positive."""
    if precision not in PRECISIONS:
        raise CompletionError(f"unknown precision '{precision}': expected one of {', '.join(PRECISIONS)}")
    if max_batch < 1:
        raise CompletionError(f"max_batch is {max_batch}, expected at least 1")


def create_inference_network(model: Model, precision: str) -> Inference:
    """Fold `model`'s weights in float32, then cast them to `precision`. Inputs and outputs stay float32."""
    check_settings(precision)
    return Inference(model.network).to(PRECISIONS[precision])
