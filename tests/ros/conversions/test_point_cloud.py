import os
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pc_completion.errors import CompletionError
from pc_completion.records import get_positions, pack_objects
from pc_completion_ros.bags.messages import decode_message
from pc_completion_ros.conversions.point_cloud import (
    create_cloud_layout,
    read_points,
    read_segments,
    unpack_records,
)
from pc_completion_ros.settings import Settings
from tests.ros.cloud_bytes import (
    BOTH,
    DATATYPE_CODES,
    EMPTY,
    LABELLED,
    MALFORMED,
    ONE,
    SAME_AS_CLEAN,
    TWO,
    XYZ,
    create_labelled_cloud,
    create_raw_cloud,
    replace_attributes,
)

fuzz_settings = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 100)), derandomize=True, deadline=None, database=None
)


def read_objects(cloud, **options):
    segments = read_segments(cloud, Settings(**options))
    return dict(zip(segments.labels, segments.objects, strict=True))


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_equivalent_layouts_decode_identically(name):
    np.testing.assert_equal(read_objects(SAME_AS_CLEAN[name]), {0: ONE})


@pytest.mark.parametrize("name", EMPTY)
def test_empty_cloud_has_no_objects(name):
    assert read_objects(EMPTY[name]) == {}


@pytest.mark.parametrize("name", LABELLED)
def test_points_are_split_by_label(name):
    cloud, labels = LABELLED[name]
    expected = {label: points for label, points in zip(labels, (ONE, TWO), strict=True) if label is not None}
    np.testing.assert_equal(read_objects(cloud), expected)


@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_cloud_is_rejected_with_bounded_memory(name):
    cloud, cause = MALFORMED[name]
    tracemalloc.start()
    try:
        with pytest.raises(CompletionError, match=cause):
            read_objects(cloud)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5 * len(cloud.data) + 1_000_000


def test_label_field_and_label_zero_parameters():
    labels = np.repeat([0, 5], len(ONE))
    assert list(read_objects(create_labelled_cloud(BOTH, labels, "track"), label_field="track")) == [0, 5]
    assert list(read_objects(create_labelled_cloud(BOTH, labels), label_zero="background")) == [5]
    assert list(read_objects(create_labelled_cloud(BOTH, labels, height=40), label_zero="object")) == [0, 5]
    with pytest.raises(
        CompletionError, match="label_field is track, but the cloud's fields are x, y, z, label"
    ):
        read_objects(create_labelled_cloud(BOTH, labels), label_field="track")


def test_background_and_colours_are_returned():
    fields = (*XYZ, ("label", 12, "u4"), ("rgb", 16, "f4"))
    colours = np.arange(len(BOTH), dtype=np.uint32) | np.uint32(0xFF000000)
    cloud = create_raw_cloud(
        BOTH, fields, height=40, label=np.repeat([0, 5], len(ONE)), rgb=colours.view(np.float32)
    )
    segments = read_segments(cloud, Settings())
    np.testing.assert_equal((segments.background, segments.objects), (ONE, [TWO]))
    np.testing.assert_equal(segments.colours, [np.arange(len(ONE), len(BOTH))])
    np.testing.assert_equal(read_points(cloud, len(BOTH)), BOTH)


def test_size_limits_are_inclusive():
    cloud = create_labelled_cloud(BOTH, np.repeat([1, 2], len(ONE)))
    assert list(read_objects(cloud, max_objects=2, max_points=len(BOTH))) == [1, 2]


def test_float32_far_from_the_origin_is_completed_in_float64():
    assert read_objects(create_raw_cloud(ONE))[0].dtype == np.float32
    assert read_objects(create_raw_cloud(ONE - [0, 9000, 0]))[0].dtype == np.float64


def test_real_lidar_sweep_is_decoded(shared_data):
    cloud = decode_message((shared_data / "messages" / "lidar_32_rings.cdr").read_bytes())
    assert read_objects(cloud)[0].shape == (64_000 - 4_578, 3)


@fuzz_settings
@given(st.data())
def test_random_layouts_match_reference_decoder(data):
    draw = data.draw
    height, width = draw(st.integers(1, 4)), draw(st.integers(2, 6))
    dtypes = {axis: draw(st.sampled_from(["f4", "f8"])) for axis in "xyz"}
    dtypes |= {
        "label": draw(st.sampled_from(sorted(DATATYPE_CODES))),
        "other": draw(st.sampled_from(sorted(DATATYPE_CODES))),
    }
    fields, end = [], 0
    for name in draw(st.permutations(list(dtypes))):
        fields.append((name, end + draw(st.integers(0, 3)), dtypes[name]))
        end = fields[-1][1] + np.dtype(dtypes[name]).itemsize
    coordinate = st.sampled_from([0.0, 0.0, 1.5, -2.25, 7.0, np.nan, np.inf])
    list_size = {"min_size": height * width, "max_size": height * width}
    points = np.array(draw(st.lists(st.tuples(coordinate, coordinate, coordinate), **list_size)))
    labels = draw(st.lists(st.integers(0, 3), **list_size))
    cloud = create_raw_cloud(
        points,
        fields,
        point_step=end + draw(st.integers(0, 5)),
        height=height,
        row_padding=draw(st.integers(0, 9)),
        big_endian=draw(st.booleans()),
        label=labels,
    )
    expected = {}
    is_origin_valid = np.count_nonzero((points == 0).all(axis=1)) == 1
    for point, label in zip(points, labels, strict=True):
        if np.isfinite(point).all() and (point.any() or is_origin_valid) and (label or height == 1):
            expected.setdefault(label, []).append(point)
    np.testing.assert_equal(read_objects(cloud), {label: np.array(rows) for label, rows in expected.items()})


@fuzz_settings
@given(st.data())
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_corrupted_cloud_raises_only_completion_error(data):
    draw = data.draw
    number = st.integers(0, 40) | st.integers(0, 2**32 - 1)
    cloud = create_labelled_cloud(
        ONE[:12],
        np.arange(12) % 3,
        kind=draw(st.sampled_from(sorted(DATATYPE_CODES))),
        height=draw(st.sampled_from([1, 3])),
    )
    cloud.data = draw(
        st.just(cloud.data) | st.binary(min_size=len(cloud.data), max_size=len(cloud.data)) | st.binary()
    )
    sizes = st.sampled_from(["width", "height", "point_step", "row_step"])
    cloud = replace_attributes(
        cloud, is_bigendian=draw(st.booleans()), **draw(st.dictionaries(sizes, number, max_size=2))
    )
    for index in draw(st.lists(st.integers(0, 3), max_size=3)):
        corruption = st.dictionaries(
            st.sampled_from(["offset", "datatype", "count"]), st.integers(0, 12) | number
        )
        cloud.fields[index] = replace_attributes(cloud.fields[index], **draw(corruption))
    try:
        objects = read_objects(cloud)
    except CompletionError:
        return
    assert sum(map(len, objects.values())) <= cloud.width * cloud.height
    assert all(
        0 <= label < 2**32 and len(points) and np.isfinite(points).all() for label, points in objects.items()
    )


@fuzz_settings
@given(
    st.dictionaries(st.integers(0, 2**32 - 2), st.integers(1, 30), max_size=4),
    st.floats(-1e7, 1e7) | st.floats(-1e4, 1e4),
)
def test_round_trip_error_is_below_half_a_millimetre(sizes, offset):
    objects = {label: ONE[:size].astype(float) + offset for label, size in sizes.items()}
    records = pack_objects(list(objects), list(objects.values()))
    cloud = SimpleNamespace(data=records.tobytes(), **create_cloud_layout(records, SimpleNamespace))
    decoded = read_objects(cloud)
    assert list(decoded) == sorted(objects)
    for label, points in objects.items():
        np.testing.assert_allclose(decoded[label], points, rtol=0, atol=5e-4)
    np.testing.assert_equal(get_positions(unpack_records(cloud)), get_positions(records))
    assert abs(offset) > 8000 or records.dtype["x"] == np.float32
