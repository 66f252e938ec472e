from functools import partial

import numpy as np
import pytest
import torch

from pc_completion.networks.occupancy import OccupancyHead
from pc_completion_plugins.gpu.kernel import Buffer
from pc_completion_plugins.occupancy import cpu, cuda, reference
from tests.plugins.emulator import EmulatedStream, allocate_guarded_like
from tests.plugins.versions import NEEDS_COMPILER, NEEDS_GPU


def create_field(seed_count, point_count):
    """Return a field, query points and the reference's logits."""
    torch.manual_seed(0)
    with torch.no_grad():
        field = OccupancyHead(8)(torch.rand(1, seed_count, 3), torch.randn(1, seed_count, 8))
    points = 1.4 * torch.rand(1, point_count, 3) - 0.2
    return field[0].numpy(), points[0].numpy(), reference.compute_occupancy_logits(points, field)[0].numpy()


def evaluate_in_emulator(architecture, field, points):
    inputs = [
        allocate_guarded_like(tensor).copy_(tensor) for tensor in map(torch.from_numpy, (field, points))
    ]
    logits = allocate_guarded_like(torch.empty(len(points)))
    buffers = (Buffer(tensor.data_ptr(), tuple(tensor.shape), "float") for tensor in inputs)
    cuda.launch(EmulatedStream(architecture), logits.data_ptr(), *buffers)
    return logits.numpy()


def evaluate_on_gpu(field, points):
    from pc_completion_plugins.occupancy.gpu_evaluator import open_gpu_evaluator

    return open_gpu_evaluator(len(field))(field, points)


@pytest.mark.parametrize(
    "evaluate_field",
    [
        pytest.param(cpu.compute_field_logits, id="cpu"),
        pytest.param(partial(evaluate_in_emulator, 90), id="emulated-sm_90", marks=NEEDS_COMPILER),
        pytest.param(evaluate_on_gpu, id="gpu", marks=NEEDS_GPU),
    ],
)
@pytest.mark.parametrize(("seed_count", "point_count"), [(192, 1000), (8, 33), (3, 1)])
def test_logits_match_reference(evaluate_field, seed_count, point_count):
    field, points, expected = create_field(seed_count, point_count)
    np.testing.assert_allclose(evaluate_field(field, points), expected, atol=1e-4)
