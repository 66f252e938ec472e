"""The PointNet classifier for ShapeFormer's learned distance, out-of-domain set and accuracy metric."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pc_completion.networks.layers import Mlp
from pc_completion.tensor_file import open_safetensors, save_safetensors

METADATA_KEY = "pc_completion_classifier"


@dataclass(frozen=True)
class ClassifierConfig:
    """The class names and layer sizes, stored in the classifier's file."""

    classes: tuple[str, ...]
    input_points: int = 2048
    point_widths: tuple[int, ...] = (64, 64, 64, 128, 1024)
    head_widths: tuple[int, ...] = (512, 256)
    dropout: float = 0.3


class Classifier(nn.Module):
    """PointNet (Qi et al., CVPR 2017), without its alignment networks: the benchmarks' shapes are aligned."""

    def __init__(self, config: ClassifierConfig) -> None:
        super().__init__()
        self.config = config
        self.point_mlp = Mlp(3, *config.point_widths, batch_norm=True)
        self.dropout = nn.Dropout(config.dropout)
        self.head = Mlp(config.point_widths[-1], *config.head_widths, len(config.classes))

    def compute_features(self, points: Tensor) -> Tensor:
        """Return the (B, point_widths[-1]) global features of (B, N, 3) `points`."""
        return self.point_mlp(points).amax(dim=1)

    def forward(self, points: Tensor) -> Tensor:
        """Return the (B, class count) logits of (B, N, 3) `points`."""
        return self.head(self.dropout(self.compute_features(points)))

    @torch.inference_mode()
    def classify_cloud(self, points: np.ndarray) -> tuple[np.ndarray, str]:
        """Classify one cloud.

        Args:
            points: (N, 3) float32 coordinates in the benchmark's frame.

        Returns:
            The (point_widths[-1],) global features, and the name of the most probable class.
        """
        features = self.compute_features(torch.from_numpy(points)[None].to(next(self.parameters()).device))
        return features[0].cpu().numpy(), self.config.classes[int(self.head(features).argmax())]


def save_classifier(classifier: Classifier, recipe: dict[str, Any], path: Path) -> None:
    """Write the weights, the config and `recipe` to the safetensors file `path`."""
    save_safetensors(path, METADATA_KEY, {"config": asdict(classifier.config), "recipe": recipe}, classifier)


def load_classifier(path: Path) -> Classifier:
    """Read a file that `save_classifier` wrote, and return the classifier in evaluation mode."""
    with open_safetensors(path, METADATA_KEY, "a classifier, which a pointnet recipe trains") as (
        metadata,
        tensors,
    ):
        classifier = Classifier(ClassifierConfig(**metadata["config"]))
        classifier.load_state_dict(tensors)
    return classifier.eval()
