"""Seeded inputs for the operators."""

import torch

from pc_completion_plugins.nearest_neighbours.reference import nearest_neighbours


def create_clouds(kind, batch_size, point_count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    points = torch.rand((batch_size, point_count, 3), generator=generator) - 0.5
    match kind:
        case "ties":
            return (points * 6).round() / 8
        case "near ties":  # Tenths are inexact, so a fused multiply-add would break these differently.
            return (points * 10).round() * 0.1
        case "duplicates":
            return points[:, torch.randint(max(point_count // 8, 1), (point_count,), generator=generator)]
        case "identical":
            return points[:, :1].repeat(1, point_count, 1)
        case "zero padded":
            return points * (torch.arange(point_count) < point_count // 3)[:, None]
        case "at the origin":
            return points * 0.01
        case "far away":
            return points + 1000
    assert kind == "random"
    return points


def create_attention_arguments(
    batch_size, query_count, support_count, neighbour_count, widths, output_group_count, dtype, kind="random"
):
    """Return all arguments but `softmax`. `widths` is (channels, position hidden, weight hidden)."""
    generator = torch.Generator().manual_seed(1)
    channel_count, position_hidden, weight_hidden = widths

    def sample_normal(*shape, scale=1.0):
        return (torch.randn(shape, generator=generator) * scale).to(dtype)

    query, support = (
        create_clouds(kind, batch_size, query_count, seed=1),
        create_clouds(kind, batch_size, support_count, seed=2),
    )
    features = [
        sample_normal(batch_size, point_count, channel_count)
        for point_count in (query_count, support_count, support_count)
    ]
    layers = (
        (position_hidden, 3),
        (channel_count, position_hidden),
        (weight_hidden, channel_count),
        (output_group_count * channel_count, weight_hidden),
    )
    parameters = [
        parameter
        for outputs, inputs in layers
        for parameter in (
            sample_normal(outputs, inputs, scale=inputs**-0.5),
            sample_normal(outputs, scale=0.3),
        )
    ]
    return [
        query,
        support,
        *features,
        nearest_neighbours(query, support, neighbour_count).contiguous(),
        *parameters,
    ]
