import numpy as np
from hypothesis import given, settings, strategies
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pc_completion.frame import model_input
from pc_completion.model_file import InputConvention
from tests.engine.scans import UP

UTM_OFFSET = np.array([5e5, 5.4e6, 300])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    seed=strategies.integers(0, 2**31),
    point_count=strategies.integers(20, 3000),
    scale=strategies.floats(0.01, 50),
    known=strategies.tuples(strategies.booleans(), strategies.booleans()),
    convention=strategies.sampled_from([InputConvention(), InputConvention("benchmark", "zeros")]),
)
def test_model_frame_is_equivariant(seed, point_count, scale, known, convention):
    rng = np.random.default_rng(seed)
    points, sensor = rng.random((point_count, 3)) ** 2 * (0.3, 0.1, 0.2), rng.normal(size=3)
    rotation, offset = Rotation.from_rotvec(rng.normal(size=3)).as_matrix(), UTM_OFFSET * rng.random()

    def normalise_cloud(cloud, sensor, up):
        return model_input(cloud, sensor if known[0] else None, up if known[1] else None, 512, convention)

    transform, network_input = normalise_cloud(points, sensor, UP)
    moved = points @ rotation * scale + offset
    moved_transform, _ = normalise_cloud(
        rng.permutation(moved), sensor @ rotation * scale + offset, UP @ rotation
    )
    assert network_input.shape == (512, 3) and np.abs(network_input).max() <= 1
    np.testing.assert_allclose(transform.to_caller(transform.to_model(points)), points, atol=1e-6)
    np.testing.assert_allclose(moved_transform.to_model(moved), transform.to_model(points), atol=0.02)
    assert KDTree(network_input).query(transform.to_model(points))[0].max() < 0.2
    if known[1]:
        np.testing.assert_allclose(transform.axes[:, 2 if convention.frame == "sensor" else 1], UP, atol=1e-6)
