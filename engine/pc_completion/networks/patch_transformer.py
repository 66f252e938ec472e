"""The default network: global attention over a few tokens, CRA-PCN's seeds and vector attention, and
quadratic patches around each seed for the output density."""

import torch
from pydantic import StrictBool
from pydantic.dataclasses import dataclass
from torch import Tensor, nn

from pc_completion.networks.base import COMPLETED, PARTIAL, Network, TensorShapes
from pc_completion.networks.config import (
    FORBID_UNKNOWN_FIELDS,
    PositiveInt,
    check_divisible,
    check_upper_bound,
)
from pc_completion.networks.layers import Mlp, SetAbstraction, VectorAttention
from pc_completion.networks.occupancy import OCCUPANCY, OccupancyHead
from pc_completion.networks.scene_context import FEATURE_COUNT, SCENE, SCENE_SHAPE
from pc_completion.networks.transformer_layers import PositionEmbedding, TransformerLayer
from pc_completion_plugins.farthest_point_sampling import farthest_point_sampling
from pc_completion_plugins.indexing import gather_rows
from pc_completion_plugins.nearest_neighbours import nearest_neighbours
from pc_completion_plugins.occupancy.reference import FIELD_WIDTH

PATCH_TERMS = 6
# Scales predicted offsets, so that points stay near their seeds early in training.
PATCH_SCALE = 0.1


@dataclass(frozen=True, config=FORBID_UNKNOWN_FIELDS)
class PatchTransformerConfig:
    input_points: PositiveInt = 768
    tokens: PositiveInt = 96
    token_neighbours: PositiveInt = 16
    seeds_per_token: PositiveInt = 2
    seed_neighbours: PositiveInt = 8
    patches_per_seed: PositiveInt = 2
    patch_side: PositiveInt = 5
    width: PositiveInt = 160
    heads: PositiveInt = 4
    local_width: PositiveInt = 32
    encoder_layers: PositiveInt = 4
    decoder_layers: PositiveInt = 3
    scene_input: StrictBool = False
    occupancy_output: StrictBool = False

    def __post_init__(self) -> None:
        if self.width < 2:
            raise ValueError(f"width is {self.width}, expected at least 2")
        check_divisible("width", self.width, "heads", self.heads)
        check_upper_bound("tokens", self.tokens, "input_points", self.input_points)
        check_upper_bound("token_neighbours", self.token_neighbours, "input_points", self.input_points)
        check_upper_bound("seed_neighbours", self.seed_neighbours, "tokens", self.tokens)

    @property
    def seed_count(self) -> int:
        return self.tokens * self.seeds_per_token

    @property
    def output_points(self) -> int:
        return self.seed_count * self.patches_per_seed * self.patch_side**2


class SeedLayer(nn.Module):
    """Adds position and local attention features to the seeds, applies self-attention, and offsets them."""

    def __init__(self, config: PatchTransformerConfig) -> None:
        super().__init__()
        self.neighbour_count = config.seed_neighbours
        self.position = PositionEmbedding(config.width)
        self.local_norm = nn.LayerNorm(config.width)
        self.local = VectorAttention(
            config.width, config.local_width, 2 * config.local_width, batch_norm=False
        )
        self.transformer = TransformerLayer(config.width, config.heads)
        self.move = _create_head(config.width, 3)

    def forward(self, xyz: Tensor, x: Tensor, tokens: tuple[Tensor, Tensor] | None) -> tuple[Tensor, Tensor]:
        position = xyz.detach()
        x = x + self.position(position)
        query = self.local_norm(x)
        support_xyz, support = tokens or (position, query)
        neighbours = nearest_neighbours(position, support_xyz, self.neighbour_count)
        x = self.transformer(x + self.local(position, query, support_xyz, support, neighbours))
        return xyz + PATCH_SCALE * self.move(x).to(xyz.dtype), x


def _create_head(width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs))


def _create_patch_basis(side: int) -> Tensor:
    """Return (PATCH_TERMS, side^2): a bivariate quadratic's basis on a square grid."""
    steps = (torch.arange(side, dtype=torch.float32) * 2 + 1) / side - 1
    u, v = steps[:, None].expand(side, side).flatten(), steps.repeat(side)
    return torch.stack([torch.ones_like(u), u, v, u * v / 3, (u * u - 1 / 3) / 3, (v * v - 1 / 3) / 3])


class PatchTransformer(Network):
    config: PatchTransformerConfig
    patch_basis: Tensor

    def __init__(self, config: PatchTransformerConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.grouping = SetAbstraction(3, config.local_width, 2 * config.local_width)
        self.embedding = nn.Linear(2 * config.local_width, width)
        self.position = PositionEmbedding(width)
        self.encoder = nn.Sequential(
            *(TransformerLayer(width, config.heads) for _ in range(config.encoder_layers)),
            nn.LayerNorm(width),
        )
        self.split = nn.Linear(width, config.seeds_per_token * width)
        self.seed_offset = nn.Linear(width, 3)
        self.decoder = nn.ModuleList(SeedLayer(config) for _ in range(config.decoder_layers))
        self.patch_norm = nn.LayerNorm(width)
        self.patch_mlp = Mlp(width, 2 * width, config.patches_per_seed * PATCH_TERMS * 4)
        self.register_buffer("patch_basis", _create_patch_basis(config.patch_side), persistent=False)
        if config.scene_input:
            self.scene_embedding = Mlp(FEATURE_COUNT, width, width)
        if config.occupancy_output:
            self.occupancy = OccupancyHead(width)

    @property
    def input_shapes(self) -> TensorShapes:
        optional = {SCENE: SCENE_SHAPE} if self.config.scene_input else {}
        return {PARTIAL: (self.config.input_points, 3), **optional}

    @property
    def output_shapes(self) -> TensorShapes:
        optional = {OCCUPANCY: (self.config.seed_count, FIELD_WIDTH)} if self.config.occupancy_output else {}
        return {COMPLETED: (self.config.output_points, 4), **optional}

    def _encode_tokens(self, partial: Tensor, scene: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the centres (B, tokens, 3) and features (B, tokens, width) of the input's local groups."""
        config = self.config
        centres = gather_rows(partial, farthest_point_sampling(partial, config.tokens))
        neighbours = nearest_neighbours(centres, partial, config.token_neighbours)
        # The factor 8 scales offsets within a group to the magnitude of the other inputs.
        groups = self.grouping(centres * 8, partial * 8, partial, neighbours)
        features, positions = self.embedding(groups), centres
        if config.scene_input:
            scene = partial.new_zeros((partial.shape[0], *SCENE_SHAPE)) if scene is None else scene
            features = torch.cat([features, self.scene_embedding(scene[..., 3:])], dim=1)
            positions = torch.cat([centres, scene[..., :3]], dim=1)
        return centres, self.encoder(features + self.position(positions))[:, : config.tokens].contiguous()

    def compute_stages_and_field(
        self, partial: Tensor, scene: Tensor | None = None
    ) -> tuple[list[Tensor], Tensor | None]:
        """Run the network.

        Args:
            partial: (B, input_points, 3) points in the model frame.
            scene: (B, *SCENE_SHAPE) scene tokens, or None. Ignored without `scene_input`.

        Returns:
            The stages, as for `forward`, and the `occupancy` output, or None without `occupancy_output`.
        """
        config = self.config
        centres, tokens = self._encode_tokens(partial, scene)
        x = self.split(tokens).unflatten(2, (config.seeds_per_token, -1))
        xyz = (centres[:, :, None] + self.seed_offset(x).to(partial.dtype) / 2).flatten(1, 2)
        x, first_seeds = x.flatten(1, 2), xyz
        for depth, layer in enumerate(self.decoder):
            # Local attention alternates between the input tokens and the other seeds.
            xyz, x = layer(xyz, x, None if depth % 2 else (centres, tokens))

        x = self.patch_norm(x)
        terms = self.patch_mlp(x).unflatten(2, (config.patches_per_seed, 4, PATCH_TERMS))
        samples = (terms @ self.patch_basis.to(terms.dtype)).mT.flatten(2, 3).to(partial.dtype)
        dense = torch.cat([xyz[:, :, None] + PATCH_SCALE * samples[..., :3], samples[..., 3:]], dim=-1)
        field = self.occupancy(dense[..., :3].detach().mean(dim=2), x) if config.occupancy_output else None
        return [first_seeds, dense.flatten(1, 2)], field

    def forward(self, partial: Tensor, scene: Tensor | None = None) -> list[Tensor]:
        return self.compute_stages_and_field(partial, scene)[0]

    def compute_outputs(self, partial: Tensor, **optional_inputs: Tensor) -> dict[str, Tensor]:
        stages, field = self.compute_stages_and_field(partial, **optional_inputs)
        return {COMPLETED: stages[-1]} if field is None else {COMPLETED: stages[-1], OCCUPANCY: field}
