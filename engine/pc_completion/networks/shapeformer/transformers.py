"""ShapeFormer's Local and Skip Context Transformers."""

import torch
from torch import Tensor, nn

from pc_completion.networks.concat_linear import create_frozen_linear
from pc_completion.networks.layers import SetAbstraction, VectorAttention
from pc_completion.networks.point_cache import PointCache
from pc_completion.networks.shapeformer.config import ShapeFormerConfig


class PerHeadLinear(nn.Module):
    """A linear layer for each head's slice of the channels."""

    def __init__(self, inputs: int, outputs: int, heads: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(inputs // heads, outputs // heads) for _ in range(heads))

    def forward(self, x: Tensor) -> Tensor:
        slices = x.chunk(len(self.heads), dim=-1)
        return torch.cat([head(channels) for head, channels in zip(self.heads, slices, strict=True)], dim=-1)

    @property
    def weight(self) -> Tensor:
        """The equivalent block-diagonal matrix, (outputs, inputs)."""
        return torch.block_diag(*(head.weight for head in self.heads))

    def merge_heads(self) -> nn.Linear:
        """Return the equivalent single layer."""
        return create_frozen_linear(self.weight, torch.cat(tuple(self.parameters())[1::2]))


class MultiHeadVectorAttention(VectorAttention):
    """Vector attention with one weight MLP for each head. After `fold` it runs on the fused operator."""

    def __init__(self, config: ShapeFormerConfig, outputs: int) -> None:
        width, hidden = config.attention_width, config.attention_hidden
        super().__init__(width, width, hidden, outputs=outputs)
        if config.heads > 1:
            sizes = (width, hidden), (hidden, width)
            self.weight_mlp.layers = nn.ModuleList(PerHeadLinear(*size, config.heads) for size in sizes)

    def fold(self) -> None:
        for index, layer in enumerate(self.weight_mlp.layers):
            if isinstance(layer, PerHeadLinear):
                self.weight_mlp.layers[index] = layer.merge_heads()


class LocalContextTransformer(nn.Module):
    """Groups the finer level's features onto `cloud`, then applies local self-attention."""

    def __init__(self, config: ShapeFormerConfig, inputs: int, width: int) -> None:
        super().__init__()
        self.neighbour_count = config.neighbours
        layers = range(config.attention_layers)
        self.group = SetAbstraction(inputs, width, width)
        self.narrowings = nn.ModuleList(nn.Linear(width, config.attention_width) for _ in layers)
        self.attentions = nn.ModuleList(MultiHeadVectorAttention(config, width) for _ in layers)

    def forward(self, cloud: PointCache, finer: PointCache, features: Tensor) -> Tensor:
        grouped = finer.downsample_values(
            finer.find_neighbours(finer, self.neighbour_count), cloud.point_count
        )
        features = self.group(cloud.xyz, finer.xyz, features, grouped)
        neighbours = cloud.find_neighbours(cloud, self.neighbour_count)
        for narrowing, attention in zip(self.narrowings, self.attentions, strict=True):
            narrow = narrowing(features)
            features = features + attention(cloud.xyz, narrow, cloud.xyz, narrow, neighbours)
        return features


class SkipContextTransformer(nn.Module):
    """The decoder's points attend to a sampling of themselves and an encoder level with as many points."""

    def __init__(self, config: ShapeFormerConfig, width: int, encoder_width: int) -> None:
        super().__init__()
        self.config, self.width = config, width
        layers, narrow = range(config.attention_layers), config.attention_width
        self.group = SetAbstraction(width, width, width)
        self.narrowings = nn.ModuleList(nn.Linear(width, narrow) for _ in layers)
        self.encoder_narrowings = nn.ModuleList(nn.Linear(encoder_width, narrow) for _ in layers)
        # Each layer except the last also outputs the next layer's encoder features.
        self.attentions = nn.ModuleList(
            MultiHeadVectorAttention(config, width if layer == layers[-1] else width + encoder_width)
            for layer in layers
        )

    def forward(self, xyz: Tensor, features: Tensor, encoder_xyz: Tensor, encoder_features: Tensor) -> Tensor:
        cloud, neighbour_count = PointCache(xyz), self.config.neighbours
        features = self.group(xyz, xyz, features, cloud.find_neighbours(cloud, neighbour_count))
        merged = PointCache(torch.cat([xyz, encoder_xyz], dim=1), cloud.point_count, self.config.skip_origin)
        support = merged.downsample(cloud.point_count)
        neighbours = cloud.find_neighbours(support, neighbour_count)
        for layer, attention in enumerate(self.attentions):
            query = self.narrowings[layer](features)
            support_features = merged.downsample_values(
                torch.cat([query, self.encoder_narrowings[layer](encoder_features)], dim=1), cloud.point_count
            )
            attended = attention(xyz, query, support.xyz, support_features, neighbours)
            features, encoder_features = features + attended[..., : self.width], attended[..., self.width :]
        return features
