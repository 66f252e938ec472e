"""Training on simulated views: parallel shape generation, view reuse and the compiled loss."""

from collections import Counter

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial import KDTree

from pc_completion import CompletionError
from pc_completion.preprocessing import direction_estimation
from pc_completion_training.processes import map_in_processes
from pc_completion_training.recipe import load_recipe
from pc_completion_training.simulation.procedural import furniture, household
from pc_completion_training.simulation.procedural.generators import reproportion_vertices
from pc_completion_training.simulation.shapes import make_shape
from pc_completion_training.trainer import loop, step, tasks
from pc_completion_training.trainer.data import collate_samples
from pc_completion_training.trainer.devices import launch_fabric
from tests.training.runs import assert_same_run, read_metric_column, train_until_step

NETWORK = {"input_points": 64, "tokens": 16, "width": 32, "encoder_layers": 1, "decoder_layers": 1}
DATA = {"variants": 2, "uses_per_view": 3, "procedural_shapes": 2, "validation_views": 2}


def load_view_recipe(**overrides):
    defaults = {"network": NETWORK, "data": DATA, "steps": 8, "batch_size": 6, "validate_every": 4}
    return load_recipe("default_gpu", defaults | {"compiled": False} | overrides)


@pytest.fixture
def meshes(tmp_path, monkeypatch):
    monkeypatch.setattr(step, "STEPS_BETWEEN_USES", 2)
    trimesh.creation.box((0.3, 0.2, 0.1)).export(tmp_path / "box.stl")
    return tmp_path


@pytest.mark.parametrize("accumulation_steps", [1, 2])
def test_views_are_reused_at_fixed_step_intervals(meshes, accumulation_steps):
    train_step = step.TrainStep(
        launch_fabric("32-true"), tasks.build_task(load_view_recipe(), meshes), accumulation_steps
    )
    steps_by_view = {}
    for batch_index, batch in enumerate(train_step.iterate_batches(range(12), worker_count=0)):
        assert len(batch["partial"]) == 6 // accumulation_steps
        for cloud in batch["partial"]:
            steps_by_view.setdefault(cloud.numpy().tobytes(), []).append(batch_index // accumulation_steps)
    assert Counter(map(len, steps_by_view.values())) == {3: 16, 2: 8, 1: 8}
    assert {interval for steps in steps_by_view.values() for interval in np.diff(steps)} == {2}


def test_resume_is_exact_with_reused_views(meshes):
    loop.train_model(load_view_recipe(), meshes, meshes / "uninterrupted")
    train_until_step(6, load_view_recipe(), meshes, meshes / "resumed")
    loop.train_model(load_view_recipe(), meshes, meshes / "resumed")
    assert_same_run(meshes / "uninterrupted", meshes / "resumed")


def test_direction_finder_trains_and_loads(meshes, monkeypatch):
    data = {"procedural_shapes": 0, "procedural_share": 0, "uses_per_view": 2, "validation_views": 32}
    recipe = load_recipe("direction_finder", {"data": data, "steps": 40, "batch_size": 16, "warmup_steps": 2})
    monkeypatch.setattr(direction_estimation, "WEIGHTS", loop.train_model(recipe, meshes, meshes / "run"))
    before, after = read_metric_column(meshes / "run", "validation/surprise")
    assert after < before - 0.5
    assert direction_estimation._load_direction_finder.__wrapped__()(torch.zeros(1, 96, 23)).isfinite().all()
    with pytest.raises(CompletionError, match="trained from scratch"):
        loop.train_model(recipe, meshes, meshes / "other", start_from="default")


def test_batch_size_must_be_multiple_of_uses_per_view(meshes):
    with pytest.raises(
        CompletionError, match=r"batch_size is 7, expected a multiple of data\.uses_per_view, 3"
    ):
        loop.train_model(load_view_recipe(batch_size=7), meshes, meshes / "run")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"validation_views": 0}, r"data\.validation_views: .* greater than 0, got 0"),
        ({"validation_share": 1}, r"data\.validation_share: .* less than 1, got 1"),
        ({"procedural_share": 30}, r"data\.procedural_share: .* less than or equal to 1, got 30"),
        ({"coarse_share": -0.5}, r"data\.coarse_share: .* greater than or equal to 0, got -0.5"),
        ({"emphasis": {"gso": -1}}, r"data\.emphasis\.gso: .* greater than or equal to 0, got -1"),
        ({"pixels_across": [160, 55]}, r"pixels_across is \(160, 55\), expected the minimum first"),
        ({"pixels_across": [2, 4]}, r"no object was visible .* data\.pixels_across is \(2, 4\)"),
        ({"procedural_share": 1, "procedural_shapes": 0}, "every training shape has a sampling weight of 0"),
    ],
)
def test_invalid_simulator_setting_is_rejected(data, cause, meshes):
    with pytest.raises(CompletionError, match=cause):
        tasks.build_task(load_view_recipe(data=DATA | data), meshes).data.training[0]


def test_compiled_loss_uses_one_graph_for_all_steps(meshes, monkeypatch):
    task, graphs, torch_compile = tasks.build_task(load_view_recipe(), meshes), [], torch.compile
    batch = collate_samples([task.data.training[index] for index in range(2)])
    torch.manual_seed(0)
    expected = [task(batch, step) for step in range(3)]

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda *args, **kwargs: torch_compile(*args, **kwargs, backend=record_graph)
    )
    task.compile_loss(cuda_graphs=False)
    torch.manual_seed(0)
    torch.testing.assert_close([task(batch, step) for step in range(3)], expected)
    assert len(graphs) == 1


def test_map_in_processes_preserves_order_and_prints_nothing(capsys):
    assert list(map_in_processes(str, range(300), "Counting")) == [str(number) for number in range(300)]
    assert not list(map_in_processes(str, [], "Counting"))
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("seed", range(5))
def test_variant_changes_proportions_and_preserves_symmetry(seed):
    rng = np.random.default_rng(seed)
    bed, can = (
        make_shape("", *generate(rng)).vertices
        for generate in (furniture.generate_bed, household.generate_can)
    )
    variant = reproportion_vertices(bed, rng)
    assert np.abs(variant - bed).max() > 0.01
    assert KDTree(variant).query(variant * (-1, 1, 1))[0].max() < 1e-5
    radii = np.linalg.norm(reproportion_vertices(can, rng)[:, :2], axis=1)
    assert np.ptp(radii.reshape(-1, 32), axis=1).max() < 1e-5
