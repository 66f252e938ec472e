import io
import os
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pc_completion.errors import CompletionError
from pc_completion.files import read_cloud
from pc_completion.files.cloud import MAX_FILE_BYTES, MAX_POINTS
from tests.engine.files.samples import BINARY, POINTS, UTM, create_pcd, create_ply, format_rows

CSV = format_rows("{x},{y},{z}\n")
OBJECT = np.random.default_rng(0).normal((1, 2, 3), 0.1, (400, 3))
SAVED_BY = Path(__file__).with_name("saved_by")


def create_npy(count):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (count, 3)})
    return file.getvalue() + BINARY


INVALID_FILES = {
    "empty.pcd": (b"", "file is empty"),
    "scan.e57": (b"ASTM-E57", "extension is '.e57', expected one of"),
    "header_only.las": (b"LASF", "truncated or corrupt"),
    "words.pcd": ("not a cloud\n", "header has no DATA line"),
    "words.ply": ("not a cloud\n", "starts with 'not', expected 'ply'"),
    "words.npy": ("not a cloud\n", "not a complete NPY array"),
    "words.xyz": ("not a cloud\n", "no row has plain numbers"),
    "utf16.txt": (format_rows().encode("utf-16"), "UTF-8"),
    "no_points.pcd": (create_pcd(b"", point_count=0), "no valid points"),
    "no_points.ply": (create_ply("", "ascii", point_count=0), "no valid points"),
    "only_nan.xyz": ("nan nan nan\n", "no valid points"),
    "no_z.pcd": (create_pcd(BINARY, FIELDS="x y intensity"), "x, y and z, found: x y intensity"),
    "no_size.pcd": (create_pcd(BINARY, SIZE=None), "no SIZE line"),
    "bad_type.pcd": (create_pcd(BINARY, TYPE="F F O"), "field z is malformed: TYPE O"),
    "bad_type.ply": (create_ply(BINARY, ply_type="real"), "'property real x' is malformed"),
    "negative.pcd": (create_pcd(BINARY, point_count=-5), "point count is -5"),
    "zstd.pcd": (create_pcd(BINARY, "zstd"), "DATA is 'zstd'"),
    "cut.pcd": (create_pcd(BINARY[:-1]), "declares 5 points, but the data has only 4"),
    "cut.ply": (create_ply(BINARY[:30]), "has only 2"),
    "cut_text.ply": (create_ply(format_rows(points=POINTS[:3]), "ascii"), "has only 3"),
    "cut_row.pcd": (
        create_pcd(format_rows().rpartition(" ")[0], "ascii"),
        "line 15 has 2 values, expected 3",
    ),
    "cut_compressed.pcd": ((SAVED_BY / "pcl_compressed.pcd").read_bytes()[:230], "truncated"),
    "undercounted.pcd": (create_pcd(BINARY, point_count=4), "has more"),
    "undercounted.ply": (create_ply(format_rows(), "ascii", point_count=4), "has more"),
    "doubles_declared_float.ply": (create_ply(POINTS.tobytes()), "has more"),
    "typo.csv": ("x,y,z\n\n" + CSV + "1.0,2.O,3.0\n", "line 8 has a value that is not a plain number"),
    "typo_first.csv": ("1.0,2.O,3.0\n" + CSV, "line 1 is neither a title nor a point"),
    "shifted.xyz": (format_rows("{x} {y} {z} 7\n") + "1.0 3.0 7\n", "line 6 has 3 values, expected 4"),
    "two_columns.xyz": (format_rows("{x} {y}\n"), "no row has plain numbers"),
    "unnamed.csv": ("time,a,b,c\n" + format_rows("0.5,{x},{y},{z}\n"), "name three columns x, y and z"),
    "row_numbers.xyz": (format_rows("{i} {x} {y} {z}\n"), "could be x, a row number or a time"),
    "time_first.xyz": (format_rows("0.0{i}3 {x} {y} {z}\n"), "a row number or a time"),
    "time_first_with_intensity.csv": (format_rows("12.{i},{x},{y},{z},7.5\n"), "a row number or a time"),
    "one_unix_time.xyz": (format_rows("1700000000.25 {x} {y} {z}\n"), "a row number or a time"),
    "time_per_firing.npy": (np.c_[np.arange(400) // 32 * 1e-4, OBJECT], "a row number or a time"),
    "first_row_one_value.csv": ("0.125\n" + CSV, "line 1 is neither a title nor a point"),
    "first_row_words.csv": ("x,y,z\n0.125,abc,def\n" + CSV, "line 2 is neither a title nor a point"),
    "first_row_joined.csv": ("0.125,-0.251.5\n" + CSV, "line 1 is neither a title nor a point"),
    "first_row_note.csv": ("x,y,z,id\nabout 1,2,3,a\n" + format_rows("{x},{y},{z},a\n"), "line 2 is neither"),
    "first_row_note.xyz": ("about 1, 2.5 3.5\n" + format_rows(), "line 1 is neither"),
    "late_thousands.csv": (CSV + '"1,234.5",2,3\n', "line 6 has a value that is not a plain number"),
    "pixels.csv": ("x (px),y (px),z (mm)\n" + CSV, "states the unit 'px'"),
    "degrees.csv": ("lon (deg),lat (deg),height (m)\n" + CSV, "states the unit 'deg'"),
    "unknown_unit_comment.csv": ("# units: furlongs\n" + CSV, "states the unit 'furlongs'"),
    "two_units.csv": ("x (mm),y (m),z\n" + CSV, "only two axes a unit"),
    "two_sets.csv": (
        "x,y,z,pos_x,pos_y,pos_z\n" + format_rows("{x},{y},{z},1,2,3\n"),
        "more than one column",
    ),
    "commas_for_both.csv": (CSV.replace(".", ","), "could separate columns or mark decimals"),
    "commas_for_both_header.csv": ("x,y,z\n" + CSV.replace(".", ","), "3 columns, but line 2 has 6"),
    "thousands.csv": ("x;y;z\n0,5;1,5;2,5\n0,5;1.234;2,5\n", "line 3 has a value that is not a plain"),
    "totals.csv": (
        "x,y,z\n" + CSV + format_rows("{x},{y},{z}\n", [POINTS.sum(axis=0)]),
        "total of the others",
    ),
    "pickle.npy": (np.array([{}, {}, {}], object), "not a complete NPY array of numbers"),
    "complex.npy": (POINTS.astype(complex), "expected real numbers"),
    "depth_image.npy": (np.ones((48, 64)), "table is 48 x 64"),
    "batch.npy": (np.ones((4, 50, 3)), "organised cloud or a batch"),
    "odd_size.bin": (BINARY, "60 bytes do not fit KITTI"),
    "three_columns.bin": (OBJECT.astype("<f4").tobytes(), "do not fit KITTI"),
    "five_columns.bin": (np.c_[OBJECT, np.ones((400, 2))].astype("<f4").tobytes(), "do not fit KITTI"),
    "float64.bin": (np.c_[OBJECT, np.ones(400)].tobytes(), "do not fit KITTI"),
    "cloudcompare.bin": (b"CCB2" + bytes(60), "CloudCompare's BIN format"),
    "billions.pcd": (create_pcd(BINARY, point_count=4_000_000_000), "expected 0 to 30,000,000"),
    "billions.ply": (create_ply(BINARY, point_count=4_000_000_000), "expected 0 to 30,000,000"),
    "billions.npy": (create_npy(4_000_000_000), "not a complete NPY array"),
    "millions.pcd": (create_pcd(BINARY, point_count=MAX_POINTS), "has only 5"),
    "millions_text.ply": (create_ply(format_rows(), "ascii", point_count=MAX_POINTS), "has only 5"),
    "millions_compressed.pcd": (
        create_pcd(struct.pack("<II", 60, 12 * MAX_POINTS) + BINARY, "binary_compressed", MAX_POINTS),
        "expected 360,000,000 bytes",
    ),
    "wide_field.pcd": (
        create_pcd(
            format_rows(), "ascii", FIELDS="x y z w", SIZE="4 4 4 4", TYPE="F F F F", COUNT="1 1 1 4000000000"
        ),
        "line 11 has 3 values",
    ),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_file_is_rejected_with_path_and_cause_in_bounded_memory(write_sample, name):
    content, cause = INVALID_FILES[name]
    path = write_sample(name, content)
    tracemalloc.start()
    try:
        with pytest.raises(CompletionError, match=cause) as raised:
            read_cloud(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert str(path) in str(raised.value)
    assert peak < 10_000_000


def test_missing_and_special_files_are_rejected(tmp_path):
    os.mkfifo(tmp_path / "pipe.xyz")
    for path, cause in [
        ("absent.pcd", "No such file"),
        ("pipe.xyz", "not a regular file"),
        (".", "not a regular file"),
    ]:
        with pytest.raises(CompletionError, match=cause):
            read_cloud(tmp_path / path)


def test_file_over_the_size_limit_is_rejected(write_sample):
    path = write_sample("sparse.xyz", format_rows())
    os.truncate(path, MAX_FILE_BYTES + 1)
    with pytest.raises(CompletionError, match="the limit is"):
        read_cloud(path)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", [*(path.name for path in sorted(SAVED_BY.iterdir())), "array.npy"])
def test_corrupted_file_is_read_or_rejected_by_name(write_sample, name):
    """Both outcomes must occur, so neither a reader that rejects all nor one that accepts all passes."""
    content = create_npy(5) if name == "array.npy" else (SAVED_BY / name).read_bytes()
    expected = UTM if "utm" in name else POINTS
    assert_array_equal(read_cloud(write_sample(name, content)), expected)
    random = np.random.default_rng(0)
    rejected_count = preserved_count = 0
    for _ in range(100):
        corrupted = bytearray(content)
        start = random.integers(len(content.rstrip(b"\0")))
        corrupted[start : start + 2] = random.choice([*b'0 9-.,"\n\r\0e#\xff'], 2).tolist()
        path = write_sample(name, bytes(corrupted[: start + 2] + corrupted[start + 2 + random.integers(2) :]))
        try:
            points = read_cloud(path)
        except CompletionError as error:
            assert str(path) in str(error)
            rejected_count += 1
        else:
            assert points.shape[1] == 3 and np.isfinite(points).all()
            preserved_count += len(set(map(tuple, points)) & set(map(tuple, expected))) >= 3
    assert rejected_count > 0 and preserved_count > 0
