"""A PointNet that estimates the direction to the sensor and up, as von Mises-Fisher mixtures."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pc_completion.networks.layers import Mlp

METADATA_KEY = "pc_completion_direction_finder"
FEATURE_COUNT = 23
# The features that flag the view direction, and up, as unknown.
UNKNOWN_FEATURES = slice(21, 23)
WIDTH = 64
# One mixture component is anchored at each end of each axis.
COMPONENT_COUNT = 6
# A component starts about 30 degrees wide, and narrows to 8 at most.
INITIAL_LOG_CONCENTRATION, MAX_LOG_CONCENTRATION = 2.0, 4.5


class DirectionFinder(nn.Module):
    """One view may fit several poses, so each direction is predicted as a mixture."""

    def __init__(self) -> None:
        super().__init__()
        self.alone = Mlp(FEATURE_COUNT, WIDTH, WIDTH)
        self.context = Mlp(2 * WIDTH, 2 * WIDTH, WIDTH)
        self.in_context = nn.Linear(WIDTH, WIDTH)
        self.head = Mlp(4 * WIDTH, 2 * WIDTH, 2 * WIDTH, 2 * COMPONENT_COUNT * 5)
        self.anchors: Tensor
        self.register_buffer("anchors", torch.cat([torch.eye(3), -torch.eye(3)]), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        """Predict the mixtures.

        Args:
            features: (B, patch count, FEATURE_COUNT).

        Returns:
            (B, 2, COMPONENT_COUNT, 5), for the view direction and then up: each component's unit mean, its
            log weight and its log concentration.
        """
        patch_features = self.alone(features)
        global_features = _pool_patches(patch_features)
        mixed = self.in_context((patch_features + self.context(global_features)[:, None]).relu_())
        raw = self.head(torch.cat([global_features, _pool_patches(mixed)], dim=-1))
        raw = raw.unflatten(1, (2, COMPONENT_COUNT, 5))
        means = normalize(self.anchors + raw[..., :3], dim=-1)
        log_concentration = (raw[..., 4:] + INITIAL_LOG_CONCENTRATION).clamp(0, MAX_LOG_CONCENTRATION)
        return torch.cat([means, raw[..., 3:4].log_softmax(dim=-2), log_concentration], dim=-1)


def _pool_patches(features: Tensor) -> Tensor:
    return torch.cat([features.amax(dim=1), features.mean(dim=1)], dim=-1)


def compute_log_density(mixture: Tensor, directions: Tensor) -> Tensor:
    """Return the log density (..., n) of unit `directions` (..., n, 3) under `mixture` (..., k, 5)."""
    log_weight, log_concentration = mixture[..., None, :, 3], mixture[..., None, :, 4]
    cosines = directions @ mixture[..., :3].mT
    return (log_weight + log_concentration + log_concentration.exp() * (cosines - 1)).logsumexp(dim=-1)


def select_mode(mixture: Tensor) -> Tensor:
    """Return the component mean (..., 3) at which `mixture` (..., k, 5) has the highest density."""
    means = mixture[..., :3]
    index = compute_log_density(mixture, means).argmax(dim=-1)
    return means.take_along_dim(index[..., None, None], dim=-2).squeeze(-2)
