"""CRA-PCN: an encoder, a seed generator and up-sampling blocks."""

import torch
from torch import Tensor, nn

from pc_completion.networks.base import COMPLETED, SEEDS, Network, TensorShapes
from pc_completion.networks.concat_linear import ConcatLinear, ResidualMlp, create_frozen_linear
from pc_completion.networks.cra_pcn.config import CraPcnConfig
from pc_completion.networks.cra_pcn.transformer import CrossResolutionTransformer
from pc_completion.networks.layers import Mlp, SetAbstraction, VectorAttention
from pc_completion.networks.point_cache import PointCache


class Encoder(nn.Module):
    def __init__(self, config: CraPcnConfig) -> None:
        super().__init__()
        self.config = config
        width, patch_width, shape_width = config.width, config.patch_width, config.shape_width
        self.group_points = SetAbstraction(3, width // 2, width)
        self.point_transformer = CrossResolutionTransformer(config, config.get_downsample_ratios("intra"))
        self.group_patches = SetAbstraction(width, patch_width // 2, patch_width)
        self.narrow = nn.Linear(patch_width, width)
        self.patch_transformer = CrossResolutionTransformer(config, config.get_downsample_ratios("intra"))
        self.widen = nn.Linear(width, patch_width)
        self.shape_first = ConcatLinear((3, patch_width), shape_width)
        self.shape_second = nn.Linear(shape_width, shape_width)

    def forward(self, partial: Tensor) -> tuple[PointCache, Tensor, Tensor]:
        """Return the patch centres, their features (B, patches, C) and the shape vector (B, 1, C)."""
        config, neighbour_count = self.config, self.config.neighbours[0]
        input_cloud = PointCache(partial, config.encoder_points, config.skip_origin)
        points = PointCache(input_cloud.gather_samples(partial, config.encoder_points))
        features = self.group_points(
            points.xyz, partial, partial, points.find_neighbours(input_cloud, neighbour_count)
        )
        features = self.point_transformer(points, features, points, features)

        patches = points.downsample(config.patches)
        neighbours = points.downsample_values(points.find_neighbours(points, neighbour_count), config.patches)
        features = self.group_patches(patches.xyz, points.xyz, features, neighbours)
        narrow = self.narrow(features)
        features = features + self.widen(self.patch_transformer(patches, narrow, patches, narrow))
        shape = self.shape_second(self.shape_first(patches.xyz, features).relu_())
        return patches, features, shape.amax(dim=1, keepdim=True)


class SeedGenerator(nn.Module):
    def __init__(self, config: CraPcnConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.attention = VectorAttention(
            config.patch_width,
            config.attention_width,
            config.attention_hidden,
            outputs=width,
            children=config.seeds_per_patch,
            softmax=False,
            batch_norm=config.batch_norm,
        )
        self.shortcut = nn.Linear(config.patch_width, width)
        self.first = ResidualMlp((width, config.shape_width), width, width)
        self.second = ResidualMlp((width,), width // 2, width)
        self.third = ResidualMlp((width, config.shape_width), width, width)
        self.position = Mlp(width, width // 2, 3)

    def forward(self, patches: PointCache, features: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
        """Return the seeds (B, S, 3) and their features (B, S, width)."""
        neighbours = patches.find_neighbours(patches, self.config.neighbours[0])
        seeds = self.attention(patches.xyz, features, patches.xyz, features, neighbours)
        seeds = seeds.unflatten(1, (patches.point_count, -1)) + self.shortcut(features)[:, :, None]
        seeds = self.third(self.second(self.first(seeds.flatten(1, 2), shape)), shape)
        return self.position(seeds).to(patches.xyz.dtype), seeds


class Deconvolution(nn.Module):
    """Splits each point into `factor` consecutive children."""

    def __init__(self, config: CraPcnConfig, factor: int) -> None:
        super().__init__()
        self.factor = factor
        width = config.width
        self.narrow = Mlp(width, width // 2, width // 4, batch_norm=config.batch_norm)
        self.split = nn.Linear(width // 4, factor * width, bias=False)
        self.mix = ResidualMlp((width, width), width, width)
        self.offset = Mlp(width, width // 2, 3)

    def forward(self, xyz: Tensor, features: Tensor) -> Tensor:
        child_part, parent_part = self.mix.first.parts
        children = child_part(self.split(self.narrow(features)).unflatten(2, (self.factor, -1)))
        mixed = self.mix.apply_second_layer(children.add_(parent_part(features)[:, :, None]))
        return (xyz[:, :, None] + self.offset(mixed.relu_()).to(xyz.dtype).tanh()).flatten(1, 2)

    def fold(self) -> None:
        """Merge the child part of `mix.first` into `split`."""
        per_child = self.split.weight.unflatten(0, (self.factor, -1))
        self.split = create_frozen_linear((self.mix.first.parts[0].weight @ per_child).flatten(0, 1))
        self.mix.first.parts[0] = nn.Identity()


class UpsamplingBlock(nn.Module):
    def __init__(self, config: CraPcnConfig, block_index: int) -> None:
        super().__init__()
        self.kinds = config.transformers
        width = config.width
        self.embed = Mlp(3, width // 2, width)
        self.join = ConcatLinear((width, width, config.shape_width), 4 * width)
        self.describe = Mlp(4 * width, 2 * width, width)
        self.transformers = nn.ModuleList(
            CrossResolutionTransformer(config, config.get_downsample_ratios(kind, block_index))
            for kind in self.kinds
        )
        self.deconvolution = Deconvolution(config, config.factors[block_index])

    def forward(
        self, cloud: PointCache, shape: Tensor, previous: tuple[PointCache, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the up-sampled points (B, N * factor, 3) and the features of `cloud` (B, N, width)."""
        features = self.embed(cloud.xyz)
        features = self.describe(self.join(features, features.amax(dim=1, keepdim=True), shape).relu_())
        for kind, transformer in zip(self.kinds, self.transformers, strict=True):
            features = transformer(cloud, features, *(previous if kind == "inter" else (cloud, features)))
        return self.deconvolution(cloud.xyz, features), features


class CraPcn(Network):
    config: CraPcnConfig
    samples_predicted_points = True

    def __init__(self, config: CraPcnConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder(config)
        self.seed_generator = SeedGenerator(config)
        self.blocks = nn.ModuleList(
            UpsamplingBlock(config, block_index) for block_index in range(len(config.factors))
        )

    @property
    def output_shapes(self) -> TensorShapes:
        return {**super().output_shapes, SEEDS: (self.config.patches * self.config.seeds_per_patch, 3)}

    def compute_outputs(self, partial: Tensor, **optional_inputs: Tensor) -> dict[str, Tensor]:
        stages = self(partial, **optional_inputs)
        return {COMPLETED: stages[-1], SEEDS: stages[0]}

    def _create_point_cache(self, xyz: Tensor, block_index: int) -> PointCache:
        """Wrap `xyz` (B, N, 3) with the largest sample that block `block_index` or the next one requests."""
        config = self.config
        ratio_lists = (
            config.get_downsample_ratios("intra", block_index),
            config.get_downsample_ratios("inter", block_index),
            config.get_downsample_ratios("inter", block_index + 1),
        )
        sample_counts = [int(xyz.shape[1]) // ratio for ratios in ratio_lists for ratio in ratios[1:]]
        return PointCache(xyz, max([1, *sample_counts]), config.skip_origin)

    def forward(self, partial: Tensor) -> list[Tensor]:
        config = self.config
        patches, features, shape = self.encoder(partial)
        seeds, features = self.seed_generator(patches, features, shape)
        merged = PointCache(torch.cat([seeds, partial], dim=1), config.start_points, config.skip_origin)

        stages, previous = [seeds], self._create_point_cache(seeds, 0)
        for index, block in enumerate(self.blocks):
            cloud = (
                self._create_point_cache(stages[-1], index)
                if index
                else merged.downsample(config.start_points)
            )
            upsampled, features = block(cloud, shape, (previous, features))
            stages.append(upsampled)
            previous = cloud
        return stages
