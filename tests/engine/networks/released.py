"""Checkpoints in the authors' format with seeded weights, and the authors' outputs for them."""

import csv
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import KDTree

REFERENCE_DIRECTORY = Path(__file__).with_name("reference")

TINY_CRA_PCN = {
    "input_points": 128,
    "encoder_points": 64,
    "patches": 16,
    "start_points": 32,
    "factors": [1, 2, 2],
    "width": 16,
    "patch_width": 32,
    "shape_width": 32,
    "attention_width": 16,
    "attention_hidden": 16,
    "neighbours": [8, 4, 4],
}
TINY_SHAPEFORMER = {
    "input_points": 128,
    "neighbours": 8,
    "widths": [16, 16, 32],
    "attention_width": 16,
    "attention_hidden": 16,
}


def load_expected_outputs(case):
    return np.load(REFERENCE_DIRECTORY / f"{case}.expected.npz")


def create_released_tensors(case):
    seed, variant = int(load_expected_outputs(case)["seed"]), case.split(".")[0]
    with (REFERENCE_DIRECTORY / f"{variant}.tensors.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    tensors = {}
    for index, row in enumerate(rows):
        if row["name"].endswith("num_batches_tracked"):
            tensors[row["name"]] = torch.tensor(0)
            continue
        shape = [int(size) for size in row["shape"].split("x")]
        values = np.random.RandomState(seed + index).uniform(float(row["low"]), float(row["high"]), shape)
        tensors[row["name"]] = torch.from_numpy(values.astype("float32"))
    return tensors


def write_checkpoint(case, path):
    state = {f"module.{name}": tensor for name, tensor in create_released_tensors(case).items()}
    torch.save({"epoch_index": 3, "best_metrics": np.float64(6.4), "model": state}, path)
    return path


def compute_set_distances(a, b):
    """Return the distance from each point of both clouds to its nearest neighbour in the other."""
    a, b = (np.asarray(cloud)[..., :3].reshape(-1, 3) for cloud in (a, b))
    assert a.shape == b.shape
    return np.concatenate([KDTree(a).query(b)[0], KDTree(b).query(a)[0]])
