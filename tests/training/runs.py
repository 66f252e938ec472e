"""Helpers for tiny training runs."""

import csv

import pytest
import torch
from safetensors.torch import load_file

from pc_completion_training.recipe import load_recipe
from pc_completion_training.trainer import loop
from pc_completion_training.trainer.step import TrainStep
from tests.engine.networks.released import TINY_CRA_PCN

MINIMAL_CRA_PCN = TINY_CRA_PCN | {"factors": [4], "inter_scales": 1, "intra_scales": 1}


def create_tiny_overrides(**overrides):
    defaults = {"steps": 6, "batch_size": 3, "validate_every": 2, "warmup_epochs": 0}
    return {"network": MINIMAL_CRA_PCN, **defaults, **overrides}


def load_tiny_recipe(name="cra_pcn_pcn", **overrides):
    return load_recipe(name, create_tiny_overrides(**overrides))


def read_metrics(run_directory):
    with (run_directory / "metrics.csv").open() as file:
        return [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(file)]


def read_metric_column(run_directory, name):
    return [row[name] for row in read_metrics(run_directory) if name in row]


def load_checkpoint(run_directory):
    return torch.load(run_directory / "last.ckpt", weights_only=True)


def assert_same_run(*run_directories):
    first_metrics, second_metrics = map(read_metrics, run_directories)
    assert first_metrics == second_metrics
    checkpoint_weights = (load_checkpoint(directory)["network"] for directory in run_directories)
    torch.testing.assert_close(*checkpoint_weights, rtol=0, atol=0)
    model_weights = (load_file(directory / "model.safetensors") for directory in run_directories)
    torch.testing.assert_close(*model_weights, rtol=0, atol=0)


def train_until_step(interrupted_step, *arguments):
    """Call `train_model(*arguments)`, and raise KeyboardInterrupt at the start of `interrupted_step`."""
    run_step = TrainStep.run_step

    def run_step_or_interrupt(self, step, batches):
        if step == interrupted_step:
            raise KeyboardInterrupt
        return run_step(self, step, batches)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainStep, "run_step", run_step_or_interrupt)
        loop.train_model(*arguments)
