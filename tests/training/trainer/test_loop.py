"""The training loop: exact resumption, and recovery from kills, non-finite batches and wrong arguments."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from pc_completion import Completer
from pc_completion.checkpoints import load_tensors
from pc_completion.errors import CompletionError
from pc_completion.model_file import InputConvention, load_model
from pc_completion_training.trainer import data, loop, tasks
from pc_completion_training.trainer.devices import launch_fabric
from pc_completion_training.trainer.run_directory import RunDirectory
from tests.training import layouts
from tests.training.runs import (
    MINIMAL_CRA_PCN,
    assert_same_run,
    create_tiny_overrides,
    load_checkpoint,
    load_tiny_recipe,
    read_metric_column,
    train_until_step,
)

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "format1"

pytestmark = pytest.mark.usefixtures("disable_figures")


@pytest.fixture(scope="module")
def finished_run(pcn_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished_run")
    loop.train_model(load_tiny_recipe(), pcn_directory, directory)
    return directory


def test_run_writes_model_metrics_and_figures(finished_run):
    model = load_model(finished_run / "model.safetensors")
    assert model.convention == InputConvention("benchmark", "repeat")
    assert model.recipe["data"]["benchmark"] == "pcn"
    assert read_metric_column(finished_run, "step") == [0, 2, 4, 6]
    for figure_name in ("curves.png", "samples/0000006.png"):
        assert np.asarray(Image.open(finished_run / figure_name)).std() > 0
    scan = layouts.sample_ellipsoid(layouts.CAR, 500, np.random.default_rng(0))
    (completion,) = Completer(model=finished_run / "model.safetensors", backend="cpu").complete([scan])
    assert completion.skipped is None


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"optimiser": "muon", "precision": "bf16-mixed"},
        {"precision": "16-mixed", "steps": 24, "validate_every": 20},
    ],
    ids=["adam", "muon", "loss scaling"],
)
def test_resume_is_exact(overrides, pcn_directory, tmp_path, monkeypatch):
    recipe = load_tiny_recipe(**overrides)
    loop.train_model(recipe, pcn_directory, tmp_path / "uninterrupted")
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    train_until_step(recipe.steps - 3, recipe, pcn_directory, tmp_path / "resumed")
    assert 0 < load_checkpoint(tmp_path / "resumed")["step"] <= recipe.steps - 3
    loop.train_model(recipe, pcn_directory, tmp_path / "resumed")
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")


def test_resume_reads_checkpoint_once_under_lock(finished_run, pcn_directory, tmp_path, monkeypatch):
    directory, read_paths = shutil.copytree(finished_run, tmp_path / "run"), []

    def load_and_record(path):
        with pytest.raises(CompletionError, match="is locked"), RunDirectory(directory).acquire_lock():
            pass
        read_paths.append(path)
        return load_tensors(path)

    monkeypatch.setattr("pc_completion_training.trainer.run_directory.load_tensors", load_and_record)
    loop.train_model(load_tiny_recipe(), pcn_directory, directory)
    assert read_paths == [directory / "last.ckpt"]


def test_invalid_data_path_leaves_no_run_directory(tmp_path):
    with pytest.raises(CompletionError, match=r"has no PCN\.json"):
        loop.train_model(load_tiny_recipe(), tmp_path / "missing", tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_loader_workers_do_not_change_results(finished_run, pcn_directory, tmp_path):
    loop.train_model(load_tiny_recipe(), pcn_directory, tmp_path, worker_count=1)
    assert_same_run(finished_run, tmp_path)


KILL_DURING_WRITE_SCRIPT = """
import os, signal, sys, torch
from pc_completion_ros.cli import main

def save(state, file, save=torch.save):
    save(state, file)
    if state["step"] == 4:
        file.truncate(1000)
        os.kill(os.getpid(), signal.SIGKILL)

torch.save = save
main()
"""


def test_kill_during_write_preserves_previous_checkpoint(finished_run, pcn_directory, tmp_path):
    options = [f"--set={key}={value}" for key, value in create_tiny_overrides().items()]
    arguments = ["train", "--recipe", "cra_pcn_pcn", "--data", pcn_directory, "-o", tmp_path, *options]
    assert (
        subprocess.run([sys.executable, "-c", KILL_DURING_WRITE_SCRIPT, *arguments]).returncode
        == -signal.SIGKILL
    )
    assert load_checkpoint(tmp_path)["step"] == 2
    assert len(list(tmp_path.glob(".*.ckpt"))) == 1
    loop.train_model(load_tiny_recipe(), pcn_directory, tmp_path)
    assert_same_run(finished_run, tmp_path)
    assert not list(tmp_path.glob(".*.ckpt"))


def inject_nan(monkeypatch, is_selected):
    """Make the selected training samples NaN, which also reaches the batch norm statistics."""
    get_sample = data.BenchmarkSamples.__getitem__

    def get_sample_with_nan(self, index):
        sample = get_sample(self, index)
        if self.mirror and is_selected(index):
            sample["partial"] *= np.nan
        return sample

    monkeypatch.setattr(data.BenchmarkSamples, "__getitem__", get_sample_with_nan)


def test_non_finite_step_leaves_state_unchanged(pcn_directory, tmp_path, monkeypatch, capsys):
    inject_nan(monkeypatch, lambda index: index >= 4 * 3)
    loop.train_model(load_tiny_recipe(steps=4), pcn_directory, tmp_path / "short")
    loop.train_model(load_tiny_recipe(), pcn_directory, tmp_path / "long")
    assert "step 5 is skipped" in capsys.readouterr().err
    short, long = (load_checkpoint(tmp_path / name) for name in ("short", "long"))
    torch.testing.assert_close(short["network"], long["network"], rtol=0, atol=0)
    torch.testing.assert_close(short["optimiser"]["state"], long["optimiser"]["state"], rtol=0, atol=0)


def test_divergence_raises_and_resumes_from_last_valid_checkpoint(finished_run, pcn_directory, tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(CompletionError, match="training diverged"):
        inject_nan(patch, lambda index: index >= 2 * 3)
        patch.setattr(loop, "MAX_CONSECUTIVE_SKIPS", 3)
        loop.train_model(load_tiny_recipe(), pcn_directory, tmp_path)
    assert load_checkpoint(tmp_path)["step"] == 2
    loop.train_model(load_tiny_recipe(), pcn_directory, tmp_path)
    assert_same_run(finished_run, tmp_path)


def test_non_finite_weights_are_not_saved(pcn_directory, tmp_path):
    with pytest.raises(CompletionError, match="training diverged"):
        loop.train_model(load_tiny_recipe(learning_rate=1e30), pcn_directory, tmp_path)
    assert load_checkpoint(tmp_path)["step"] == 0
    assert not (tmp_path / "model.safetensors").exists()


def test_saved_model_has_best_validation_score(pcn_directory, tmp_path, monkeypatch):
    loop.train_model(load_tiny_recipe(steps=4), pcn_directory, tmp_path / "short")
    scores = iter([0.1, 3.0, 1.0, 2.0])
    monkeypatch.setattr(loop, "run_validation", lambda *_: ({"chamfer_l1": next(scores)}, [[]]))
    monkeypatch.setattr(loop, "save_panels", lambda *_: None)
    best = load_model(
        loop.train_model(load_tiny_recipe(), pcn_directory, tmp_path / "long")
    ).network.state_dict()
    torch.testing.assert_close(best, load_checkpoint(tmp_path / "short")["network"], rtol=0, atol=0)


def test_coordinates_stay_float32_under_mixed_precision(pcn_directory):
    task, tensors = tasks.build_task(load_tiny_recipe(), pcn_directory), []
    task.network.register_forward_hook(lambda _, inputs, stages: tensors.extend([*inputs, *stages]))
    task.network.encoder.narrow.register_forward_hook(lambda *arguments: tensors.append(arguments[-1]))
    batch = {"partial": torch.rand(2, 128, 3), "ground_truth": torch.rand(2, 128, 3)}
    launch_fabric("16-mixed").setup(task)(batch, 0)
    assert [tensor.dtype for tensor in tensors] == [
        torch.float16,
        torch.float32,
        torch.float32,
        torch.float32,
    ]


def test_run_directory_of_another_run_is_rejected(finished_run, pcn_directory, tmp_path):
    directory = shutil.copytree(finished_run, tmp_path / "run")
    with pytest.raises(CompletionError, match=r"differs in learning_rate \(stored 0.001, now 0.5\)"):
        loop.train_model(load_tiny_recipe(learning_rate=0.5), pcn_directory, directory)
    layouts.write_pcn(tmp_path / "other", ["train", "val"], models={layouts.CAR: ["x", "y"]})
    with pytest.raises(CompletionError, match="differs in its samples"):
        loop.train_model(load_tiny_recipe(), tmp_path / "other", directory)
    with RunDirectory(directory).acquire_lock(), pytest.raises(CompletionError, match="another run"):
        loop.train_model(load_tiny_recipe(), pcn_directory, directory)
    assert_same_run(finished_run, directory)
    (directory / "last.ckpt").unlink()
    with pytest.raises(CompletionError, match="would replace"):
        loop.train_model(load_tiny_recipe(), pcn_directory, directory)


@pytest.mark.parametrize(
    ("content", "cause"),
    [({"format_version": 2}, "format version is 2"), ({"step": 3}, "corrupt"), (Path("x"), "could run code")],
)
def test_invalid_checkpoint_error_names_file(content, cause, pcn_directory, tmp_path):
    torch.save(content, tmp_path / "last.ckpt")
    with pytest.raises(CompletionError, match=rf"last\.ckpt: .*{cause}"):
        loop.train_model(load_tiny_recipe(), pcn_directory, tmp_path)


def load_format_1_recipe():
    widths = {"width": 4, "patch_width": 4, "shape_width": 4, "attention_width": 4, "attention_hidden": 4}
    return load_tiny_recipe(network=MINIMAL_CRA_PCN | widths | {"transformers": [], "batch_norm": False})


def test_format_1_checkpoint_resumes(pcn_directory, tmp_path):
    directory = shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "run")
    stored = load_checkpoint(directory)
    assert (stored["format_version"], stored["step"]) == (1, 2)
    loop.train_model(load_format_1_recipe(), pcn_directory, directory)
    assert load_checkpoint(directory)["history"][:2] == stored["history"]
    assert read_metric_column(directory, "step") == [0, 2, 4, 6]


def test_format_1_model_outputs_are_unchanged():
    stored = np.load(FORMAT_1_DIRECTORY / "outputs.npz")
    completer = Completer(model=FORMAT_1_DIRECTORY / "model.safetensors", backend="cpu")
    np.testing.assert_allclose(completer.predict(stored["partial"]), stored["completed"], atol=1e-5)
