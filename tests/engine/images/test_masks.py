import numpy as np
import pytest
from PIL import Image

from pc_completion.errors import CompletionError
from pc_completion.images.camera import CameraModel
from pc_completion.images.masks import MaskAligner, decode_mask, resize_nearest
from pc_completion.images.view import deproject_view
from tests.engine.images.frames import CAMERA, DEPTH, LABELS, compute_iou, load_real_frames


def create_square_mask(labels, layout, size=160):
    if layout != "stretched":
        padding = labels.shape[1] - labels.shape[0]
        top = padding // 2 if layout == "centred" else 0
        labels = np.pad(labels, ((top, padding - top), (0, 0)))
    return resize_nearest(labels, (size, size))


@pytest.mark.parametrize("resampling", ["BILINEAR", "BICUBIC", "LANCZOS"])
@pytest.mark.parametrize("factor", [2, 4, 8])
def test_interpolated_binary_mask_is_one_object(resampling, factor):
    small = Image.fromarray(np.uint8(255) * (LABELS == 2)[factor // 2 :: factor, factor // 2 :: factor])
    mask = np.asarray(small.resize((320, 240), Image.Resampling[resampling]))
    expected = resize_nearest(np.asarray(small), mask.shape) > 0
    for image in (mask, np.dstack([mask] * 3), mask / np.float32(255)):
        labels = decode_mask(image)
        assert len(np.unique(labels)) == 2 and compute_iou(labels > 0, expected) > 0.9


def test_instance_ids_beside_255_are_preserved():
    mask = np.uint8([0, 254, 255, 1])[LABELS]
    mask[5:60, 5] = 7
    np.testing.assert_array_equal(decode_mask(mask), mask)
    thin_instance = np.where((mask == 255) | (mask == 7), mask, 0)
    np.testing.assert_array_equal(decode_mask(thin_instance), thin_instance)


def test_colours_are_instance_ids():
    palette = np.uint8([[0, 0, 0], [1, 0, 7], [2, 0, 7], [7, 0, 1]])
    np.testing.assert_array_equal(
        decode_mask(palette[LABELS]), np.array([0, 0x10007, 0x20007, 0x70001])[LABELS]
    )


def test_negative_and_nan_values_are_background():
    for background in (np.int32(-1), np.float32(np.nan), np.uint32(2**32 - 1)):
        np.testing.assert_array_equal(decode_mask(np.where(LABELS, LABELS, background)), LABELS)


def test_fractional_ids_are_rejected():
    with pytest.raises(CompletionError, match="not whole numbers"):
        decode_mask(LABELS * 1.5)


@pytest.mark.parametrize("layout", ["centred", "top-left", "stretched"])
@pytest.mark.parametrize("height", [240, 180])
def test_square_mask_is_aligned(layout, height):
    rows = slice(120 - height // 2, 120 + height // 2)
    depth, labels = DEPTH[rows], LABELS[rows]
    camera = CameraModel(CAMERA.focal_length, (159.5, (height - 1) / 2))
    view = deproject_view(depth, camera, create_square_mask(labels, layout))
    assert min(compute_iou(view.labels == label, labels == label) for label in (1, 2, 3)) > 0.85


def test_undetermined_layout_is_rejected_or_taken_from_previous_mask():
    mask, flat_depth, aligner = create_square_mask(LABELS, "centred"), np.ones_like(DEPTH), MaskAligner()
    with pytest.raises(CompletionError, match="mask is 160 x 160 and the depth image 320 x 240"):
        aligner.align(mask, flat_depth)
    expected = aligner.align(mask, DEPTH)
    np.testing.assert_array_equal(aligner.align(mask, flat_depth), expected)


@pytest.mark.parametrize("layout", ["centred", "top-left", "stretched"])
def test_square_masks_of_real_frames_are_never_misaligned(shared_data, layout):
    rejected_count = 0
    for depth, labels, camera in load_real_frames(shared_data, 3):
        try:
            view = deproject_view(depth, camera, create_square_mask(labels, layout, 640))
        except CompletionError:
            rejected_count += 1
        else:
            assert compute_iou(view.labels > 0, labels > 0) > 0.97
    assert rejected_count <= 2
