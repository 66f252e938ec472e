import pytest
import torch

from pc_completion_plugins.interpolation import reference
from pc_completion_plugins.nearest_neighbours.reference import nearest_neighbours
from tests.plugins.inputs import create_clouds
from tests.plugins.versions import parametrize_cuda_implementations, parametrize_implementations


@parametrize_implementations
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize(
    ("kind", "batch_size", "query_count", "support_count", "channel_count"),
    [
        ("random", 2, 256, 64, 128),
        ("random", 3, 37, 11, 45),
        ("random", 1, 3, 3, 1),
        ("ties", 2, 101, 50, 32),
        ("duplicates", 2, 101, 50, 32),
        ("identical", 1, 9, 5, 16),
        ("far away", 1, 37, 11, 16),
    ],
)
def test_matches_reference(run_operator, dtype, kind, batch_size, query_count, support_count, channel_count):
    query = create_clouds(kind, batch_size, query_count)
    support = query[:, :support_count].contiguous()  # As in the networks: distances of zero, weights of 1e8.
    features = torch.randn(
        (batch_size, support_count, channel_count), generator=torch.Generator().manual_seed(0)
    ).to(dtype)
    arguments = query, support, features, nearest_neighbours(query, support, 3).contiguous()
    torch.testing.assert_close(run_operator("interpolate", *arguments), reference.interpolate(*arguments))


@parametrize_cuda_implementations
def test_out_of_range_indices_are_clamped(run_operator):
    points = create_clouds("random", 1, 2)
    neighbours = torch.tensor([[[-(2**31), 2**31 - 1, 2]] * 2], dtype=torch.int32)
    result = run_operator("interpolate", points, points, torch.ones(1, 2, 16), neighbours)
    torch.testing.assert_close(result, torch.ones(1, 2, 16))


@parametrize_cuda_implementations
@pytest.mark.parametrize(
    ("features", "indices"), [(torch.bfloat16, torch.int32), (torch.float32, torch.int64)]
)
def test_unsupported_dtypes_fall_back_to_reference(run_operator, features, indices):
    points = create_clouds("random", 2, 9)
    arguments = points, points, points.to(features), nearest_neighbours(points, points, 3).to(indices)
    torch.testing.assert_close(run_operator("interpolate", *arguments), reference.interpolate(*arguments))
