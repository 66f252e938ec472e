"""Tests of `pc-completion evaluate` on a directory of cloud pairs."""

import json

import numpy as np
import pytest

from pc_completion import CompletionError
from pc_completion_training.evaluation.pairs import evaluate_pairs, read_pairs
from tests.engine.scans import KINDS, UP, simulate_scan
from tests.training.evaluation.commands import run_command


def write_pair(directory, name):
    for role in ("partial", "complete"):
        np.save(directory / f"{name}.{role}.npy", np.vstack([np.eye(3), -np.eye(3)]))


def test_model_is_scored_beside_baselines(tmp_path):
    poses = {}
    for kind in KINDS:
        scan = simulate_scan(kind)
        np.save(tmp_path / f"[b]{kind}.partial.npy", scan.partial)
        np.save(tmp_path / f"[b]{kind}.complete.npy", scan.truth)
        poses[f"[b]{kind}"] = {"sensor": scan.sensor.tolist(), "up": None if kind == "mug" else UP.tolist()}
    (tmp_path / "scans.json").write_text(json.dumps(poses))
    output_text = run_command(
        "evaluate", tmp_path, "--json", tmp_path / "out.json", "--plot", tmp_path / "cases.png"
    )
    results = json.loads((tmp_path / "out.json").read_text())
    assert list(results) == ["chamfer", "f_score", "mean", "mean_with_up", "objects"]
    means = {method: score["chamfer"] for method, score in results["mean_with_up"].items()}
    assert means["model"] < min(means["convex_hull"], means["extruded"], means["input"])
    assert list(results["objects"]["[b]mug"]) == list(results["mean"]) == ["model", "input", "convex_hull"]
    assert "[b]mug" in output_text
    assert (tmp_path / "cases.png").read_bytes().startswith(b"\x89PNG")


def test_missing_or_ambiguous_cloud_is_named(tmp_path):
    with pytest.raises(CompletionError, match=r"NAME\.partial"):
        next(read_pairs(tmp_path))
    np.save(tmp_path / "cup.partial.npy", np.eye(3))
    with pytest.raises(CompletionError, match="only one cloud of cup"):
        next(read_pairs(tmp_path))
    np.savetxt(tmp_path / "cup.partial.xyz", np.eye(3))
    with pytest.raises(CompletionError, match="are both the partial cloud of 'cup'"):
        next(read_pairs(tmp_path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"mug": {"senser": [0, 0, 0]}}', "unknown key 'senser' for 'mug', expected sensor or up"),
        ('{"mugg": {"sensor": [0, 0, 0]}}', "unknown name 'mugg'"),
        ('{"mug": {"up": [0, 0, 1], "up": [0, 1, 0]}}', "duplicate key 'up'"),
        ('{"mug": {"up": [0, 1]}}', "up of 'mug'"),
        ('{"sensor": [0, 0, 0]}', 'expected {"NAME"'),
        ('{"mug": ', "invalid JSON"),
    ],
)
def test_invalid_poses_are_rejected_before_first_pair(tmp_path, text, message):
    write_pair(tmp_path, "cup")
    write_pair(tmp_path, "mug")
    (tmp_path / "scans.json").write_text(text)
    with pytest.raises(CompletionError, match=rf"scans\.json: .*{message}"):
        next(read_pairs(tmp_path))


def test_output_cannot_overwrite_poses(tmp_path):
    write_pair(tmp_path, "cup")
    (tmp_path / "scans.json").write_text("{}")
    with pytest.raises(CompletionError, match="overwrite a file of the data set"):
        run_command("evaluate", tmp_path, "--json", tmp_path / "scans.json")


def test_default_model_on_real_tabletop_scans(completer, shared_data):
    means = evaluate_pairs(read_pairs(shared_data / "scans"), completer).results["mean_with_up"]
    assert means["input"] == pytest.approx({"chamfer": 4.46, "f_score": 0.48}, abs=0.01)
    assert means["convex_hull"] == pytest.approx({"chamfer": 4.22, "f_score": 0.52}, abs=0.02)
    assert means["model"]["chamfer"] < 1.35 and means["model"]["f_score"] > 0.80
