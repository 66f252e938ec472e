"""Both papers' networks and the classifier learn, and the default model fine-tunes."""

import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from pc_completion.model_file import InputConvention, load_model
from pc_completion_ros.cli import app
from pc_completion_training.classifier import load_classifier
from pc_completion_training.recipe import Recipe, load_recipe
from pc_completion_training.trainer import loop
from tests.engine.networks.released import TINY_SHAPEFORMER
from tests.training import layouts
from tests.training.runs import MINIMAL_CRA_PCN, load_tiny_recipe, read_metric_column

NETWORKS = {"cra-pcn": MINIMAL_CRA_PCN, "shapeformer": TINY_SHAPEFORMER | {"attention_layers": 1}}
# With 128 output points, the point spacing would dominate the Chamfer distance.
DENSE_OUTPUT_OVERRIDES = {"cra-pcn": {"factors": [16]}, "shapeformer": {"input_points": 256}}

pytestmark = pytest.mark.usefixtures("disable_figures")


def create_short_run_overrides(architecture, **overrides):
    schedule = {"steps": 160, "validate_every": 160, "learning_rate": 1e-2, "schedule": "cosine"}
    return {"architecture": architecture, "network": NETWORKS[architecture], **schedule, **overrides}


@pytest.mark.parametrize("architecture", NETWORKS)
def test_network_overfits_two_shapes(architecture, tmp_path):
    models = {layouts.AIRPLANE: ["a"], layouts.CHAIR: ["b"]}
    layouts.write_pcn(tmp_path, ["train"], models=models)
    shutil.copytree(tmp_path / "train", tmp_path / "val")
    index_path = tmp_path / "PCN.json"
    index_path.write_text(index_path.read_text().replace('"vala"', '"traina"').replace('"valb"', '"trainb"'))
    loop.train_model(
        load_tiny_recipe(**create_short_run_overrides(architecture, batch_size=2, data={"mirror": False})),
        tmp_path,
        tmp_path / "run",
    )
    before, after = read_metric_column(tmp_path / "run", "validation/chamfer_l1")
    assert after < before / 3


@pytest.mark.parametrize("architecture", NETWORKS)
def test_training_on_simulated_views_lowers_validation_error(architecture, mesh_directory, tmp_path):
    settings = create_short_run_overrides(
        architecture, steps=100, batch_size=4, optimiser="adam", data={"validation_views": 8}
    )
    recipe = Recipe(**settings | {"network": NETWORKS[architecture] | DENSE_OUTPUT_OVERRIDES[architecture]})
    model = load_model(loop.train_model(recipe, mesh_directory, tmp_path))
    before, after = read_metric_column(tmp_path, "validation/chamfer")
    assert after < 0.8 * before
    assert model.convention == InputConvention()


def test_classifier_separates_classes(tmp_path):
    layouts.write_mvp(tmp_path, "Train", labels=[0, 3, 12] * 4)
    network = {"input_points": 64, "point_widths": [16, 32], "head_widths": [16]}
    overrides = {
        "network": network,
        "steps": 60,
        "validate_every": 60,
        "batch_size": 6,
        "learning_rate": 1e-2,
    }
    recipe = load_recipe("pointnet_mvp_furniture", overrides, {"data": {"classes": ["airplane", "chair"]}})
    classifier = load_classifier(loop.train_model(recipe, tmp_path, tmp_path / "run"))
    test_clouds = [
        layouts.sample_ellipsoid(synset, 200, np.random.default_rng(9))
        for synset in (layouts.CHAIR, layouts.AIRPLANE)
    ]
    assert [classifier.classify_cloud(cloud)[1] for cloud in test_clouds] == ["chair", "airplane"]


def test_default_model_fine_tunes_on_meshes(mesh_directory, tmp_path, caplog):
    options = "--recipe fine_tune --start-from default --steps 2 --batch-size 2 --set data.validation_views=2"
    arguments = ["train", "--data", str(mesh_directory), "-o", str(tmp_path), *options.split()]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.stdout.strip() == str(tmp_path / "model.safetensors")
    assert "Skipped broken.obj" in caplog.text
    initial, tuned = (
        load_model(name).network.state_dict() for name in ("default", tmp_path / "model.safetensors")
    )
    assert 0 < max((tuned[name] - initial[name]).abs().max() for name in initial) < 0.01
