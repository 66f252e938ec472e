import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from pc_completion.images.regions import Region, label_regions
from pc_completion.images.view import deproject_view
from tests.engine.images.frames import CAMERA, DEPTH, LABELS, POINTS, compute_iou, load_real_frames
from tests.engine.tabletop import render_tabletop


def create_box(left, top, right, bottom, is_box=True):
    return Region(np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float), is_box)


def create_bounding_boxes(labels, margin=0):
    return {
        label: create_box(
            columns.start - margin, rows.start - margin, columns.stop - 1 + margin, rows.stop - 1 + margin
        )
        for label, (rows, columns) in enumerate(ndimage.find_objects(labels.astype(int)), 1)
    }


@pytest.mark.parametrize("margin", [0, 6])
def test_box_becomes_foreground_object(margin):
    labels = label_regions(create_bounding_boxes(LABELS, margin), POINTS)
    for label in (1, 2, 3):
        assert compute_iou(labels == label, label == LABELS) > 0.9
        assert (LABELS[labels == label] == label).mean() > 0.99


def test_box_gives_volume_of_clean_mask(completer):
    def compute_volumes(labels):
        objects = [POINTS[labels == label] for label in (1, 2, 3)]
        results = completer.complete(objects, sensor=(0, 0, 0), scene=POINTS[labels == 0])
        return np.array([np.prod(result.box.size) for result in results])

    labels = label_regions(create_bounding_boxes(LABELS, margin=3), POINTS)
    np.testing.assert_allclose(compute_volumes(labels), compute_volumes(LABELS), rtol=0.25)


def test_overlapping_boxes_exclude_neighbours():
    points, expected = render_tabletop(
        [(0, 0, 0.06, 0.2), (-0.15, 0.04, 0.03, 0.1), (0.15, -0.07, 0.04, 0.25)]
    )
    boxes = create_bounding_boxes(expected)
    for detected_labels in ((1, 2, 3), (1,), (3,)):
        labels = label_regions({label: boxes[label] for label in detected_labels}, points)
        assert min(compute_iou(labels == label, expected == label) for label in detected_labels) > 0.85


def test_filled_box_in_mask_becomes_foreground_object():
    mask = np.where(LABELS == 2, 0, LABELS)
    mask[ndimage.find_objects(LABELS)[1]] = 2
    labels = deproject_view(DEPTH, CAMERA, mask).labels
    assert (LABELS[labels == 2] == 2).mean() > 0.99 and compute_iou(labels == 2, LABELS == 2) > 0.9
    np.testing.assert_array_equal(labels == 1, LABELS == 1)


def test_outline_and_box_of_flat_object_keep_all_pixels():
    labels = label_regions(
        {5: create_box(10, 200, 39, 219, is_box=False), 6: create_box(50, 200, 79, 219)}, POINTS
    )
    assert (labels[200:220, 10:40] == 5).all() and (labels[200:220, 50:80] == 6).all()
    assert np.count_nonzero(labels) == 2 * 600


def test_box_of_rough_object_keeps_its_points():
    """Foliage has discontinuities everywhere, and only one smooth leaf here."""
    points, window = POINTS.copy(), np.s_[150:210, 130:190]
    scales = np.random.default_rng(0).uniform(0.7, 0.85, (60, 60, 1))
    scales[25:35, 25:35] = 0.8
    points[window] *= scales
    assert (label_regions({1: create_box(130, 150, 189, 209)}, points)[window] == 1).mean() > 0.9


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(*[st.floats(-20, 100) | st.floats()] * 4, st.booleans()), max_size=4), st.floats(0, 1)
)
def test_arbitrary_regions_label_only_enclosed_pixels(boxes, invalid_fraction):
    points = POINTS[::4, ::4].copy()
    points[np.random.default_rng(0).random(points.shape[:2]) < invalid_fraction] = np.nan
    regions = {label: create_box(*box) for label, box in enumerate(boxes, 1)}
    labels = label_regions(regions, points)
    for label in np.unique(labels[labels > 0]):
        pixels, vertices = np.argwhere(labels == label)[:, ::-1], regions[label].vertices
        assert (pixels >= vertices.min(axis=0) - 1).all() and (pixels <= vertices.max(axis=0) + 1).all()


def test_boxes_of_real_frames_recover_masks(shared_data):
    ious = []
    for depth, expected, camera in load_real_frames(shared_data, 2):
        labels = label_regions(create_bounding_boxes(expected), deproject_view(depth, camera).points)
        labels, expected = labels[depth > 0], expected[depth > 0]
        ious += [compute_iou(labels == label, expected == label) for label in range(1, expected.max() + 1)]
    assert np.mean(ious) > 0.8
