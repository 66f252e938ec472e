"""The mask node's logic, without ROS."""

import itertools
import struct
from types import SimpleNamespace

import numpy as np
import pytest

from pc_completion.errors import CompletionError
from pc_completion.images.masks import MaskAligner
from pc_completion.records import get_positions
from pc_completion_ros.conversions.camera_info import is_rectified_topic
from pc_completion_ros.masking.labelling import LabelledFrame
from pc_completion_ros.masking.pairing import MAX_QUEUED_PAIR_COUNT, MaskPairer, PairQueue
from pc_completion_ros.sensor_settings import MaskSettings, SegmenterSettings
from tests.ros.cloud_bytes import replace_attributes
from tests.ros.images import (
    CAMERA_INFO,
    DEPTH,
    EXPECTED_POINTS,
    MASK,
    create_camera_info,
    create_header,
    create_image,
    create_png_image,
)
from tests.ros.test_settings import ROOT, format_parameter_table

SETTINGS = MaskSettings()
MILLIMETRES = (DEPTH * 1000).astype(np.uint16)


def create_rvl_image(pixels):
    integers, previous = [], 0
    runs = [list(run) for _, run in itertools.groupby([0, *pixels.ravel().tolist()], bool)]
    runs[0].pop()
    for zeros, values in itertools.zip_longest(runs[::2], runs[1::2], fillvalue=[]):
        integers += [len(zeros), len(values)]
        for value in values:
            integers.append(2 * (value - previous) if value >= previous else 2 * (previous - value) - 1)
            previous = value
    digits = ""
    for integer in integers:
        *continued, last = map(int, reversed(f"{integer:o}"))
        digits += "".join(f"{digit + 8:x}" for digit in continued) + str(last)
    words = np.frombuffer(bytes.fromhex(digits + "0" * (-len(digits) % 8)), ">u4").astype("<u4")
    data = bytes(12) + struct.pack("<II", *pixels.shape[::-1]) + words.tobytes()
    return SimpleNamespace(header=create_header(1), format="16UC1; compressedDepth rvl", data=data)


DEPTH_IMAGES = {
    "16UC1": create_image(MILLIMETRES, "16UC1"),
    "saturated": create_image(np.where(DEPTH, MILLIMETRES, 65535), "16UC1"),
    "32FC1 with NaN": create_image(np.where(DEPTH, DEPTH, np.nan), "32FC1"),
    "32FC1 with infinity": create_image(np.where(DEPTH, DEPTH, np.inf), "32FC1"),
    "32FC1 in millimetres": create_image(MILLIMETRES, "32FC1"),
    "padded and big-endian": create_image(MILLIMETRES, "16UC1", padding=5, big_endian=True),
    "PNG": create_png_image(MILLIMETRES, "16UC1; compressedDepth png", bytes(12)),
    # 4,455 is a multiple of each depth, so the quantisation of inverse depth is exact.
    "PNG of inverse depth": create_png_image(
        np.where(DEPTH, np.rint(4455 / DEPTH.clip(1)) - 99, 0).astype(np.uint16),
        "32FC1; compressedDepth",
        struct.pack("<iff", 0, 4455, -99),
    ),
    "RVL": create_rvl_image(MILLIMETRES),
}
MASK_IMAGES = {
    **{name: create_image(MASK, name) for name in ("mono8", "8UC1", "mono16", "16UC1", "32SC1", "32FC1")},
    "negative background": create_image(np.where(MASK, MASK, -1), "32SC1"),
    "padded rows": create_image(MASK, "mono16", padding=3),
    "half the size": create_image(MASK[::2, ::2], "mono8"),
    "stretched": create_image(MASK.repeat(3, axis=0).repeat(2, axis=1), "mono8"),
    "rgb8": create_image(MASK[..., None] * (0, 0, 1), "rgb8", padding=2),
    "bgra8": create_image(MASK[..., None] * (1, 0, 0, 1), "bgra8"),
    "PNG": create_png_image(MASK.astype(np.uint8)),
}


def label_frame(depth="16UC1", mask=MASK_IMAGES["mono8"], camera_info=CAMERA_INFO, is_rectified=False):
    frame = LabelledFrame(
        DEPTH_IMAGES.get(depth) if isinstance(depth, str) else depth, camera_info, SETTINGS, is_rectified
    )
    frame.add_mask(mask, MaskAligner())
    return frame


def assert_expected_points(frame):
    records = frame.pack_records()
    assert records.shape == DEPTH.shape
    points = np.column_stack([get_positions(records.ravel()), records["label"].ravel()])
    is_valid = DEPTH.ravel() > 0
    np.testing.assert_allclose(points[is_valid], EXPECTED_POINTS[is_valid], atol=1e-6)
    assert np.isnan(points[~is_valid, :3]).all()


@pytest.mark.parametrize("name", DEPTH_IMAGES)
def test_depth_encodings_give_identical_points(name):
    assert_expected_points(frame := label_frame(name))
    assert ["millimetres" in warning for warning in frame.warnings] == [True] * ("millimetres" in name)


@pytest.mark.parametrize("name", MASK_IMAGES)
def test_mask_encodings_give_identical_labels(name):
    assert_expected_points(label_frame(mask=MASK_IMAGES[name]))


@pytest.mark.parametrize(
    "camera_info",
    [
        replace_attributes(CAMERA_INFO, p=[0.0] * 12),
        create_camera_info(128, 96, 120.0, 100.0, 61.5, 45.5),
        replace_attributes(
            create_camera_info(640, 480, 60.0, 50.0, 330.5, 232.5),
            roi=SimpleNamespace(x_offset=300, y_offset=210, width=64, height=48),
        ),
    ],
    ids=["only K", "binned", "cropped"],
)
def test_intrinsics_are_scaled_to_depth_image(camera_info):
    assert_expected_points(frame := label_frame(camera_info=camera_info))
    assert frame.warnings == []


def test_distortion_is_removed_only_from_unrectified_images():
    camera_info = replace_attributes(CAMERA_INFO, d=[0.1, 0.0, 0.0, 0.0, 0.0])
    assert_expected_points(label_frame(camera_info=camera_info, is_rectified=True))
    x, y, z = get_positions(label_frame(camera_info=camera_info).pack_records())[0, 0]
    np.testing.assert_allclose(
        np.array([x, y]) * (1 + 0.1 * (x**2 + y**2) / z**2), EXPECTED_POINTS[0, :2], rtol=1e-5
    )
    assert is_rectified_topic("/camera/depth/image_rect_raw/compressedDepth")
    assert not is_rectified_topic("/direct/aligned_depth_to_color/image_raw")


def test_binary_masks_of_one_depth_image_get_distinct_labels():
    first, second = (create_image(255 * (label == MASK), "mono8") for label in (3, 255))
    frame = label_frame(mask=first)
    frame.add_mask(second, MaskAligner())
    frame.add_mask(first, MaskAligner())
    expected = np.select([MASK == 3, MASK == 255], [255, 256])
    np.testing.assert_array_equal(frame.pack_records()["label"][DEPTH > 0], expected[DEPTH > 0])


def test_colour_image_is_resized_and_packed():
    pixels = np.broadcast_to(np.uint8([0x33, 0x22, 0x11]), (96, 128, 3))
    colours = label_frame().pack_records(create_image(pixels, "bgr8"))["rgb"]
    assert (colours.view("<u4") == 0xFF112233).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mask": replace_attributes(MASK_IMAGES["mono8"], encoding="yuv422")}, "the mask is yuv422"),
        ({"mask": replace_attributes(MASK_IMAGES["mono8"], data=b"123")}, "the mask has 3 bytes"),
        ({"mask": create_image(MASK / 7, "32FC1")}, "not whole numbers"),
        ({"mask": replace_attributes(MASK_IMAGES["mono8"], header=create_header(1, "other"))}, "aligned"),
        ({"camera_info": replace_attributes(CAMERA_INFO, k=[0.0] * 9, p=[0.0] * 12)}, "not calibrated"),
        ({"camera_info": create_camera_info(64, 48, 120.0, 100.0, 63.5, 35.5)}, "principal point"),
        ({"depth": replace_attributes(DEPTH_IMAGES["PNG"], format="jpeg")}, "expected compressedDepth"),
        ({"depth": replace_attributes(DEPTH_IMAGES["PNG"], data=DEPTH_IMAGES["PNG"].data[:90])}, "valid PNG"),
        (
            {"depth": replace_attributes(DEPTH_IMAGES["RVL"], data=DEPTH_IMAGES["RVL"].data[:-40])},
            "valid RVL",
        ),
        ({"depth": replace_attributes(DEPTH_IMAGES["RVL"], data=b"\xff" * 40)}, "claims 4294967295 x"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(arguments, message):
    with pytest.raises(CompletionError, match=message):
        label_frame(**arguments)


def match_stamps(*events):
    """Add ("depth" or "mask", seconds) events in order, and return the (mask, depth) stamps of the pairs."""
    pairer, pairs = MaskPairer(), []
    for topic, seconds in events:
        message = SimpleNamespace(header=create_header(seconds), seconds=seconds)
        pairer.depth_images.add(message, SETTINGS) if topic == "depth" else pairer.add_mask(message)
        pairs += [(mask.seconds, depth and depth.seconds) for mask, depth in pairer.pop_pairs(SETTINGS)]
    return pairs


def test_mask_is_paired_with_nearest_depth_image():
    stream = [("depth", 10 + index / 100) for index in range(200)]
    assert match_stamps(*stream, ("mask", 10.5)) == [(10.5, 10.5)], "late mask"
    assert match_stamps(stream[0], ("mask", 10.009), *stream[1:]) == [(10.009, 10.01)], "early mask"
    assert match_stamps(*stream, ("depth", 20), ("mask", 10.5)) == [(10.5, None)], "expired depth image"
    assert match_stamps(*stream, ("depth", 1), ("mask", 1)) == [(1, 1)], "time jump"
    assert match_stamps(*[("mask", 5)] * 266) == [(5, None)] * 10, "bounded queue"


def create_backlog():
    """Return a queue with frame A in progress and two masks each of B and C, and the counts of its drops."""
    drop_counts = []
    queue = PairQueue(lambda cause, count: drop_counts.append(count))
    for mask, depth in enumerate("AABBCC"):
        queue.push(mask, depth, now=0.1 * mask, max_wait=0.5)
    assert queue.pop(now=0.5, max_wait=0.5) == (0, "A") and drop_counts == []
    return queue, drop_counts


def pop_all(queue, now):
    return list(iter(lambda: queue.pop(now, max_wait=0.5), None))


def test_overloaded_queue_skips_to_latest_frame_and_finishes_current_one():
    queue, drop_counts = create_backlog()
    queue.push(6, "C", now=0.7, max_wait=0.5)
    assert drop_counts == [2]
    assert pop_all(queue, now=0.7) == [(1, "A"), (4, "C"), (5, "C"), (6, "C")]


def test_backlog_expires_when_input_stops():
    queue, drop_counts = create_backlog()
    assert pop_all(queue, now=9.0) == [(1, "A"), (4, "C"), (5, "C")]
    assert drop_counts == [2]


def test_queue_overflow_is_counted():
    queue, drop_counts = create_backlog()
    for mask in range(MAX_QUEUED_PAIR_COUNT):
        queue.push(mask, "D", now=0.5, max_wait=0.5)
    assert sum(drop_counts) == 5 and len(pop_all(queue, now=0.5)) == MAX_QUEUED_PAIR_COUNT


@pytest.mark.parametrize("settings_class", [MaskSettings, SegmenterSettings])
def test_docs_contain_parameter_table(settings_class):
    table = format_parameter_table(settings_class)
    assert table in (ROOT / "docs" / "sensors.md").read_text() + "\n", f"expected:{table}"
