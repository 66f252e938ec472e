"""Imported checkpoints reproduce the outputs of their authors' networks."""

import numpy as np
import pytest
import torch

from pc_completion import Completer
from pc_completion.checkpoints import import_checkpoint
from pc_completion.model_file import save_model
from pc_completion.networks.base import Inference
from pc_completion_training.losses.papers import compute_routing_loss
from tests.engine.networks.released import (
    compute_set_distances,
    create_released_tensors,
    load_expected_outputs,
    write_checkpoint,
)

TOLERANCE = 1e-5


def load_last_stage(case):
    outputs = load_expected_outputs(case)
    return outputs[max(name for name in outputs if name.startswith("stage"))]


def predict_with_completer(case, directory):
    save_model(
        import_checkpoint(write_checkpoint(case, directory / "released.pth")), directory / "model.safetensors"
    )
    return Completer(model=directory / "model.safetensors", backend="cpu").predict(
        load_expected_outputs(case)["partial"][None]
    )


@pytest.mark.parametrize("case", ["pcn", "pcn.padded", "shapenet55", "mvp"])
def test_cra_pcn_matches_through_completer(case, tmp_path):
    assert (
        compute_set_distances(predict_with_completer(case, tmp_path), load_last_stage(case)).max() < TOLERANCE
    )


@torch.inference_mode()
def test_every_stage_of_unfolded_cra_pcn_matches(tmp_path):
    outputs = load_expected_outputs("mvp")
    network = import_checkpoint(write_checkpoint("mvp", tmp_path / "mvp.pth")).network
    stages = network(torch.from_numpy(outputs["partial"])[None])
    assert len(stages) == 3
    for index, stage in enumerate(stages):
        assert compute_set_distances(stage, outputs[f"stage{index}"]).max() < TOLERANCE


def test_shapeformer_matches_through_completer(tmp_path):
    assert (
        np.median(
            compute_set_distances(
                predict_with_completer("shapeformer", tmp_path), load_last_stage("shapeformer")
            )
        )
        < TOLERANCE
    )


def test_shapeformer_matches_in_float64(tmp_path):
    outputs = load_expected_outputs("shapeformer")
    torch.save(create_released_tensors("shapeformer"), tmp_path / "best.ckpt")
    network = Inference(import_checkpoint(tmp_path / "best.ckpt").network.double()).network
    stages, routings = network.compute_stages_and_routings(
        torch.from_numpy(outputs["partial"])[None].double()
    )
    assert len(stages) == 3
    for index, stage in enumerate(stages):
        assert compute_set_distances(stage, outputs[f"stage{index}"]).max() < TOLERANCE
    assert float(compute_routing_loss(routings)) == pytest.approx(float(outputs["routing_loss"]), abs=1e-6)
