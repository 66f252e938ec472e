"""The Cross-Resolution Transformer."""

from torch import Tensor, nn

from pc_completion.networks.concat_linear import ResidualMlp
from pc_completion.networks.cra_pcn.config import INTERPOLATED_NEIGHBOURS, CraPcnConfig
from pc_completion.networks.fused_linear import apply_with_residual
from pc_completion.networks.layers import VectorAttention
from pc_completion.networks.point_cache import PointCache
from pc_completion_plugins.interpolation import interpolate


class Fusion(nn.Module):
    """A residual MLP on [a point's features, the coarser scale's interpolated onto it]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = ResidualMlp((width, width), width, width)

    def forward(
        self, cloud: PointCache, features: Tensor, coarse: PointCache, coarse_features: Tensor
    ) -> Tensor:
        fine_part, coarse_part = self.mlp.first.parts
        neighbours = cloud.find_neighbours(coarse, INTERPOLATED_NEIGHBOURS)
        # Interpolation commutes with a linear layer, which is cheaper on the coarse points.
        interpolated = interpolate(cloud.xyz, coarse.xyz, coarse_part(coarse_features), neighbours)
        return self.mlp.apply_second_layer(
            apply_with_residual(fine_part, features, interpolated, overwrite=True)
        )


class CrossResolutionTransformer(nn.Module):
    """Attention from query to support at several scales, coarsest first. Intra-level on one cloud."""

    def __init__(self, config: CraPcnConfig, ratios: tuple[int, ...]) -> None:
        super().__init__()
        self.ratios, self.neighbour_counts = ratios, config.neighbours
        sizes = config.width, config.attention_width, config.attention_hidden
        self.attentions = nn.ModuleList(VectorAttention(*sizes, batch_norm=config.batch_norm) for _ in ratios)
        self.query_fusions = nn.ModuleList(Fusion(config.width) for _ in ratios[1:])
        self.support_fusions = nn.ModuleList(Fusion(config.width) for _ in ratios[1:])

    def forward(
        self, query: PointCache, features: Tensor, support: PointCache, support_features: Tensor
    ) -> Tensor:
        coarser: tuple[PointCache, Tensor] | None = None
        for scale, ratio in reversed(list(enumerate(self.ratios))):
            queries, supports = (
                query.downsample(query.point_count // ratio),
                support.downsample(support.point_count // ratio),
            )
            query_features = query.downsample_values(features, queries.point_count)
            scale_support_features = (
                query_features
                if support is query
                else support.downsample_values(support_features, supports.point_count)
            )
            if coarser:
                query_features = self.query_fusions[scale](queries, query_features, *coarser)
                scale_support_features = self.support_fusions[scale](
                    supports, scale_support_features, *coarser
                )
            neighbours = queries.find_neighbours(supports, self.neighbour_counts[scale])
            attended = self.attentions[scale](
                queries.xyz,
                query_features,
                supports.xyz,
                scale_support_features,
                neighbours,
                residual=query_features,
            )
            coarser = queries, attended
        return attended
