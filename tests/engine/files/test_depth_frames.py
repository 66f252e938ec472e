import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pc_completion.errors import CompletionError
from pc_completion.files.depth_frames import read_camera_model, read_depth_frame
from pc_completion.images.camera import CameraModel

CAMERA = CameraModel((50.0, 40.0), (19.5, 14.5))
MATRIX = [50, 0, 19.5, 0, 40, 14.5, 0, 0, 1]
DEPTH = np.full((30, 40), 2000, np.uint16)
DEPTH[0, 0] = 0
IDS = np.zeros(DEPTH.shape, np.uint8)
IDS[5:15, 5:15], IDS[15:25, 25:35] = 1, 3


@pytest.fixture
def save_image(tmp_path):
    def save(name, image):
        (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(tmp_path / name)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("name", "depth", "depth_unit"),
    [("a.png", DEPTH, 0.001), ("a.png", DEPTH * 10, 0.0001), ("a.tiff", np.float32(DEPTH / 1000), 0.001)],
)
def test_depth_image_is_deprojected(save_image, name, depth, depth_unit):
    cloud = read_depth_frame(save_image(name, depth), CAMERA, depth_unit=depth_unit).cloud
    assert cloud.organised and cloud.fields == {} and np.isnan(cloud.points[0]).all()
    assert_allclose(cloud.points[-1], [19.5 / 50 * 2, 14.5 / 40 * 2, 2], rtol=1e-6)


def test_palette_mask_gives_indices_and_colour_image_is_resized(save_image):
    mask = Image.fromarray(IDS)
    mask.putpalette([9, 9, 9, 255, 0, 0, 0, 255, 0, 0, 0, 255])
    colour = np.stack([IDS * 50, IDS * 0, IDS * 0 + 7], axis=-1).repeat(2, axis=0).repeat(2, axis=1)
    paths = save_image("mask.png", mask), save_image("colour.png", colour)
    fields = read_depth_frame(save_image("depth.png", DEPTH), CAMERA, *paths).cloud.fields
    assert_array_equal(fields["label"], IDS.ravel())
    assert_array_equal(fields["rgb"], IDS.ravel().astype(int) * 50 * 2**16 + 7)


def test_invalid_images_are_rejected_by_name(save_image, tmp_path):
    depth_path = save_image("depth.png", DEPTH)
    (tmp_path / "truncated.png").write_bytes(depth_path.read_bytes()[:60])
    for paths, message in [
        ([save_image("grey.png", IDS)], "grey.png: the pixel format is L"),
        ([save_image("zero.png", DEPTH * 0)], "zero.png: no pixel has a valid depth"),
        ([tmp_path / "truncated.png"], "truncated.png: .*truncated"),
        ([depth_path, tmp_path / "absent.png"], "absent.png: No such file"),
        ([depth_path, None, save_image("square.png", IDS[:, :30])], "square.png: the image is 30 x 30"),
    ]:
        with pytest.raises(CompletionError, match=message):
            read_depth_frame(paths[0], CAMERA, *paths[1:])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("matrix.txt", "5e1 0 19.5\n0 40 14.5\n0 0 1\n"),
        ("matrix.json", json.dumps(np.reshape(MATRIX, (3, 3)).tolist())),
        ("camera_info.yaml", f"height: 30\nd: []\nk: {MATRIX}\n---\n"),
        ("calibration.yaml", f"camera_matrix: {{rows: 3, cols: 3, data: {MATRIX}}}"),
        ("open3d.json", json.dumps({"intrinsic_matrix": [50, 0, 0, 0, 40, 0, 19.5, 14.5, 1]}, indent="\t")),
        ("pinhole.json", '{"fx": 5e1, "fy": 40, "cx": 19.5, "cy": 14.5}'),
    ],
)
def test_intrinsics_formats_give_the_same_camera(write_sample, name, content):
    assert read_camera_model(write_sample(name, content)) == CAMERA


def test_intrinsics_include_distortion(write_sample):
    path = write_sample("a.yaml", f"K: {MATRIX}\nD: [0.1, 0, 0, 0]\ndistortion_model: equidistant")
    assert read_camera_model(path) == CameraModel((50, 40), (19.5, 14.5), (0.1, 0, 0, 0), "equidistant")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"fx": 50}', "expected a 3 x 3 camera matrix"),
        ("a.yaml", "k: [1, 2", "expected a 3 x 3 camera matrix"),
        ("transposed.txt", "50 0 0\n0 40 0\n19.5 14.5 1", "last row is"),
    ],
)
def test_invalid_intrinsics_are_rejected_by_name(write_sample, name, content, message):
    with pytest.raises(CompletionError, match=f"{name}: .*{message}"):
        read_camera_model(write_sample(name, content))
