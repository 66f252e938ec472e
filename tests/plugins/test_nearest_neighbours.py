import pytest
import torch

from pc_completion_plugins.nearest_neighbours import reference
from tests.plugins.inputs import create_clouds
from tests.plugins.versions import parametrize_implementations


@parametrize_implementations
@pytest.mark.parametrize(
    ("kind", "batch_size", "query_count", "support_count", "neighbour_count"),
    [
        ("random", 2, 50, 2048, 16),
        ("random", 3, 101, 1037, 1),
        ("random", 2, 1, 1, 1),
        ("random", 2, 5, 3, 3),
        ("random", 2, 13, 64, 64),
        ("random", 1, 13, 301, 33),
        ("ties", 2, 37, 301, 1),
        ("ties", 2, 37, 301, 12),
        ("ties", 2, 13, 301, 64),
        ("near ties", 2, 37, 1037, 32),
        ("duplicates", 2, 37, 301, 8),
        ("identical", 1, 5, 100, 40),
        ("zero padded", 2, 37, 301, 16),
        ("far away", 1, 37, 301, 3),
    ],
)
def test_matches_reference(run_operator, kind, batch_size, query_count, support_count, neighbour_count):
    arguments = (
        create_clouds(kind, batch_size, query_count, seed=1),
        create_clouds(kind, batch_size, support_count, seed=2),
        neighbour_count,
    )
    torch.testing.assert_close(
        run_operator("nearest_neighbours", *arguments), reference.nearest_neighbours(*arguments)
    )


@parametrize_implementations
@pytest.mark.parametrize("neighbour_count", [1, 16])
@pytest.mark.parametrize("non_finite_value", [torch.nan, torch.inf])
def test_non_finite_points_yield_valid_indices(run_operator, neighbour_count, non_finite_value):
    points = create_clouds("random", 2, 50)
    points[0, ::7], points[1] = non_finite_value, non_finite_value
    neighbours = run_operator("nearest_neighbours", points, points, neighbour_count)
    assert neighbours.min() >= 0 and neighbours.max() < 50
