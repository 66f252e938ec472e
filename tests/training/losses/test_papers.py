"""Tests of the papers' losses against independent computations."""

import torch

from pc_completion.networks.shapeformer.network import Routing
from pc_completion_plugins.farthest_point_sampling import reference
from pc_completion_training.losses import papers as paper_losses
from tests.training.clouds import compute_nearest_distances, create_cloud


def downsample_reference(ground_truth, count):
    indices = reference.farthest_point_sampling(ground_truth, count, False).long()
    return ground_truth.take_along_dim(indices[..., None], dim=1)


def assert_same_loss(actual, expected, inputs):
    torch.testing.assert_close(actual.double(), expected.double(), rtol=1e-5, atol=0)
    gradients = (torch.autograd.grad(loss, inputs, retain_graph=True) for loss in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def create_stages_and_truth():
    return [create_cloud(2, count, seed=count).requires_grad_() for count in (8, 20, 64)], create_cloud(
        2, 64, seed=7
    )


def test_cra_pcn_loss_and_its_gradient():
    stages, ground_truth = create_stages_and_truth()
    distance_pairs = [
        compute_nearest_distances(stage, downsample_reference(ground_truth, stage.shape[1]))
        for stage in stages
    ]
    expected = 1000 * sum((a.mean() + b.mean()) / 2 for a, b in distance_pairs)
    assert_same_loss(paper_losses.compute_cra_pcn_loss(stages, ground_truth)["chamfer"], expected, stages)


def test_cra_pcn_loss_has_finite_gradient_at_zero():
    ground_truth = create_cloud(1, 16, seed=0)
    stage = ground_truth.clone().requires_grad_()
    paper_losses.compute_cra_pcn_loss([stage], ground_truth)["chamfer"].backward()
    assert stage.grad.isfinite().all()


def test_shapeformer_losses_and_their_gradients():
    stages, ground_truth = create_stages_and_truth()
    # The last region gets no points.
    logits = [
        torch.cat([create_cloud(2, count, seed=9), torch.full((2, count, 1), -9.0)], dim=-1)
        for count in (20, 64)
    ]
    logits = [stage_logits.requires_grad_() for stage_logits in logits]
    routings = [Routing(stage_logits.argmax(dim=-1), stage_logits.softmax(dim=-1)) for stage_logits in logits]
    actual = paper_losses.compute_shapeformer_loss(stages, routings, ground_truth)

    distance_pairs = [
        compute_nearest_distances(stage, downsample_reference(ground_truth, stage.shape[1]))
        for stage in stages
    ]
    assert_same_loss(
        actual["chamfer"],
        1000 * sum(a.square().mean() + b.square().mean() for a, b in distance_pairs),
        stages,
    )

    part = routing = 0
    for index in range(2):
        for region in range(3):
            points = stages[-1][index, routings[-1].region[index] == region]
            a, b = compute_nearest_distances(
                points, ground_truth[index, torch.cdist(points, ground_truth[index]).argmin(dim=1)]
            )
            part += (a.square().mean() + b.square().mean()) / 2
            for regions, probabilities in routings:
                routing += (
                    probabilities[index, regions[index] == region, region].sum() / regions.shape[1]
                ) ** 2 / 4
    assert_same_loss(actual["part"], 100 * part, stages[-1])
    assert_same_loss(actual["routing"], routing, logits)
