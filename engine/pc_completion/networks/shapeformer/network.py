"""ShapeFormer: a three-level encoder, and a decoder that folds, attends and groups into regions."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pc_completion.networks.base import Network
from pc_completion.networks.concat_linear import ConcatLinear
from pc_completion.networks.layers import Mlp
from pc_completion.networks.point_cache import PointCache
from pc_completion.networks.shapeformer.config import FOLDING_GRIDS, ShapeFormerConfig
from pc_completion.networks.shapeformer.transformers import LocalContextTransformer, SkipContextTransformer
from pc_completion_plugins.indexing import gather_rows


class Routing(NamedTuple):
    """Each point's region (B, N), and the probability of every region (B, N, regions)."""

    region: Tensor
    probabilities: Tensor


class FoldingBlock(nn.Module):
    """Gives each point `ratio` consecutive children, moved by an MLP on [grid, point, shape vector]."""

    grid: Tensor

    def __init__(self, ratio: int, width: int, span: float) -> None:
        super().__init__()
        self.register_buffer("grid", span * torch.tensor(FOLDING_GRIDS[ratio]), persistent=False)
        self.join = ConcatLinear((2, 3, width), width)
        self.offset = Mlp(width, width, 3)

    def forward(self, xyz: Tensor, shape: Tensor) -> Tensor:
        grid_part, point_part, shape_part = self.join.parts
        per_point = point_part(xyz.to(self.grid.dtype)) + shape_part(shape)
        hidden = per_point[:, :, None] + grid_part(self.grid)
        return (xyz[:, :, None] + self.offset(hidden.relu_())).flatten(1, 2)


class RegionGrouping(nn.Module):
    """Routes each point to one region, and moves it by an MLP on [feature, region's vector, shape vector]."""

    def __init__(self, config: ShapeFormerConfig, width: int) -> None:
        super().__init__()
        self.router = nn.Linear(width, config.regions)
        mlp_count = config.regions if config.mlp_per_region else 1
        self.region_mlps = nn.ModuleList(Mlp(width, width, width) for _ in range(mlp_count))
        self.join = ConcatLinear((width, width, width), width)
        self.offset = Mlp(width, width, 3)

    def _encode_regions(self, features: Tensor) -> Tensor:
        """Map features (B, N, C) to (B, N, regions or 1, C)."""
        return torch.stack([mlp(features) for mlp in self.region_mlps], dim=2).relu_()

    def forward(self, features: Tensor, shape: Tensor, second_choice: bool) -> tuple[Tensor, Routing]:
        logits = self.router(features)
        region = logits.topk(2).indices[..., 1] if second_choice else logits.argmax(dim=-1)
        is_member = region[..., None] == torch.arange(logits.shape[-1], device=region.device)
        # Non-is_member contribute the encoding of zero features to a region's maximum.
        non_member = self._encode_regions(torch.zeros_like(features[:, :1]))
        vectors = torch.where(is_member[..., None], self._encode_regions(features), non_member).amax(dim=1)
        feature_part, region_part, shape_part = self.join.parts
        hidden = feature_part(features).add_(gather_rows(region_part(vectors) + shape_part(shape), region))
        return self.offset(hidden.relu_()), Routing(region, logits.softmax(dim=-1))


class FineLevel(nn.Module):
    def __init__(
        self, config: ShapeFormerConfig, width: int, encoder_width: int, shape_layers: int, span: float
    ) -> None:
        super().__init__()
        self.shape_mlp = Mlp(*[width] * (shape_layers + 1))
        self.folding = FoldingBlock(config.ratio, width, span)
        self.embed = Mlp(3, width, width)
        self.transformer = SkipContextTransformer(config, width, encoder_width)
        self.grouping = RegionGrouping(config, width)

    def forward(
        self, coarse: Tensor, shape: Tensor, encoded: tuple[Tensor, Tensor], second_choice: bool
    ) -> tuple[Tensor, Routing]:
        shape = self.shape_mlp(shape).relu()
        xyz = self.folding(coarse, shape)
        offsets, routing = self.grouping(
            self.transformer(xyz, self.embed(xyz), *encoded), shape, second_choice
        )
        return xyz + offsets, routing


class CoarseLevel(nn.Module):
    def __init__(self, config: ShapeFormerConfig, width: int, encoder_width: int) -> None:
        super().__init__()
        self.sketch = nn.Linear(width, config.coarse_points * 3)
        self.embed = Mlp(3, width, width)
        self.transformer = SkipContextTransformer(config, width, encoder_width)
        self.position = nn.Linear(width, 3)

    def forward(self, shape: Tensor, encoded: tuple[Tensor, Tensor]) -> Tensor:
        xyz = self.sketch(shape[:, 0]).unflatten(1, (-1, 3)).to(encoded[0].dtype)
        return self.position(self.transformer(xyz, self.embed(xyz), *encoded)).to(xyz.dtype)


class ShapeFormer(Network):
    config: ShapeFormerConfig
    samples_predicted_points = True

    def __init__(self, config: ShapeFormerConfig) -> None:
        super().__init__()
        self.config = config
        narrow, middle, wide = config.widths
        self.encoder = nn.ModuleList(
            LocalContextTransformer(config, *sizes)
            for sizes in ((3, narrow), (narrow, middle), (middle, wide))
        )
        self.shape_layers = nn.ModuleList(
            nn.Linear(*sizes) for sizes in ((wide, wide), (wide, middle), (middle, narrow))
        )
        self.coarse_level = CoarseLevel(config, narrow, wide)
        self.middle_level = FineLevel(config, middle, middle, shape_layers=1, span=0.2)
        self.fine_level = FineLevel(config, wide, narrow, shape_layers=2, span=0.05)

    def forward(self, partial: Tensor) -> list[Tensor]:
        return self.compute_stages_and_routings(partial)[0]

    def compute_stages_and_routings(
        self, partial: Tensor, second_choice: bool = False
    ) -> tuple[list[Tensor], list[Routing]]:
        """Run the network, and also return each point's region.

        Args:
            partial: (B, input_points, 3) points in the model frame.
            second_choice: route each point to its second most probable region, for exploration in training.

        Returns:
            The three stages, each (B, n, 3), and the routings of the last two.
        """
        config = self.config
        finer = PointCache(partial, config.input_points // config.ratio, config.skip_origin)
        features, encoded = partial, []
        for level, transformer in enumerate(self.encoder):
            cloud = finer.downsample(config.input_points // config.ratio**level)
            features = transformer(cloud, finer, features)
            encoded.append((cloud.xyz, features))
            finer = cloud

        shapes = [features.mean(dim=1, keepdim=True)]
        for layer in self.shape_layers:
            shapes.append(layer(shapes[-1]).relu())
        coarse = self.coarse_level(shapes[3], encoded[2])
        middle, middle_routing = self.middle_level(coarse, shapes[2], encoded[1], second_choice)
        fine, fine_routing = self.fine_level(middle, shapes[1], encoded[0], second_choice)
        return [coarse, middle, fine], [middle_routing, fine_routing]
