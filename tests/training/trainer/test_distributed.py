"""DDP under torchrun, with two CPU processes on loopback."""

import os
import socket
import subprocess
import sys

import pytest

from pc_completion_training.trainer import loop
from tests.training.runs import (
    MINIMAL_CRA_PCN,
    create_tiny_overrides,
    load_tiny_recipe,
    read_metrics,
    train_until_step,
)

# Batch norm statistics are per process, so they would differ from the single-process run.
NETWORK = MINIMAL_CRA_PCN | {"batch_norm": False}

pytestmark = pytest.mark.usefixtures("disable_figures")


@pytest.fixture(scope="module")
def reference_run(pcn_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference_run")
    loop.train_model(load_tiny_recipe(network=NETWORK), pcn_directory, directory)
    return directory


def run_torchrun(data, output_directories, process_count):
    """Run one torchrun launcher per output directory, each acting as one node."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    options = [f"--set={key}={value}" for key, value in create_tiny_overrides(network=NETWORK).items()]
    launchers = [
        subprocess.Popen(
            [
                *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={process_count}"),
                *(f"--nnodes={len(output_directories)}", f"--node-rank={rank}"),
                *("--master-addr=127.0.0.1", f"--master-port={port}", "-m", "pc_completion_ros.cli"),
                *("train", "--recipe", "cra_pcn_pcn", "--data", data, "-o", output, *options),
            ],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
        )
        for rank, output in enumerate(output_directories)
    ]
    try:
        assert [launcher.wait(600) for launcher in launchers] == [0] * len(output_directories)
    finally:
        for launcher in launchers:
            launcher.terminate()


def assert_same_metrics(directory, expected_directory):
    for row, expected_row in zip(read_metrics(directory), read_metrics(expected_directory), strict=True):
        assert row == pytest.approx(expected_row, rel=1e-2, abs=1e-6)


def test_two_processes_match_single_process(reference_run, pcn_directory, tmp_path):
    run_torchrun(pcn_directory, [tmp_path], process_count=2)
    assert_same_metrics(tmp_path, reference_run)
    assert (tmp_path / "model.safetensors").exists()


def test_two_nodes_resume_from_rank_0_checkpoint(reference_run, pcn_directory, tmp_path):
    train_until_step(3, load_tiny_recipe(network=NETWORK), pcn_directory, tmp_path / "first")
    run_torchrun(pcn_directory, [tmp_path / "first", tmp_path / "second"], process_count=1)
    assert_same_metrics(tmp_path / "first", reference_run)
    assert not (tmp_path / "second").exists()


def test_only_rank_0_reads_its_output_directory(reference_run, pcn_directory, tmp_path):
    (tmp_path / "second").mkdir()
    (tmp_path / "second" / "last.ckpt").write_text("not a checkpoint")
    run_torchrun(pcn_directory, [tmp_path / "first", tmp_path / "second"], process_count=1)
    assert_same_metrics(tmp_path / "first", reference_run)


def test_gradient_accumulation_matches_full_batch(reference_run, pcn_directory, tmp_path):
    loop.train_model(load_tiny_recipe(network=NETWORK), pcn_directory, tmp_path, accumulation_steps=2)
    assert_same_metrics(tmp_path, reference_run)
