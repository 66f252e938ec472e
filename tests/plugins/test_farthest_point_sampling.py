import pytest
import torch

from pc_completion_plugins.farthest_point_sampling import cpu_pruned, farthest_point_sampling, reference
from tests.plugins.inputs import create_clouds
from tests.plugins.versions import parametrize_implementations

parametrize_cases = pytest.mark.parametrize(
    ("kind", "batch_size", "point_count", "sample_count", "skip_origin"),
    [
        ("random", 2, 2048, 200, False),
        ("random", 3, 333, 333, False),
        ("random", 2, 1, 1, False),
        ("random", 1, 7, 12, False),
        ("random", 2, 16384 + 77, 40, False),
        ("ties", 2, 16384 + 77, 40, True),
        ("ties", 2, 333, 300, False),
        ("near ties", 2, 2047, 200, False),
        ("duplicates", 2, 333, 60, False),
        ("identical", 1, 65, 5, False),
        ("zero padded", 2, 333, 150, True),
        ("zero padded", 2, 333, 150, False),
        ("at the origin", 1, 65, 5, True),
        ("far away", 1, 333, 100, False),
    ],
)


@parametrize_implementations
@parametrize_cases
def test_matches_reference(run_operator, kind, batch_size, point_count, sample_count, skip_origin):
    arguments = create_clouds(kind, batch_size, point_count), sample_count, skip_origin
    torch.testing.assert_close(
        run_operator("farthest_point_sampling", *arguments), reference.farthest_point_sampling(*arguments)
    )


@parametrize_implementations
@pytest.mark.parametrize("non_finite_value", [torch.nan, torch.inf])
def test_non_finite_points_yield_valid_indices(run_operator, non_finite_value):
    points = create_clouds("random", 2, 100)
    points[0, ::7], points[1] = non_finite_value, non_finite_value
    sample_indices = run_operator("farthest_point_sampling", points, 20, False)
    assert sample_indices.min() >= 0 and sample_indices.max() < 100


@pytest.fixture
def force_pruning(monkeypatch):
    monkeypatch.setattr(cpu_pruned, "should_use_pruning", lambda points, sample_count: True)


@parametrize_cases
def test_pruned_sampling_matches_reference(
    force_pruning, kind, batch_size, point_count, sample_count, skip_origin
):
    arguments = create_clouds(kind, batch_size, point_count), sample_count, skip_origin
    torch.testing.assert_close(
        farthest_point_sampling(*arguments), reference.farthest_point_sampling(*arguments)
    )


@pytest.mark.parametrize("non_finite_value", [torch.nan, torch.inf])
def test_pruned_sampling_of_non_finite_points_yields_valid_indices(force_pruning, non_finite_value):
    points = create_clouds("random", 2, 1000)
    points[0, ::7], points[1] = non_finite_value, non_finite_value
    sample_indices = farthest_point_sampling(points, 200)
    assert sample_indices.min() >= 0 and sample_indices.max() < 1000
