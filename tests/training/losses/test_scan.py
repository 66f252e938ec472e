import torch

from pc_completion_training.losses.scan import compute_scan_loss


def sample_sphere(point_count):
    return torch.nn.functional.normalize(torch.randn(1, point_count, 3), dim=-1)


def test_loss_is_lowest_for_uniform_true_surface():
    torch.manual_seed(0)
    truth, seeds = sample_sphere(4096), sample_sphere(128)
    dense = torch.nn.functional.normalize(seeds[:, :, None] + 0.1 * torch.randn(1, 128, 16, 3), dim=-1)

    def compute_loss(transform):
        return compute_scan_loss([transform(seeds), transform(dense.flatten(1, 2))], truth, step=0)

    true_loss = compute_loss(lambda points: points)
    assert true_loss < compute_loss(lambda points: 1.1 * points) < compute_loss(torch.abs)
