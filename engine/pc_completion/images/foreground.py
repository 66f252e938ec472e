"""Extract the foreground object inside each 2D box from an organised cloud.

The image is cut into patches at large background planes, depth discontinuities and concave creases. A patch
belongs to a box only if the box contains it, because the table and the neighbours continue beyond the box.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from pc_completion.geometry.planes import find_planes

Box = tuple[tuple[slice, slice], np.ndarray]
"""A window of the image, and which pixels of the window are inside the box."""

# Lengths are fractions of the range, with which both sensor noise and pixel size grow.
_PLANE_TOLERANCE = 0.008
_MIN_PLANE_TOLERANCE = 0.002
_DISCONTINUITY = 0.012
_CREASE_RADIUS = 0.007
_MAX_EDGE_DISTANCE = 0.04
_MAX_SLOPE = 4.0
_MIN_CREASE_ANGLE = np.radians(35)
_MAX_PLANE_COUNT = 3
_PLANE_SAMPLE_COUNT = 4000
_MIN_PLANE_FRACTION = 0.15
_CONTEXT_MARGIN_FRACTION = 0.08
# The fraction of a patch that a box must contain, with a margin in proportion to the box's size.
_MIN_CONTAINED_FRACTION = 0.85
_BOX_MARGIN_FRACTION = 0.04
# A box gets the part of a larger patch inside it, if contained patches cover less than this of the box.
_MIN_COVERAGE = 0.3
_MIN_FRAGMENT_COVERAGE = 0.02
# The maximum distance of a patch from the main patch of its box, in box diagonals.
_MAX_PATCH_DISTANCE = 0.7
_MAX_EDGE_PIXEL_RATIO = 1.0


@np.errstate(invalid="ignore", divide="ignore")
def extract_foreground(points: np.ndarray, boxes: Sequence[Box]) -> np.ndarray:
    """Assign each pixel to the object of one box, or to the background.

    Args:
        points: (H, W, 3) float32 points in the optical frame, in metres, NaN for no return.
        boxes: The boxes, none of them empty.

    Returns:
        (H, W) int32: 0 for background, else 1 + the index of the box.
    """
    result = np.zeros(points.shape[:2], np.int32)
    is_boxed = np.zeros(result.shape, bool)
    for window, is_inside in boxes:
        is_boxed[window] |= is_inside
    is_valid = np.isfinite(points[..., 0])
    pixel_angle = _estimate_pixel_angle(points)
    if not (is_boxed & is_valid).any() or not pixel_angle > 0:
        return result

    margin = round(_CONTEXT_MARGIN_FRACTION * max(result.shape))
    crop = _expand_window(ndimage.find_objects(is_boxed.view(np.uint8))[0], margin, margin)
    is_candidate = is_valid[crop] & ~_find_background_planes(points[crop], is_valid[crop], is_boxed[crop])
    is_edge = _find_discontinuities(points[crop][..., 2], pixel_angle)
    is_edge |= _find_concave_creases(points[crop], is_valid[crop], pixel_angle)
    patches = np.zeros(result.shape, np.int32)
    patches[crop], _ = ndimage.label(is_candidate & ~is_edge)

    background_marker = len(boxes) + 1
    markers = _assign_patches(patches, points, boxes, pixel_angle, background_marker)[crop]
    markers[is_candidate & is_edge & ~is_boxed[crop]] = background_marker
    is_unassigned = is_candidate & (markers == 0)
    is_source = ndimage.maximum_filter(is_unassigned, 5) & (markers > 0)
    if is_source.any():
        unassigned_points = points[crop][is_unassigned]
        distances, indices = KDTree(points[crop][is_source], balanced_tree=False).query(unassigned_points)
        # A flying pixel on a discontinuity is far from both surfaces.
        is_far = distances > _MAX_EDGE_DISTANCE * unassigned_points[:, 2]
        markers[is_unassigned] = np.where(is_far & is_edge[is_unassigned], 0, markers[is_source][indices])
    owners = np.zeros(result.shape, np.int32)
    owners[crop] = markers
    is_rough = np.zeros(result.shape, bool)
    is_rough[crop] = is_candidate & is_edge
    for number, (window, is_inside) in enumerate(boxes, 1):
        is_object = is_inside & (owners[window] == number)
        is_unclaimed = is_inside & is_rough[window] & np.isin(owners[window], (0, background_marker))
        # So many points without a patch are not the edges of neighbours, but a rough object such as a plant.
        if is_unclaimed.sum() > _MAX_EDGE_PIXEL_RATIO * np.count_nonzero(is_object & ~is_rough[window]):
            is_object |= is_unclaimed
        result[window][is_object] = number
    return result


def _estimate_pixel_angle(points: np.ndarray) -> float:
    """Return the angle between neighbouring pixels in radians, or 0 if no two are valid."""
    steps = np.abs(np.diff(points[::4, :, 0] / points[::4, :, 2], axis=1))
    steps = steps[np.isfinite(steps)]
    return float(np.median(steps)) if len(steps) else 0.0


def _expand_window(window: tuple[slice, ...], row_margin: int, column_margin: int) -> tuple[slice, slice]:
    rows, columns = window
    return (
        slice(max(rows.start - row_margin, 0), rows.stop + row_margin),
        slice(max(columns.start - column_margin, 0), columns.stop + column_margin),
    )


def _find_background_planes(points: np.ndarray, is_valid: np.ndarray, is_boxed: np.ndarray) -> np.ndarray:
    """Return which pixels lie on a plane that covers much of the area outside the boxes."""
    is_plane = np.zeros(is_valid.shape, bool)
    background = points[is_valid & ~is_boxed]
    samples = background[:: len(background) // _PLANE_SAMPLE_COUNT + 1]
    distance = float(np.median(points[..., 2][is_valid & is_boxed]))
    for plane in find_planes(samples, _PLANE_TOLERANCE * distance, _MAX_PLANE_COUNT):
        tolerance = np.clip(3 * plane.deviation, _MIN_PLANE_TOLERANCE * distance, _PLANE_TOLERANCE * distance)
        if np.mean(np.abs(plane.compute_heights(samples)) < tolerance) < _MIN_PLANE_FRACTION:
            continue
        # A plane also cuts through objects, in strips that do not join its surface outside the boxes.
        components, count = ndimage.label(np.abs(plane.compute_heights(points)) < tolerance)
        is_surface = np.bincount(components[~is_boxed], minlength=count + 1) > 0
        is_surface[0] = False
        is_plane |= is_surface[components]
    return is_plane


def _find_discontinuities(depth: np.ndarray, pixel_angle: float) -> np.ndarray:
    """Return the pixels with a large depth step to one of their four neighbours."""
    steps = np.zeros(depth.shape, np.float32)
    for values, result in ((depth, steps), (depth.T, steps.T)):
        differences = np.abs(values[1:] - values[:-1])
        np.fmax(result[1:], differences, out=result[1:])
        np.fmax(result[:-1], differences, out=result[:-1])
    return steps > depth * max(_DISCONTINUITY, _MAX_SLOPE * pixel_angle)


def _find_concave_creases(points: np.ndarray, is_valid: np.ndarray, pixel_angle: float) -> np.ndarray:
    """Return the pixels where the surface bends towards the camera, along a row or a column."""
    radius = max(round(_CREASE_RADIUS / pixel_angle), 2)
    window_size = radius - 1 + radius % 2
    weights = ndimage.uniform_filter(is_valid.astype(np.float32), window_size)
    smoothed = np.stack(
        [ndimage.uniform_filter(np.where(is_valid, points[..., axis], 0), window_size) for axis in range(3)]
    )
    smoothed = np.where(weights > 0.25, smoothed / weights, np.nan)
    is_crease = np.zeros(is_valid.shape, bool)
    for values, result in ((smoothed, is_crease), (smoothed.transpose(0, 2, 1), is_crease.T)):
        chords = values[:, radius:] - values[:, :-radius]
        chords /= np.sqrt((chords * chords).sum(axis=0))
        bends = chords[:, radius:] - chords[:, :-radius]
        is_sharp = (bends * bends).sum(axis=0) > (2 * np.sin(_MIN_CREASE_ANGLE / 2)) ** 2
        result[radius:-radius] |= is_sharp & ((bends * values[:, radius:-radius]).sum(axis=0) < 0)
    return is_crease


def _assign_patches(
    patches: np.ndarray, points: np.ndarray, boxes: Sequence[Box], pixel_angle: float, background_marker: int
) -> np.ndarray:
    """Return (H, W) markers: 1 + a box's index, `background_marker`, or 0 for undecided."""
    is_patch = patches > 0
    patch_count, indices = int(patches.max()) + 1, patches[is_patch]
    sizes = np.bincount(indices, minlength=patch_count).clip(min=1)
    sums = [np.bincount(indices, coordinates, patch_count) for coordinates in points[is_patch].T]
    centroids = np.stack(sums, axis=1) / sizes[:, None]

    owners, costs = np.full(patch_count, background_marker, np.int32), np.full(patch_count, np.inf)
    is_claimed, shared_patches, fragmented_boxes = np.zeros(patch_count, bool), [], set()
    # Small boxes go first: a large box may contain a whole small object, but not the reverse.
    for index in sorted(range(len(boxes)), key=lambda index: boxes[index][1].sum()):
        window, is_inside = boxes[index]
        margins = [round(_BOX_MARGIN_FRACTION * side) + 1 for side in is_inside.shape]
        is_contained = (
            np.bincount(patches[_expand_window(window, *margins)].ravel(), minlength=patch_count)
            >= _MIN_CONTAINED_FRACTION * sizes
        )
        row_weights, column_weights = (np.bartlett(side + 2)[1:-1] for side in is_inside.shape)
        weights = np.outer(row_weights, column_weights)[is_inside]
        scores = np.bincount(patches[window][is_inside], weights, patch_count)
        scores[0] = 0
        is_contained &= scores > 0
        scores[is_claimed] *= 0.01
        if not scores.any():
            continue
        main_patch = int((scores * is_contained).argmax())
        if scores[is_contained].sum() < _MIN_COVERAGE * scores.sum():
            shared_patches.append((index, int(scores.argmax())))
            if scores[main_patch] < _MIN_FRAGMENT_COVERAGE * scores.sum() or not is_contained[main_patch]:
                main_patch = int(scores.argmax())
            else:
                fragmented_boxes.add(index)
        is_main = patches[window] == main_patch
        centre = points[window][is_main].mean(axis=0)
        diagonal = np.hypot(*is_inside.shape) * pixel_angle * centre[2]
        box_costs = np.linalg.norm(centroids - centre, axis=1) / diagonal
        is_member = is_contained & (box_costs < np.minimum(costs, _MAX_PATCH_DISTANCE))
        is_member &= ~is_claimed
        owners[is_member], costs[is_member] = index + 1, box_costs[is_member]
        is_claimed[main_patch] = is_contained[main_patch]
    owners[0] = 0
    markers = owners[patches]
    for index, patch in shared_patches:
        # The box is mostly covered by another detected object, and has a visible part that is separate.
        if index in fragmented_boxes and owners[patch] != background_marker:
            continue
        window, is_inside = boxes[index]
        is_shared = is_inside & (patches[window] == patch)
        # Where two boxes overlap on one patch, the nearest decided point in 3D decides.
        markers[window][is_shared] = np.where(markers[window][is_shared] == owners[patch], index + 1, 0)
    return markers
