"""Batches of named tensors."""

import numpy as np
import pytest
import torch

from pc_completion.errors import CompletionError
from pc_completion_training.trainer.data import load_batches, load_training_data
from tests.training.runs import load_tiny_recipe

CPU = torch.device("cpu")


def create_sample(index, point_count=4):
    return {
        "partial": np.full((point_count, 3), index, np.float32),
        "is_inside": np.array([index % 2 == 0]),
        "grid": np.full((2, 2), index, np.uint8),
    }


@pytest.mark.parametrize("worker_count", [0, 1])
def test_batches_preserve_names_dtypes_and_order(worker_count):
    _, batch = load_batches([create_sample(index) for index in range(4)], [[0, 1], [3, 2]], worker_count, CPU)
    dtypes = {name: tensor.dtype for name, tensor in batch.items()}
    assert dtypes == {"partial": torch.float32, "is_inside": torch.bool, "grid": torch.uint8}
    assert batch["grid"][:, 0, 0].tolist() == [3, 2]


def test_shape_mismatch_error_names_array():
    with pytest.raises(CompletionError, match=r"partial arrays differ in shape: \[\(4, 3\), \(5, 3\)\]"):
        next(load_batches([create_sample(0), create_sample(1, point_count=5)], [[0, 1]], 0, CPU))


def test_benchmark_rejects_several_data_paths(pcn_directory):
    with pytest.raises(CompletionError, match="--data has 2 paths, expected 1 for the benchmark pcn"):
        load_training_data(load_tiny_recipe(), [pcn_directory, pcn_directory], 128)
