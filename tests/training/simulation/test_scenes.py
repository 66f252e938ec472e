import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial import KDTree

from pc_completion_training.losses.occupancy import compute_occupancy_labels
from pc_completion_training.metrics.scan import compute_true_diagonal
from pc_completion_training.simulation.dataset import SimulatedViews
from pc_completion_training.simulation.procedural import solids
from pc_completion_training.simulation.shapes import make_shape

SIZE = np.array([0.1, 0.2, 0.3])


def create_views(mesh, **shares):
    return SimulatedViews([make_shape("", *mesh, with_volume=True)], np.ones(1), 99, 0, 256, **shares)


def compute_labels(shape, points):
    to_grid = np.eye(4, 3) / (shape.volume.half_extent * shape.size)
    arrays = np.float32(points), shape.volume.distances, np.float32(to_grid)
    return compute_occupancy_labels(*(torch.from_numpy(array)[None] for array in arrays))[0].numpy()


@pytest.fixture(scope="module")
def box():
    mesh = trimesh.creation.box(SIZE)
    return mesh.vertices, mesh.faces


@pytest.mark.parametrize("has_base", [True, False])
def test_volume_of_box_is_exact_and_needs_no_base(box, has_base):
    vertices, faces = box
    faces = faces if has_base else faces[vertices[faces][:, :, 2].max(axis=1) > 0]
    points = np.random.default_rng(0).uniform(-0.7, 0.7, (20_000, 3)) * SIZE
    labels = compute_labels(make_shape("", vertices, faces, with_volume=True), points)
    expected = (np.abs(points) < SIZE / 2).all(axis=1)
    assert (labels & expected).sum() / (labels | expected).sum() > 0.93


def test_volume_of_cup_is_open_and_keeps_thin_wall():
    shape = make_shape("", *solids.revolve_profile([(0, 0), (0.04, 0), (0.04, 0.1)]), with_volume=True)
    assert not compute_labels(shape, [[0, 0, 0], [0.02, 0, -0.03], [0, 0, 0.045]]).any()
    assert compute_labels(shape, shape.surface * shape.size).mean() > 0.7


def test_scene_views_have_occlusion_bleed_and_background(box):
    views, bleed_fractions, occluder_counts = create_views(box, scene_share=1.0), [], []
    for index in range(40):
        view = views.simulate_input(index).view
        distances = KDTree(view.complete).query(view.partial)[0] / compute_true_diagonal(view.complete)
        assert np.median(distances) < 0.02
        bleed_fractions.append(np.mean(distances > 0.05))
        tree = KDTree(view.complete[:, :2] / view.complete[:, 2:] * view.complete[:, 2].mean())
        in_front = view.background[view.background[:, 2] < view.complete[:, 2].min()]
        offsets = tree.query(in_front[:, :2] / in_front[:, 2:] * view.complete[:, 2].mean())[0]
        occluder_counts.append(np.count_nonzero(offsets < 0.002))
    assert np.count_nonzero(bleed_fractions) >= 10 and max(bleed_fractions) < 0.4
    assert np.count_nonzero(np.array(occluder_counts) > 20) >= 4


def test_sample_grid_and_scene_tokens_match_ground_truth(box):
    views, plane_errors = create_views(box, scene_share=1.0), []
    for index in range(20):
        sample = {name: torch.from_numpy(array)[None] for name, array in views[index].items()}
        truth = sample["ground_truth"]
        centre = truth.mean(dim=1, keepdim=True)
        for scale, expected in [(0.85, 1), (1.15, 0)]:
            labels = compute_occupancy_labels(
                centre + scale * (truth - centre), sample["distances"], sample["to_grid"]
            )
            assert labels.float().mean() == pytest.approx(expected, abs=0.02)
        has_plane, height = sample["scene"][0, 0, -2:]
        if has_plane:
            plane_errors.append(abs(1.5 * height.atanh() - truth[0, :, 2].min()))
    assert len(plane_errors) >= 12 and np.median(plane_errors) < 0.05


def test_fused_views_lie_on_surface_and_add_coverage(box):
    views, gains = create_views(box, fused_share=1.0), []
    for index in range(10):
        _, view, scene = views.simulate_input(index)
        (fused,), threshold = scene.fused_points, 0.03 * compute_true_diagonal(view.complete)
        assert np.median(KDTree(view.complete).query(fused)[0]) < threshold
        alone, merged = (
            np.mean(KDTree(points).query(view.complete)[0] < threshold)
            for points in (view.partial, np.vstack([view.partial, fused]))
        )
        gains.append(merged - alone)
    assert np.mean(gains) > 0.1
