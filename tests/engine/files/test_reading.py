import struct
from pathlib import Path

import lzf
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pc_completion.colours import unpack_colours
from pc_completion.files import read_cloud, read_cloud_fields
from tests.engine.files.samples import BINARY, POINTS, UTM, create_pcd, create_ply, format_rows

CSV = format_rows("{x},{y},{z}\n")
MILLIMETRE_CSV = format_rows("{x},{y},{z}\n", POINTS * 1000)
BOM = b"\xef\xbb\xbf"
FACES = "element face 2\nproperty list uchar int vertex_indices\n"
TRIANGLE_AND_QUAD = struct.pack("<B3iB4i", 3, 0, 1, 2, 4, 0, 1, 2, 3)
PADDED = {"FIELDS": "_ z normal y x _", "SIZE": "1 4 4 4 4 1", "TYPE": "U F F F F U", "COUNT": "3 1 3 1 1 0"}


def create_padded_records():
    records = np.zeros(5, [("_", "u1", 3), ("z", "<f4"), ("normal", "<f4", 3), ("y", "<f4"), ("x", "<f4")])
    records["x"], records["y"], records["z"] = POINTS.T
    return records


def compress_records(records):
    planes = b"".join(records[name].tobytes() for name in records.dtype.names)
    packed = lzf.compress(planes, 2 * len(planes))
    return struct.pack("<II", len(packed), len(planes)) + packed


EQUIVALENT_FILES = {
    "plain.xyz": format_rows(),
    "UPPER.XYZ": format_rows(),
    "Tasse grün 点群.xyz": format_rows(),
    "crlf.xyz": format_rows("{x} {y} {z}\r\n"),
    "no_last_newline.xyz": format_rows().strip(),
    "aligned.xyz": format_rows("  {x:12.5f}\t\t{y:12.5f} {z:12.5f}  \n"),
    "scientific.txt": format_rows("{x:.18e} {y:.18e} {z:.18e}\n"),
    "normals_and_colours.xyz": format_rows("{x} {y} {z} 0 0 1 255 128 0\n"),
    "trailing_comments.xyz": format_rows("{x} {y} {z} # point {i}\n"),
    "latin1_title.xyz": "Relevé 3 of 5\n".encode("latin-1") + format_rows().encode(),
    "decimal_commas.xyz": format_rows().replace(".", ","),
    "savetxt_header.txt": "# t, x, y, z\n" + format_rows("1.5 {x} {y} {z}\n"),
    "comment_names_some.txt": "# x y z\n" + format_rows("{x} {y} {z} 7\n"),
    "comment_is_a_sentence.txt": "# the x y z of a cup\n" + format_rows(),
    "no_header.csv": CSV,
    "mark.csv": BOM + CSV.encode(),
    "mark_and_header.csv": BOM + b"X,Y,Z\r\n" + CSV.encode(),
    "title.csv": "Scan of a cup,,\nSaved 2024-03-05,,\n,,\nx,y,z\n" + CSV,
    "empty_rows.csv": "x,y,z\n" + format_rows("{x},{y},{z}\n\n,,\n   \n# remark\n"),
    "spaces.csv": "x, y, z\n" + format_rows("{x}, {y}, {z}\n"),
    "trailing_separator.csv": "x,y,z\n" + format_rows("{x},{y},{z},\n"),
    "quoted.csv": '"x","y","z"\n' + format_rows('"{x}","{y}","{z}"\n'),
    "quoted_decimal_commas.csv": "x,y,z\n" + format_rows('"{x}","{y}","{z}"\n').replace(".", ","),
    "semicolons.csv": "sep=;\nx;y;z\n" + format_rows("{x};{y};{z}\n").replace(".", ","),
    "tabs.tsv": "x\ty\tz\n" + format_rows("{x}\t{y}\t{z}\n"),
    "other_order.csv": "id,name,z,y,x,note\n" + format_rows('{i},"cup, red",{z},{y},{x},\n'),
    "normals_first.csv": "nx,ny,nz,x,y,z\n" + format_rows("0,0,1,{x},{y},{z}\n"),
    "other_names.csv": "east,north,height\n" + CSV,
    "prefixed_names.csv": "t,pos_x,pos_y,pos_z\n" + format_rows("0.5,{x},{y},{z}\n"),
    "millimetres.csv": "X (mm),Y (mm),Z (mm)\n" + format_rows("{x},{y},{z}\n", POINTS * 1000),
    "inches.csv": "x (in),y (in),z (in)\n" + format_rows("{x},{y},{z}\n", POINTS / 0.0254),
    "unit_names.csv": "x (millimeters),y [Centimetres],z_ft\n"
    + format_rows("{x},{y},{z}\n", POINTS / (0.001, 0.01, 0.3048)),
    "one_unit_for_all.csv": "x,y,z (mm)\n" + MILLIMETRE_CSV,
    "unit_row.csv": "x,y,z\nmm,mm,mm\n" + MILLIMETRE_CSV,
    "bracketed_unit_row.txt": "x y z\n[mm] [mm] [mm]\n" + format_rows(points=POINTS * 1000),
    "other_names_with_units.csv": "east (mm),north (mm),height (mm)\n" + MILLIMETRE_CSV,
    "unit_comment.csv": "# Units: mm\n" + MILLIMETRE_CSV,
    "unit_comment.ply": create_ply((POINTS * 1000).tobytes(), ply_type="double", before="comment units mm\n"),
    "unit_of_another_column.csv": "t (s),x,y,z\n" + format_rows("{i},{x},{y},{z}\n"),
    "title_with_remarks.csv": "Scan (left), cup (red), unit 5 (lab)\nx,y,z\n" + CSV,
    "dated_title.csv": "05.03.2024\nUnit cube in the lab\n" + CSV,
    "bool_property.ply": create_ply(
        b"".join(point.astype("<f4").tobytes() + b"\1" for point in POINTS), after="property bool selected\n"
    ),
    "pandas.csv": "0,1,2\n" + CSV,
    "pandas_index.csv": ",0,1,2\n" + format_rows("{i},{x},{y},{z}\n"),
    "missing_values.csv": "x,y,z\nnan,nan,nan\n" + CSV + "1.0,,2.0\nNA,1,1\ninf,0,0\n",
    "no_return.xyz": "0 0 0\n" + format_rows() + "0 0 0\n",
    "binary.PCD": create_pcd(BINARY),
    "tabs_and_crlf.pcd": BOM + create_pcd(format_rows("{x}\t{y}  {z} \n\n"), "ascii").replace(b"\n", b"\r\n"),
    "old.pcd": create_pcd(format_rows(), "ascii", VERSION=".5", COUNT=None, HEIGHT=None, WIDTH=None),
    "padded.pcd": create_pcd(create_padded_records().tobytes(), **PADDED),
    "padded_text.pcd": create_pcd(format_rows("0 0 0 {z} nan nan nan {y} {x}\n"), "ascii", **PADDED),
    "padded_compressed.pcd": create_pcd(
        compress_records(create_padded_records()), "binary_compressed", **PADDED
    ),
    "organised.pcd": create_pcd(
        BINARY + np.full(3, np.nan, "<f4").tobytes(), point_count=6, WIDTH=3, HEIGHT=2
    ),
    "mixed_faces.ply": create_ply(BINARY + TRIANGLE_AND_QUAD, after=FACES),
    "text_faces.ply": BOM
    + create_ply(format_rows() + "3 0 1 2\n4 0 1 2 3\n", "ascii", after=FACES).replace(b"\n", b"\r\n"),
    "camera_first.ply": create_ply(bytes(8) + BINARY, before="element camera 1\nproperty double focal\n"),
    "text_camera_first.ply": create_ply(
        "35\n" + format_rows(), "ascii", before="element camera 1\nproperty float focal\n"
    ),
    "big_endian.ply": create_ply(
        POINTS.astype(">f8").tobytes() + b"\n", "binary_big_endian", ply_type="float64"
    ),
    "plain.npy": POINTS,
    "fortran_big_endian.npy": np.asfortranarray(POINTS, ">f4"),
    "half.npy": POINTS.astype(np.float16),
    "extra_columns.npy": np.c_[POINTS, np.ones((5, 3))],
    "batch_of_one.npy": POINTS[None],
    "structured.npy": create_padded_records(),
    "kitti.bin": np.c_[POINTS, np.linspace(0, 1, 5)].astype("<f4").tobytes(),
}
UTM_FILES = {
    "far.csv": format_rows("{x},{y},{z}\n", UTM),
    "far.npy": UTM,
    "far.pcd": create_pcd(UTM.tobytes(), SIZE="8 8 8"),
    "far.ply": create_ply(UTM.tobytes(), ply_type="double"),
    "declared_float.pcd": create_pcd(format_rows(points=UTM), "ascii"),
    "declared_float.ply": create_ply(format_rows(points=UTM), "ascii"),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_files_give_identical_points(write_sample, name):
    points = read_cloud(write_sample(name, EQUIVALENT_FILES[name]))
    assert_allclose(points, POINTS, rtol=1e-15)
    assert points.dtype in (np.float32, np.float64)
    assert points.flags.c_contiguous and points.flags.writeable


@pytest.mark.parametrize("name", UTM_FILES)
def test_map_coordinates_keep_full_precision(write_sample, name):
    assert_array_equal(read_cloud(write_sample(name, UTM_FILES[name])), UTM)


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("saved_by").iterdir()), ids=lambda p: p.name)
def test_files_saved_by_other_tools(path):
    """The five points as PCL 1.13, CloudCompare 2.11 and MeshLab 2020.09 wrote them."""
    assert_array_equal(read_cloud(path), UTM if "utm" in path.name else POINTS)


def test_float32_stays_float32(write_sample):
    for name in ("binary.PCD", "old.pcd", "text_faces.ply", "kitti.bin"):
        assert read_cloud(write_sample(name, EQUIVALENT_FILES[name])).dtype == np.float32


def test_transposed_table(write_sample, tmp_path):
    points = np.random.default_rng(0).normal(size=(100, 3))
    np.savetxt(tmp_path / "wide.txt", points.T)
    assert_array_equal(read_cloud(tmp_path / "wide.txt"), points)
    assert_array_equal(read_cloud(write_sample("wide.npy", points.T)), points)


def test_single_point_at_the_origin_is_valid(write_sample):
    assert_array_equal(read_cloud(write_sample("corner.xyz", "0 0 0\n0 1 2\n")), [[0, 0, 0], [0, 1, 2]])


@pytest.mark.parametrize("centre", [(0, 0, 0), (20, -4, -1), (1, 2, 3)])
def test_large_kitti_files_pass_the_layout_check(write_sample, centre):
    random = np.random.default_rng(0)
    table = np.c_[random.normal(centre, 1, (500, 3)), random.random(500)].astype("<f4")
    assert_array_equal(read_cloud(write_sample("sweep.bin", table.tobytes())), table[:, :3])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Label,x,y,z\n9,nan,0,0\n" + format_rows("{i},{x},{y},{z}\n")),
        (
            "a.ply",
            create_ply(
                "nan 0 0 9\n" + format_rows("{x} {y} {z} {i}\n"),
                "ascii",
                6,
                after="property int scalar_label\n",
            ),
        ),
    ],
)
def test_fields_are_filtered_with_invalid_points(write_sample, name, content):
    cloud = read_cloud_fields(write_sample(name, content), ["instance", "label"])
    assert_array_equal(cloud.points, POINTS)
    assert {name: values.tolist() for name, values in cloud.fields.items()} == {"label": [0, 1, 2, 3, 4]}


def test_organised_flag(write_sample):
    assert read_cloud_fields(write_sample("a.pcd", EQUIVALENT_FILES["organised.pcd"]), []).organised
    assert not read_cloud_fields(write_sample("b.pcd", create_pcd(BINARY)), []).organised


def test_real_files_match_open3d(shared_data):
    open3d = pytest.importorskip("open3d")
    for path in [shared_data / "scenes" / "milk.pcd", *(shared_data / "scans").glob("*.ply")]:
        assert_array_equal(read_cloud(path), np.asarray(open3d.io.read_point_cloud(str(path)).points))


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["", "2", "7"], [np.nan, 2, 7]),
        (["cup", '"box, red"', "cup"], [1, 2, 1]),
        (["Größe", "", "7"], [1, np.nan, 2]),
        (["gr\u00fcn", "gru\u0308n", "rot"], [1, 1, 2]),
        (["", "", ""], None),
    ],
)
def test_table_labels_may_be_names_or_empty(cells, labels, tmp_path):
    rows = [f"{index}.5,2,3,{cell}" for index, cell in enumerate(cells)]
    (tmp_path / "table.csv").write_text("\n".join(["x,y,z,label", *rows]), "utf-8")
    cloud = read_cloud_fields(tmp_path / "table.csv", ["label"])
    np.testing.assert_array_equal(cloud.points, [[0.5, 2, 3], [1.5, 2, 3], [2.5, 2, 3]])
    np.testing.assert_array_equal(cloud.fields.get("label"), labels)


COLOURS = np.uint32([0xFF0000, 0x80C020, 0x0000FF, 0xFFFFFF, 0x102030])
CHANNELS = unpack_colours(COLOURS)
RGB_HEADER = {"FIELDS": "x y z rgb", "SIZE": "4 4 4 4", "TYPE": "F F F F", "COUNT": "1 1 1 1"}
PLY_CHANNELS = "".join(f"property uchar {name}\n" for name in ("red", "green", "blue"))


def format_columns(*columns):
    return "".join(" ".join(map(str, row)) + "\n" for row in np.column_stack([POINTS, *columns]).tolist())


COLOURED_FILES = {
    "binary.pcd": create_pcd(
        np.c_[POINTS.astype("<f4").view("<u4"), COLOURS | 0xFF000000].astype("<u4").tobytes(), **RGB_HEADER
    ),
    "integer_text.pcd": create_pcd(format_columns(COLOURS | 0xFF000000), "ascii", **RGB_HEADER),
    "float_text.pcd": create_pcd(format_columns(COLOURS.view("f4")), "ascii", **RGB_HEADER),
    "channels.ply": create_ply(format_columns(CHANNELS), "ascii", after=PLY_CHANNELS),
    "channels.txt": "//X Y Z R G B\n" + format_columns(CHANNELS),
    "normalised.xyzrgb": format_columns(CHANNELS / 255),
}


@pytest.mark.parametrize("name", COLOURED_FILES)
def test_colour_encodings_give_identical_colours(write_sample, name):
    cloud = read_cloud_fields(write_sample(name, COLOURED_FILES[name]), ["rgb"])
    assert list(cloud.fields) == ["rgb"]
    assert_array_equal(cloud.fields["rgb"], COLOURS)
