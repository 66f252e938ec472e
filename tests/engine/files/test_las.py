import struct
import tracemalloc

import laspy
import numpy as np
import pytest
from laspy.vlrs.known import GeoKeyDirectoryVlr, GeoKeyEntryStruct, WktCoordinateSystemVlr
from numpy.testing import assert_allclose, assert_array_equal

from pc_completion.errors import CompletionError
from pc_completion.files import read_cloud, read_cloud_fields
from tests.engine.files.samples import POINTS, UTM

DEGREES_WKT = 'GEOGCS["WGS 84",UNIT["degree",0.0174532925199433]]'
FEET_WKT = f'PROJCS["State plane",{DEGREES_WKT},UNIT["foot",0.3048]]'


def write_las(path, points, point_format=3, records=()):
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = np.full(3, 1e-5), np.floor(points.min(axis=0))
    header.add_extra_dim(laspy.ExtraBytesParams("Instance", "i4"))
    header.vlrs.extend(records)
    cloud = laspy.LasData(header)
    cloud.x, cloud.y, cloud.z = points.T
    cloud["Instance"] = np.arange(len(points))
    cloud.red = np.full(len(points), 0xFFFF)
    cloud.blue = np.full(len(points), 0x2020)
    cloud.write(path)
    return path


def create_geo_keys(values):
    record = GeoKeyDirectoryVlr()
    record.geo_keys = [GeoKeyEntryStruct(key, 0, 1, value) for key, value in values.items()]
    record.geo_keys_header.number_of_keys = len(values)
    return record


@pytest.mark.parametrize(("name", "point_format"), [("a.las", 3), ("a.LAZ", 3), ("a.laz", 7)])
def test_points_and_fields_are_read(tmp_path, name, point_format):
    cloud = read_cloud_fields(write_las(tmp_path / name, UTM, point_format), ["instance", "rgb", "label"])
    assert_allclose(cloud.points, UTM, rtol=0, atol=1e-8)
    fields = {name: values.tolist() for name, values in cloud.fields.items()}
    assert fields == {"instance": [0, 1, 2, 3, 4], "rgb": [0xFF0020] * 5}


@pytest.mark.parametrize(
    ("record", "scales"),
    [
        (WktCoordinateSystemVlr(FEET_WKT), 0.3048),
        (WktCoordinateSystemVlr(f'COMPD_CS["",{FEET_WKT},VERT_CS["",UNIT["metre",1]]]'), (0.3048, 0.3048, 1)),
        (create_geo_keys({3076: 9003, 4099: 9001}), (1200 / 3937, 1200 / 3937, 1)),
        (create_geo_keys({3072: 2263, 4096: 5703}), (1200 / 3937, 1200 / 3937, 1)),
        (create_geo_keys({3072: 2263, 4096: 5103}), 1200 / 3937),
        (create_geo_keys({3072: 32633}), 1),
        (create_geo_keys({3072: 32767}), 1),
    ],
)
def test_stated_units_are_converted(tmp_path, record, scales):
    assert_allclose(read_cloud(write_las(tmp_path / "a.las", POINTS, records=[record])), POINTS * scales)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (WktCoordinateSystemVlr(DEGREES_WKT), "in degrees"),
        (create_geo_keys({1024: 2}), "in degrees"),
        (create_geo_keys({3076: 9014}), "unit EPSG:9014"),
        (create_geo_keys({3072: 4326}), "in degrees"),
        (create_geo_keys({3072: 1025}), "unknown system EPSG:1025"),
    ],
)
def test_other_units_are_rejected(tmp_path, record, cause):
    with pytest.raises(CompletionError, match=cause):
        read_cloud(write_las(tmp_path / "a.las", POINTS, records=[record]))


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("missing_bytes", [20, 38, 300])
def test_truncated_file_is_rejected(tmp_path, name, missing_bytes):
    path = write_las(tmp_path / name, POINTS)
    path.write_bytes(path.read_bytes()[:-missing_bytes])
    with pytest.raises(CompletionError, match=r"truncated or corrupt|declares 5 points"):
        read_cloud(path)


@pytest.mark.parametrize("offset", [96, 100, 107], ids=["data offset", "record count", "point count"])
@pytest.mark.parametrize("value", [29_000_000, 2**32 - 1])
def test_false_size_in_the_header_is_rejected_in_bounded_memory(tmp_path, offset, value):
    path = write_las(tmp_path / "a.las", POINTS)
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, offset, value)
    path.write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(CompletionError, match=r"a\.las"):
            read_cloud(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 10_000_000


def test_laz_of_several_chunks_equals_las(tmp_path):
    points = np.random.default_rng(0).random((120_000, 3))
    las, laz = (
        read_cloud_fields(write_las(tmp_path / name, points, 7), ["instance"]) for name in ("a.las", "a.laz")
    )
    assert_allclose(las.points, points, rtol=0, atol=1e-5)
    assert_array_equal(laz.points, las.points)
    assert_array_equal(laz.fields["instance"], np.arange(len(points)))


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("chunk count", b"\xff" * 4, "memory or time limit"),
        ("layer sizes", b"\xff" * 36, "memory or time limit"),
        ("extended record count", b"\xff" * 4, "4,294,967,295 extended variable-length records"),
        ("item count", bytes(2), "points of 0 bytes, expected 40"),
        ("item size", bytes(2), "points of 10 bytes, expected 40"),
    ],
)
def test_false_size_in_laz_data_is_rejected(tmp_path, field, value, cause):
    path = write_las(tmp_path / "a.laz", POINTS, point_format=7)
    content = bytearray(path.read_bytes())
    (data_offset,) = struct.unpack_from("<I", content, 96)
    laszip_offset = content.index(b"laszip encoded") + 52
    offset = {
        "chunk count": struct.unpack_from("<q", content, data_offset)[0] + 4,
        # After the chunk table's offset, the first point and the chunk's point count.
        "layer sizes": data_offset + 8 + 40 + 4,
        "extended record count": 243,
        "item count": laszip_offset + 32,
        "item size": laszip_offset + 36,
    }[field]
    content[offset : offset + len(value)] = value
    path.write_bytes(content)
    with pytest.raises(CompletionError, match=rf"a\.laz: the LAS data is truncated or corrupt .*{cause}"):
        read_cloud(path)
