"""Checkpoints that release 0.1.0 wrote with its shipped mesh recipes resume under the same commands."""

import shutil
from pathlib import Path

import pytest
import torch
import trimesh

from pc_completion.errors import CompletionError
from pc_completion.model_file import load_model
from pc_completion_training.recipe import load_recipe
from pc_completion_training.trainer.loop import train_model
from tests.training.runs import read_metric_column, train_until_step

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "format1"
NETWORK = {
    "input_points": 32,
    "tokens": 8,
    "width": 8,
    "local_width": 4,
    "encoder_layers": 1,
    "decoder_layers": 1,
}
OVERRIDES = {
    "data": {"procedural_shapes": 0, "validation_views": 2},
    "steps": 6,
    "batch_size": 2,
    "validate_every": 2,
}


@pytest.fixture
def meshes(tmp_path):
    (tmp_path / "meshes").mkdir()
    trimesh.creation.box((0.3, 0.2, 0.1)).export(tmp_path / "meshes" / "box.stl")
    return tmp_path / "meshes"


def test_default_recipe_checkpoint_resumes_repeatedly(meshes, tmp_path):
    directory = shutil.copytree(FORMAT_1_DIRECTORY / "default", tmp_path / "run")
    recipe = load_recipe("default", OVERRIDES, {"network": NETWORK})
    with pytest.raises(CompletionError, match="differs in seed"):
        train_model(load_recipe("default", OVERRIDES, {"network": NETWORK, "seed": 1}), meshes, directory)
    train_until_step(5, recipe, meshes, directory)
    assert not load_model(train_model(recipe, meshes, directory)).network.config.scene_input
    assert read_metric_column(directory, "step") == [0, 2, 4, 6]


def test_fine_tuning_checkpoint_resumes_after_default_model_changed(meshes, tmp_path):
    directory = shutil.copytree(FORMAT_1_DIRECTORY / "fine_tune", tmp_path / "run")
    stored = torch.load(directory / "last.ckpt")
    model = load_model(train_model(load_recipe("fine_tune", OVERRIDES), meshes, directory, "default"))
    assert model.network.state_dict().keys() == stored["network"].keys()
    assert read_metric_column(directory, "step") == [0, 2, 4, 6]
