import pytest
import torch

from pc_completion_plugins.vector_attention import reference
from tests.plugins.inputs import create_attention_arguments
from tests.plugins.versions import map_tensors, parametrize_cuda_implementations, parametrize_implementations

PAPER_WIDTHS = 64, 64, 256
SMALL_WIDTHS = 32, 32, 64
# The maximum error, relative to the maximum output. Float16 rounds each layer's input by up to 5e-4.
TOLERANCES = {torch.float32: 5e-6, torch.float16: 2e-3}


def assert_matches_reference(run_operator, arguments, softmax):
    dtype = arguments[2].dtype
    exact = map_tensors(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor, arguments)
    expected = reference.vector_attention(*exact, softmax)
    result = run_operator("vector_attention", *arguments, softmax)
    assert result.dtype == dtype
    torch.testing.assert_close(
        result.double(), expected, rtol=0, atol=TOLERANCES[dtype] * expected.abs().max()
    )


@parametrize_implementations
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize(
    ("kind", "batch_size", "query_count", "support_count", "neighbour_count", "widths", "output_group_count"),
    [
        ("random", 2, 19, 40, 16, PAPER_WIDTHS, 1),
        ("ties", 1, 7, 40, 12, PAPER_WIDTHS, 1),
        ("random", 1, 3, 70, 64, PAPER_WIDTHS, 1),
        ("random", 2, 5, 20, 13, PAPER_WIDTHS, 2),
        ("duplicates", 3, 37, 21, 8, SMALL_WIDTHS, 1),
        ("random", 2, 75, 5, 1, SMALL_WIDTHS, 1),
        ("identical", 1, 5, 40, 32, SMALL_WIDTHS, 1),
        ("far away", 2, 3, 40, 33, (48, 16, 80), 1),
        ("random", 2, 7, 9, 5, (22, 7, 70), 3),
    ],
)
def test_matches_reference(
    run_operator,
    dtype,
    kind,
    batch_size,
    query_count,
    support_count,
    neighbour_count,
    widths,
    output_group_count,
):
    arguments = create_attention_arguments(
        batch_size, query_count, support_count, neighbour_count, widths, output_group_count, dtype, kind
    )
    assert_matches_reference(run_operator, arguments, softmax=output_group_count == 1)


@parametrize_implementations
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("shift", [-100, 100])
def test_softmax_is_stable_for_extreme_logits(run_operator, dtype, shift):
    arguments = create_attention_arguments(1, 5, 20, 7, SMALL_WIDTHS, 1, dtype)
    unshifted = run_operator("vector_attention", *arguments, True)
    arguments[-1] = torch.full_like(arguments[-1], shift)
    torch.testing.assert_close(
        run_operator("vector_attention", *arguments, True), unshifted, rtol=2e-3, atol=2e-4
    )


@parametrize_cuda_implementations
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_out_of_range_indices_are_clamped(run_operator, dtype):
    arguments = create_attention_arguments(1, 5, 20, 7, SMALL_WIDTHS, 1, dtype)
    arguments[5][0, :, :3] = torch.tensor([-(2**31), 2**31 - 1, 20])
    assert run_operator("vector_attention", *arguments, True).isfinite().all()
