"""ShapeFormer's attention maps and regions."""

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from pc_completion.errors import CompletionError
from pc_completion.networks.layers import VectorAttention
from pc_completion_ros.cli import app
from pc_completion_training.visualisation import panels, shapeformer
from pc_completion_training.visualisation.shapeformer import compute_importance
from tests.training import layouts


@torch.no_grad()
def test_importance_sums_maximum_attention_weights():
    attention = VectorAttention(1, 1, 1, batch_norm=False)
    for name, parameter in attention.named_parameters():
        parameter.fill_(0 if "bias" in name or "position" in name else 1)
    # The logits are query - key: (3, 2) for the first query, (2, 0) for the second, and (0, 3) for the third.
    query, support = torch.full((1, 3, 1), 3.0), torch.tensor([[[0.0], [1.0], [3.0]]])
    neighbours = torch.tensor([[[0, 1], [1, 2], [2, 0]]], dtype=torch.int32)
    importance = compute_importance(
        attention, (torch.rand(1, 3, 3), query, torch.rand(1, 3, 3), support, neighbours)
    )
    one, two, three = torch.tensor([1.0, 2.0, 3.0]).sigmoid().tolist()
    assert importance.tolist() == pytest.approx([one + three, two, 0])


def run_draw(directory, architecture, *options):
    rng = np.random.default_rng(0)
    layouts.write_pcd(
        directory / "partial.pcd",
        layouts.crop_partial_view(layouts.sample_ellipsoid(layouts.CAR, 600, rng), 300, rng),
    )
    model = layouts.write_model(directory / "model.safetensors", architecture)
    arguments = [
        "draw",
        str(directory / "partial.pcd"),
        "--model",
        model,
        "-o",
        str(directory / "maps.png"),
        *options,
    ]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    return np.asarray(Image.open(directory / "maps.png"))


@pytest.mark.parametrize("options", [["--placed"], ["--up", "0,1,0"]], ids=" ".join)
def test_all_nine_panels_contain_points(options, tmp_path):
    is_coloured = np.ptp(run_draw(tmp_path, "shapeformer", *options)[..., :3], axis=2) > 40
    assert all(
        panel.any() for row in np.array_split(is_coloured, 3) for panel in np.array_split(row, 3, axis=1)
    )


def test_outliers_are_removed_before_inference(tmp_path, monkeypatch):
    inputs = []
    monkeypatch.setattr(shapeformer, "create_shapeformer_panels", lambda _, partial: inputs.append(partial))
    monkeypatch.setattr(panels, "save_panels", lambda *_: None)
    model = layouts.write_model(tmp_path / "model.safetensors", "shapeformer")
    points = layouts.sample_ellipsoid(layouts.CAR, 600, np.random.default_rng(0))
    for cloud in (points, np.concatenate([points, points[:5] + 20])):
        np.save(tmp_path / "partial.npy", cloud)
        arguments = [str(tmp_path / "partial.npy"), "--model", model, "-o", str(tmp_path / "maps.png")]
        CliRunner().invoke(app, ["draw", *arguments], catch_exceptions=False)
    np.testing.assert_array_equal(*inputs)


def test_other_architecture_is_rejected(tmp_path):
    with pytest.raises(CompletionError, match="the architecture is cra-pcn, expected shapeformer"):
        run_draw(tmp_path, "cra-pcn")
