import numpy as np
import pytest

from pc_completion.errors import CompletionError
from pc_completion.images.camera import CameraModel, check_principal_point, deproject_depth
from pc_completion.images.depth import convert_depth_to_metres

FOCAL_LENGTH, PRINCIPAL_POINT = (60.0, 50.0), (30.5, 22.5)


def project_points(points, model, coefficients):
    """The forward lens models, as OpenCV documents them."""
    x, y = points[..., 0] / points[..., 2], points[..., 1] / points[..., 2]
    r = np.hypot(x, y)
    if model == "equidistant":
        angle = np.arctan(r)
        scale = angle * (1 + sum(k * angle ** (2 * power) for power, k in enumerate(coefficients, 1))) / r
        x, y = x * scale, y * scale
    else:
        k1, k2, p1, p2, k3, k4, k5, k6 = (*coefficients, *[0] * 8)[:8]
        scale = (1 + k1 * r**2 + k2 * r**4 + k3 * r**6) / (1 + k4 * r**2 + k5 * r**4 + k6 * r**6)
        x, y = (
            x * scale + 2 * p1 * x * y + p2 * (r**2 + 2 * x**2),
            y * scale + p1 * (r**2 + 2 * y**2) + 2 * p2 * x * y,
        )
    return np.stack([y, x]) * np.reshape(FOCAL_LENGTH[::-1], (2, 1, 1)) + np.reshape(
        PRINCIPAL_POINT[::-1], (2, 1, 1)
    )


@pytest.mark.parametrize(
    ("model", "coefficients"),
    [
        ("", ()),
        ("plumb_bob", (0.0,) * 5),
        ("plumb_bob", (-0.28, 0.07, 0.002, -0.001, 0.01)),
        ("rational_polynomial", (0.53, -2.6, 0.0007, -0.0003, 1.5, 0.41, -2.4, 1.4)),
        ("equidistant", (-0.01, 0.04, -0.04, 0.007)),
    ],
)
def test_deprojected_points_project_to_their_pixels(model, coefficients):
    camera = CameraModel(FOCAL_LENGTH, PRINCIPAL_POINT, coefficients, model)
    points = deproject_depth(np.full((48, 64), 2, np.float32), camera)
    assert points.dtype == np.float32 and (points[..., 2] == 2).all()
    np.testing.assert_allclose(project_points(points, model, coefficients), np.indices((48, 64)), atol=0.01)


def test_invalid_intrinsics_are_rejected():
    with pytest.raises(CompletionError, match="not calibrated"):
        CameraModel((0.0, 0.0), PRINCIPAL_POINT)
    with pytest.raises(CompletionError, match="'omni' with 1 coefficients"):
        CameraModel(FOCAL_LENGTH, PRINCIPAL_POINT, (0.1,), "omni")


def test_principal_point_of_another_resolution_is_reported():
    assert check_principal_point((312.9, 241.3), 640, 480) is None
    assert "(159.5, 119.5) does not fit the image size 640 x 480" in check_principal_point(
        (159.5, 119.5), 640, 480
    )
    with pytest.raises(CompletionError, match=r"principal point \(639.5, 359.5\)"):
        check_principal_point((639.5, 359.5), 640, 480)


def test_zero_and_saturated_depth_are_no_return():
    depth, warning = convert_depth_to_metres(np.array([[0, 65535, 1500]], ">u2"))
    np.testing.assert_allclose(depth, [[np.nan, np.nan, 1.5]], rtol=1e-6)
    assert warning is None


def test_float_depth_in_millimetres_is_scaled_and_reported():
    millimetres = np.full((8, 8), 800, np.float32)
    depth, warning = convert_depth_to_metres(millimetres)
    assert depth[0, 0] == pytest.approx(0.8) and "millimetres" in warning and "depth_unit" in warning
    assert convert_depth_to_metres(millimetres, float_depth="metres")[0][0, 0] == 800
    assert convert_depth_to_metres(millimetres / 100, 0.01, "depth_unit")[0][0, 0] == pytest.approx(0.08)
    # A simulator's far plane covers most of this image, which is in metres.
    millimetres[:2] = 3
    assert convert_depth_to_metres(millimetres)[0].max() == 800
