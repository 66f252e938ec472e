import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pc_completion.errors import CompletionError
from pc_completion.preprocessing.labels import select_label_field, split_by_label


def sample_box(centre, size=0.1, point_count=500, seed=0):
    offsets = np.random.default_rng(seed).uniform(-0.5, 0.5, (point_count, 3))
    return (offsets * size + centre).astype(np.float32)


PARTS = [sample_box((0.3 * index, 0, 1), seed=index) for index in range(3)]
POINTS = np.concatenate(PARTS)


def repeat_per_part(values, dtype):
    return np.repeat(np.array(values, dtype), len(PARTS[0]))


@pytest.mark.parametrize(
    ("labels", "dtype", "options", "expected_parts"),
    [
        ((7, 0, 3), "u4", {}, {0: 1, 3: 2, 7: 0}),
        ((7, 0, 3), ">u2", {"organised": True}, {3: 2, 7: 0}),
        ((7, 0, 3), "f4", {"label_zero": "background"}, {3: 2, 7: 0}),
        ((7, 0, 3), "u1", {"organised": True, "label_zero": "object"}, {0: 1, 3: 2, 7: 0}),
        ((-1, 0, 1), "i4", {"organised": True}, {0: 1, 1: 2}),
        ((-1, 0, 1), "f8", {"organised": True}, {0: 1, 1: 2}),
        ((2**32 - 1, 0, 1), "u4", {"organised": True}, {0: 1, 1: 2}),
        ((-1, 0, 1), "i4", {"organised": True, "label_zero": "background"}, {1: 2}),
        ((255, 0, 1), "u1", {"organised": True}, {1: 2}),
        ((255, 0, 0), "u1", {"organised": True}, {255: 0}),
        ((7, 0, 3), "u4", {"ignored_labels": [0, 7]}, {3: 2}),
        ((np.nan, 4, np.finfo("f4").max), "f4", {}, {4: 1}),
    ],
)
def test_split_assigns_every_point_to_an_object_or_the_background(labels, dtype, options, expected_parts):
    segments = split_by_label(POINTS, repeat_per_part(labels, dtype), **options)
    assert segments.labels == list(expected_parts)
    np.testing.assert_equal(segments.objects, [PARTS[index] for index in expected_parts.values()])
    background = [part for index, part in enumerate(PARTS) if index not in expected_parts.values()]
    np.testing.assert_equal(segments.background, np.concatenate(background) if background else None)


def test_split_drops_invalid_points_from_objects_and_background():
    invalid = np.float32([[np.nan, 0, 1], [0, np.inf, 1], [0, 0, 0]] * 2)
    labels = np.r_[0, 0, 0, 1, 1, 1, repeat_per_part((1, 2, 3), "u4")]
    segments = split_by_label(np.concatenate([invalid, POINTS]), labels, organised=True)
    np.testing.assert_equal(segments.objects, PARTS)
    assert segments.background is None


def test_unlabelled_cloud_is_one_object():
    segments = split_by_label(PARTS[0].reshape(20, -1, 3), None)
    assert (segments.labels, segments.background, segments.colours) == ([0], None, None)
    assert_array_equal(segments.objects[0], PARTS[0])


@pytest.mark.parametrize("alpha", [0, 0x7F, 0xFF])
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<u4", "<i4"])
def test_packed_colours_split_by_their_bits(alpha, dtype):
    colours = [0x2040E0, 0x80C020, 0xFFFFFF]
    packed = (repeat_per_part(colours, "u4") | np.uint32(alpha << 24)).astype(f"{dtype[0]}u4").view(dtype)
    segments = split_by_label(POINTS, packed, label_field="rgb", colours=packed)
    assert segments.labels == colours
    np.testing.assert_equal(segments.objects, PARTS)
    assert [set(values.tolist()) for values in segments.colours] == [{colour} for colour in colours]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ((1, 2, 3), {"max_objects": 2}, "3 objects, and max_objects is 2"),
        ((1, 2, 0.5), {}, "label 0.5 is not a whole number"),
        ((1, 2, 2**40), {}, "at most 32 bits"),
        ((1, 2, 3), {"label_zero": "noise"}, "label_zero is 'noise'"),
    ],
)
def test_split_rejects_invalid_arguments(labels, options, message):
    with pytest.raises(CompletionError, match=message):
        split_by_label(POINTS, repeat_per_part(labels, "f8"), **options)


def test_select_label_field_prefers_the_instance_to_the_class():
    assert select_label_field(["x", "label", "instance"]) == "instance"
    assert select_label_field(["x", "label", "instance"], "label") == "label"
    assert select_label_field(["x", "label"], "none") is None
    assert select_label_field(["x"]) is None
    with pytest.raises(CompletionError, match="label_field is track, but the cloud's fields are x, label"):
        select_label_field(["x", "label"], "track")
