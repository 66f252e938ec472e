"""Decode mask images to instance labels, and align them with a depth image."""

import numpy as np
from scipy import ndimage

from pc_completion.colours import pack_colours
from pc_completion.errors import CompletionError
from pc_completion.preprocessing.labels import MAX_LABEL

# The foreground values of binary masks.
_BINARY_PEAKS = (255, 65535)
# In an interpolated edge, at most this fraction of the pixels equal all four neighbours.
_MAX_FLAT_FRACTION = 0.2
_ASPECT_RATIO_TOLERANCE = 0.02
# A depth edge is a second difference of inverse depth above this fraction of the inverse depth.
_EDGE_THRESHOLD = 0.02
_EDGE_RADIUS_FRACTION = 0.005
# A layout is selected if its edge score is at least this, and exceeds all others by the ratio.
_MIN_EDGE_SCORE = 0.2
_MIN_EDGE_SCORE_RATIO = 1.25


@np.errstate(invalid="ignore")
def decode_mask(mask: np.ndarray) -> np.ndarray:
    """Convert a mask image to instance labels.

    Args:
        mask: (H, W) values, each positive one an instance, or (H, W, 3 or 4) uint8 RGB(A), each colour but
            black an instance. A binary mask with interpolated edges is thresholded at half its maximum.

    Returns:
        (H, W) uint32 labels, 0 for background. The label of a colour is 0xRRGGBB, and that of a grey its
        intensity if the image is all grey.
    """
    if mask.ndim == 3 and mask.shape[2] in (3, 4) and mask.dtype == np.uint8:
        is_grey = np.array_equal(mask[..., 0], mask[..., 1]) and np.array_equal(mask[..., 0], mask[..., 2])
        if not is_grey:
            return pack_colours(mask)
        mask = mask[..., 0]
    if mask.ndim != 2 or mask.size == 0 or mask.dtype.kind not in "buif":
        raise CompletionError(
            f"the mask has shape {mask.shape} and dtype {mask.dtype}, expected (H, W) numbers or uint8 RGB"
        )
    mask = np.where(mask > 0, mask, 0)
    peak = mask.max().item()
    if mask.dtype.kind == "f" and peak <= 1:
        return (mask >= 0.5).astype(np.uint32)
    if peak in _BINARY_PEAKS and _has_interpolated_edges(mask, peak):
        return (mask >= peak / 2) * np.uint32(peak)
    if peak > MAX_LABEL or (mask.dtype.kind == "f" and np.any(mask != np.floor(mask))):
        raise CompletionError(
            f"the mask has values up to {peak:g} that are not whole numbers of at most 32 bits, "
            "expected instance ids"
        )
    labels = mask.astype(np.uint32)
    # The maximum is -1 in an unsigned image.
    return np.where(labels == MAX_LABEL, np.uint32(0), labels) if peak == MAX_LABEL else labels


def _has_interpolated_edges(mask: np.ndarray, peak: float) -> bool:
    """Return whether the values between 0 and `peak` form ramps around the foreground, not instances."""
    is_intermediate = (mask > 0) & (mask < peak)
    if not is_intermediate.any() or np.mean(~_find_boundary(mask)[is_intermediate]) > _MAX_FLAT_FRACTION:
        return False
    components, _ = ndimage.label(mask > 0)
    return bool(np.isin(components[is_intermediate], np.unique(components[mask == peak])).mean() >= 0.5)


def _find_boundary(image: np.ndarray) -> np.ndarray:
    """Return which pixels differ from one of their four neighbours."""
    is_boundary = np.zeros(image.shape, bool)
    for values, result in ((image, is_boundary), (image.T, is_boundary.T)):
        differs = values[1:] != values[:-1]
        result[1:] |= differs
        result[:-1] |= differs
    return is_boundary


def resize_nearest(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resample the first two axes of `image` to `shape`, at the nearest pixel centres."""
    for axis, size in enumerate(shape[:2]):
        if image.shape[axis] != size:
            image = image.take((2 * np.arange(size) + 1) * image.shape[axis] // (2 * size), axis)
    return image


class MaskAligner:
    """Resamples masks to the size of their depth image, and removes letterbox padding.

    A mask of another aspect ratio is stretched, padded on both sides, or padded at the bottom or right. The
    layout whose instance boundaries lie on depth edges is selected. For a mask that does not determine it,
    the last layout of the same stream applies.
    """

    def __init__(self) -> None:
        self._sizes: tuple[tuple[int, ...], ...] = ()
        self._layout: str | None = None

    def align(self, labels: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """Return (H, W) labels for (h, w) `labels` and (H, W) `depth` in metres, NaN for no return.

        Raises:
            CompletionError: `labels` is square, and its layout cannot be determined.
        """
        if self._sizes != (labels.shape, depth.shape):
            self._sizes, self._layout = (labels.shape, depth.shape), None
        candidates = {
            layout: resize_nearest(cropped, depth.shape)
            for layout, cropped in _list_layouts(labels, depth.shape).items()
        }
        if len(candidates) == 1 or not labels.any():
            return candidates["stretched"]
        is_edge = _find_depth_edges(depth)
        scores = {layout: _score_alignment(aligned, is_edge) for layout, aligned in candidates.items()}
        best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
        if scores[best] >= max(_MIN_EDGE_SCORE, _MIN_EDGE_SCORE_RATIO * scores[second]):
            self._layout = best
        if self._layout in candidates:
            return candidates[self._layout]
        if labels.shape[0] != labels.shape[1]:
            return candidates[best if scores[best] >= _MIN_EDGE_SCORE else "stretched"]
        raise CompletionError(
            f"the mask is {labels.shape[1]} x {labels.shape[0]} and the depth image {depth.shape[1]} x "
            f"{depth.shape[0]}, and the depth edges do not show whether the mask is padded or stretched; "
            "expected a mask with the aspect ratio of the depth image"
        )


def _list_layouts(labels: np.ndarray, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Return the part of `labels` that covers the image, for each layout whose padding is constant."""
    layouts = {"stretched": labels}
    scales = np.divide(labels.shape, shape)
    axis = int(scales.argmax())
    size = max(round(shape[axis] * scales.min()), 1)
    padding_size = labels.shape[axis] - size
    if padding_size > max(_ASPECT_RATIO_TOLERANCE * size, 1):
        for layout, start in (("centred", padding_size // 2), ("top-left", 0)):
            indices = np.arange(start, start + size)
            # Resampling may move an instance one pixel into the padding.
            padding = np.delete(labels, np.s_[max(start - 1, 0) : start + size + 1], axis)
            if padding.size == 0 or padding.min() == padding.max():
                layouts[layout] = labels.take(indices, axis)
    return layouts


def _find_depth_edges(depth: np.ndarray) -> np.ndarray:
    """Return which pixels are near a depth discontinuity. Inverse depth is linear across a plane."""
    inverse_depth = np.nan_to_num(1 / depth)
    is_edge = np.abs(ndimage.laplace(inverse_depth)) > _EDGE_THRESHOLD * inverse_depth
    return ndimage.maximum_filter(is_edge, 2 * round(_EDGE_RADIUS_FRACTION * max(depth.shape)) + 1)


def _score_alignment(labels: np.ndarray, is_edge: np.ndarray) -> float:
    """Return the fraction of instance boundary pixels that are on depth edges."""
    is_boundary = _find_boundary(labels)
    return float(is_edge[is_boundary].mean()) if is_boundary.any() else 0.0
