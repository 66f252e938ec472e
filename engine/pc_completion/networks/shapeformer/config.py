"""ShapeFormer's config."""

from typing import Annotated

from pydantic import Field, StrictBool
from pydantic.dataclasses import dataclass

from pc_completion.networks.config import (
    FORBID_UNKNOWN_FIELDS,
    PositiveInt,
    check_divisible,
    check_upper_bound,
)

# The 2D grid coordinates of a point's children in a Folding Block, for each ratio.
FOLDING_GRIDS = {2: ((-1, -1), (1, -1)), 4: ((-1, -1), (-1, 1), (1, -1), (1, 1))}


@dataclass(frozen=True, config=FORBID_UNKNOWN_FIELDS)
class ShapeFormerConfig:
    """The defaults are the paper's setting. The released one has 1,024 points, ratio 4 and 32 neighbours."""

    input_points: PositiveInt = 2048
    ratio: PositiveInt = 2
    neighbours: PositiveInt = 64
    widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (64, 128, 256)
    attention_layers: PositiveInt = 2
    attention_width: PositiveInt = 64
    attention_hidden: PositiveInt = 256
    regions: Annotated[PositiveInt, Field(ge=2)] = 4

    # The paper's text has four heads and an MLP for each region. The released network has neither.
    heads: PositiveInt = 1
    mlp_per_region: StrictBool = False

    # Use the authors' sampling, which skips zero padding and any valid point near the origin.
    skip_origin: StrictBool = False

    def __post_init__(self) -> None:
        if self.ratio not in FOLDING_GRIDS:
            raise ValueError(f"ratio is {self.ratio}, expected 2 or 4")
        check_divisible("input_points", self.input_points, "ratio^2", self.ratio**2)
        check_upper_bound("neighbours", self.neighbours, "input_points / ratio^2", self.coarse_points)
        check_divisible("attention_width", self.attention_width, "heads", self.heads)
        check_divisible("attention_hidden", self.attention_hidden, "heads", self.heads)

    @property
    def output_points(self) -> int:
        return self.input_points

    @property
    def coarse_points(self) -> int:
        return self.input_points // self.ratio**2
