"""CRA-PCN's config."""

import math
from typing import Annotated, Literal

from pydantic import Field, StrictBool
from pydantic.dataclasses import dataclass

from pc_completion.networks.config import FORBID_UNKNOWN_FIELDS, PositiveInt, PositiveInts, check_upper_bound

TransformerKind = Literal["inter", "intra"]
INTERPOLATED_NEIGHBOURS = 3


@dataclass(frozen=True, config=FORBID_UNKNOWN_FIELDS)
class CraPcnConfig:
    """The defaults are the `pcn` variant. `factors` of (1, 4, 4) give `shapenet55`, and (1, 4) `mvp`."""

    input_points: PositiveInt = 2048
    encoder_points: PositiveInt = 512
    patches: PositiveInt = 128
    seeds_per_patch: PositiveInt = 2
    start_points: PositiveInt = 512
    factors: PositiveInts = (1, 4, 8)

    width: Annotated[PositiveInt, Field(ge=4)] = 128
    patch_width: Annotated[PositiveInt, Field(ge=2)] = 256
    shape_width: PositiveInt = 512
    attention_width: PositiveInt = 64
    attention_hidden: PositiveInt = 256
    batch_norm: StrictBool = True

    # Neighbour counts and downsampling ratios for each scale, finest first.
    # Blocks after the second use `dense_thinning`.
    neighbours: PositiveInts = (16, 12, 8)
    thinning: PositiveInts = (1, 2, 4)
    dense_thinning: PositiveInts = (1, 4, 8)

    # The paper's Table 6 varies each up-sampling block's transformers, and Table 7 their scales.
    transformers: tuple[TransformerKind, ...] = ("inter", "intra")
    inter_scales: PositiveInt = 3
    intra_scales: PositiveInt = 3

    # Use the authors' sampling, which skips zero padding and any valid point near the origin.
    skip_origin: StrictBool = False

    def __post_init__(self) -> None:
        check_upper_bound("patches", self.patches, "encoder_points", self.encoder_points)
        check_upper_bound("encoder_points", self.encoder_points, "input_points", self.input_points)
        merged_count = self.input_points + self.patches * self.seeds_per_patch
        check_upper_bound("start_points", self.start_points, "input_points + seeds - 1", merged_count - 1)
        for name in ("thinning", "dense_thinning"):
            ratios = getattr(self, name)
            if ratios[0] != 1 or list(ratios) != sorted(set(ratios)):
                raise ValueError(f"{name} is {ratios}, expected strictly increasing ratios that start at 1")
        for scale_name in ("inter_scales", "intra_scales"):
            for name in ("neighbours", "thinning", "dense_thinning"):
                entry_count = len(getattr(self, name))
                check_upper_bound(scale_name, getattr(self, scale_name), f"the length of {name}", entry_count)

        self._check_support_count(self.patches, self.get_downsample_ratios("intra"))
        previous_count = self.patches * self.seeds_per_patch
        for block_index in range(len(self.factors)):
            point_count = self.start_points * math.prod(self.factors[:block_index])
            for kind in self.transformers:
                support_count = min(previous_count, point_count) if kind == "inter" else point_count
                self._check_support_count(support_count, self.get_downsample_ratios(kind, block_index))
            previous_count = point_count

    def _check_support_count(self, point_count: int, ratios: tuple[int, ...]) -> None:
        for ratio, neighbour_count in zip(ratios, self.neighbours, strict=False):
            min_count = max(neighbour_count, INTERPOLATED_NEIGHBOURS)
            if point_count // ratio < min_count:
                raise ValueError(
                    f"{point_count} points downsampled by {ratio} leave {point_count // ratio}, "
                    f"expected at least {min_count} for neighbours {self.neighbours}"
                )

    @property
    def output_points(self) -> int:
        return self.start_points * math.prod(self.factors)

    def get_downsample_ratios(self, kind: TransformerKind, block_index: int = 0) -> tuple[int, ...]:
        """Return the downsampling ratio at each scale of a `kind` transformer in one up-sampling block."""
        ratios = self.thinning if block_index < 2 else self.dense_thinning
        return ratios[: self.inter_scales if kind == "inter" else self.intra_scales]
