import numpy as np
import pytest

from pc_completion.preprocessing.input_warnings import (
    BACKGROUND_WARNING,
    MILLIMETRES_WARNING,
    UNSEGMENTED_WARNING,
)
from pc_completion.preprocessing.labels import split_by_label
from tests.engine.tabletop import CAMERA_POSITION, render_tabletop, transform_to_table

POINTS, LABELS = render_tabletop()
CYLINDER = POINTS[LABELS == 2]


def create_sweep():
    """Sixteen rings on the ground and on a wall 12 m away."""
    azimuths, elevations = np.meshgrid(np.radians(np.arange(360)), np.radians(np.arange(-15, 16, 2)))
    directions = np.stack([np.cos(azimuths), np.sin(azimuths), np.tan(elevations)], axis=-1)
    distances = np.where(elevations < 0, np.minimum(-1.5 / directions[..., 2], 12), 12)
    return (directions * distances[..., None]).reshape(-1, 3)


@pytest.mark.parametrize(
    ("points", "labels", "options", "expected"),
    [
        pytest.param(POINTS, None, {}, UNSEGMENTED_WARNING, id="camera view"),
        pytest.param(POINTS[60:180, 80:240], None, {}, UNSEGMENTED_WARNING, id="narrow lens"),
        pytest.param(
            transform_to_table(POINTS),
            None,
            {"sensor": CAMERA_POSITION},
            UNSEGMENTED_WARNING,
            id="world frame",
        ),
        pytest.param(create_sweep(), None, {}, UNSEGMENTED_WARNING, id="sweep"),
        pytest.param(POINTS, LABELS, {}, BACKGROUND_WARNING, id="label 0 of an unorganised view"),
        pytest.param(
            POINTS * 1000, LABELS, {"organised": True}, MILLIMETRES_WARNING, id="view in millimetres"
        ),
        pytest.param(CYLINDER * 1000, None, {}, MILLIMETRES_WARNING, id="object in millimetres"),
    ],
)
def test_likely_mistake_gives_a_warning(points, labels, options, expected):
    assert split_by_label(points, labels, **options).warnings == (expected,)


@pytest.mark.parametrize(
    "points",
    [
        pytest.param(CYLINDER, id="object"),
        pytest.param(CYLINDER - CYLINDER.mean(axis=0), id="object round the origin"),
        pytest.param(CYLINDER * 60, id="object the size of a bus"),
        pytest.param(np.concatenate([CYLINDER, CYLINDER[:10] * 100]), id="distant outliers"),
        pytest.param(np.linspace((-5, 0, 1), (5, 0, 1), 300), id="line"),
        pytest.param(CYLINDER[:1], id="one point"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_valid_object_gives_no_warning(points):
    assert split_by_label(points, None).warnings == ()
