"""Label the pixels of a depth image from 2D boxes and polygons."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

# A mask instance is a filled box if it covers this fraction of its bounding box, less other instances.
_MIN_BOX_FILL_FRACTION = 0.995
_MIN_BOX_SIDE_PIXELS = 8
# Far beyond any image, and within the integer range of the rasteriser.
_MAX_COORDINATE = 1e5

Window = tuple[slice, slice]


@dataclass(frozen=True)
class Region:
    """A detection in an image.

    Attributes:
        vertices: (n, 2) polygon as (column, row), with pixel centres at integers.
        is_box: Whether the polygon only bounds the object. Otherwise it is the object's outline.
    """

    vertices: np.ndarray
    is_box: bool


def label_regions(regions: Mapping[int, Region], points: np.ndarray) -> np.ndarray:
    """Label the pixels inside each outline, and the foreground object inside each box.

    Args:
        regions: The detections by positive label. Where outlines overlap, the smaller one wins.
        points: (H, W, 3) points in the optical frame, in metres, NaN for no return.

    Returns:
        (H, W) uint32 labels, 0 for background. A region outside the image gets no pixels.
    """
    labels, boxes = np.zeros(points.shape[:2], np.uint32), {}
    rasters = {label: _rasterise_polygon(region.vertices, labels.shape) for label, region in regions.items()}
    for label, (window, is_inside) in sorted(rasters.items(), key=lambda item: -item[1][1].sum()):
        if not regions[label].is_box:
            labels[window][is_inside] = label
        elif is_inside.any():
            boxes[label] = window, is_inside
    return _add_foreground(labels, boxes, points)


def refine_box_masks(labels: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Replace each instance that is a filled 2D box by the foreground object inside it.

    Args:
        labels: (H, W) uint32 labels, 0 for background.
        points: As for `label_regions`.

    Returns:
        (H, W) uint32 labels. Other instances are unchanged.
    """
    is_object, boxes = labels > 0, {}
    values, indices = np.unique(labels[is_object], return_inverse=True)
    index_image = np.zeros(labels.shape, np.int32)
    index_image[is_object] = indices + 1
    for label, window in zip(values.tolist(), ndimage.find_objects(index_image), strict=True):
        is_covered, is_instance = is_object[window], labels[window] == label
        is_filled = is_covered.mean() >= _MIN_BOX_FILL_FRACTION and not is_object.all()
        # Another box may hide part of this one, but an outline amid other instances has no straight corners.
        has_corners = is_instance[[0, 0, -1, -1], [0, -1, 0, -1]].sum() >= 2
        if is_filled and has_corners and min(is_covered.shape) >= _MIN_BOX_SIDE_PIXELS:
            boxes[label] = window, is_covered
    return _add_foreground(np.where(np.isin(labels, list(boxes)), np.uint32(0), labels), boxes, points)


def _add_foreground(
    labels: np.ndarray, boxes: Mapping[int, tuple[Window, np.ndarray]], points: np.ndarray
) -> np.ndarray:
    if not boxes:
        return labels
    # This imports Numba, which masks and outlines do not need.
    from pc_completion.images.foreground import extract_foreground

    is_labelled = labels > 0
    indices = extract_foreground(np.where(is_labelled[..., None], np.nan, points), list(boxes.values()))
    labels = np.where(is_labelled, labels, np.array([0, *boxes], np.uint32)[indices])
    # A flat object, such as a sheet on a table, has no foreground. It keeps its box.
    for label, (window, is_inside) in boxes.items():
        if not (labels[window] == label).any():
            labels[window][is_inside & (labels[window] == 0)] = label
    return labels


def _rasterise_polygon(vertices: np.ndarray, shape: tuple[int, ...]) -> tuple[Window, np.ndarray]:
    """Return the polygon's window in an image of `shape`, and which pixels of the window are inside it."""
    if np.isfinite(vertices).all():
        vertices = vertices.clip(-_MAX_COORDINATE, _MAX_COORDINATE)
        left, top = np.ceil(vertices.min(axis=0) - 1e-6).clip(0, shape[::-1]).astype(int).tolist()
        right, bottom = np.floor(vertices.max(axis=0) + 1 + 1e-6).clip(0, shape[::-1]).astype(int).tolist()
        if right > left and bottom > top:
            image = Image.new("1", (right - left, bottom - top))
            ImageDraw.Draw(image).polygon(np.rint(vertices - (left, top)).ravel().tolist(), fill=1, outline=1)
            return (slice(top, bottom), slice(left, right)), np.asarray(image)
    return (slice(0, 0), slice(0, 0)), np.zeros((0, 0), bool)
