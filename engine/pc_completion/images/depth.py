"""Depth image units and invalid values."""

import numpy as np

from pc_completion.errors import CompletionError

FLOAT_DEPTH_CHOICES = ("auto", "metres", "depth_unit")
SATURATED_DEPTH = 65535
# No depth camera has its nearest surface this many metres away, and none resolves this few millimetres.
_MAX_NEAREST_DEPTH_METRES = 60.0
_NEAREST_PERCENTILE = 1
_SAMPLE_STRIDE = 4


@np.errstate(invalid="ignore", over="ignore")
def convert_depth_to_metres(
    depth: np.ndarray, depth_unit: float = 0.001, float_depth: str = "auto"
) -> tuple[np.ndarray, str | None]:
    """Scale a depth image to metres, and mark pixels without a return.

    Args:
        depth: (H, W) integers in steps of `depth_unit`, or floats. Zero, negative and non-finite values mark
            no return, and so does 65535 in an image that is scaled by `depth_unit`.
        depth_unit: Metres per step.
        float_depth: The unit of a float image: "metres", "depth_unit", or "auto" for metres unless that puts
            all of the image implausibly far away.

    Returns:
        (H, W) float32 metres with NaN for no return, and a warning if "auto" applied `depth_unit`.
    """
    if depth.ndim != 2 or depth.size == 0 or depth.dtype.kind not in "uif":
        raise CompletionError(
            f"the depth image has shape {depth.shape} and dtype {depth.dtype}, expected (H, W) numbers"
        )
    metres = depth.astype(np.float32)
    is_valid = np.isfinite(metres) & (metres > 0)
    is_scaled, warning = depth.dtype.kind != "f" or float_depth == "depth_unit", None
    if not is_scaled and float_depth == "auto":
        sample = np.s_[::_SAMPLE_STRIDE, ::_SAMPLE_STRIDE]
        values = metres[sample][is_valid[sample]]
        nearest = np.percentile(values, _NEAREST_PERCENTILE) if len(values) else 0.0
        if is_scaled := bool(nearest > _MAX_NEAREST_DEPTH_METRES):
            warning = (
                f"the nearest value in the float depth image is {nearest:.0f}, so its unit is probably "
                f"millimetres: it is scaled by depth_unit ({depth_unit:g} m). float_depth overrides this"
            )
    if is_scaled:
        is_valid &= metres != SATURATED_DEPTH
        metres *= depth_unit
    metres[~is_valid] = np.nan
    return metres, warning
