"""Writers of small benchmark data sets in their published layouts."""

import json

import h5py
import numpy as np
import torch

from pc_completion.model_file import InputConvention, Model, save_model
from pc_completion.networks import build_network
from tests.engine.networks.released import TINY_CRA_PCN, TINY_SHAPEFORMER

AIRPLANE, CAR, CHAIR = "02691156", "02958343", "03001627"
# Unequal class sizes distinguish the mean of class means from the sample mean.
MODELS = {AIRPLANE: ["a1", "a2", "a3"], CAR: ["c1"]}
RADII = {AIRPLANE: (0.45, 0.06, 0.3), CAR: (0.4, 0.2, 0.15), CHAIR: (0.15, 0.4, 0.15)}


def sample_ellipsoid(synset, point_count, rng):
    directions = rng.normal(size=(point_count, 3))
    radii = np.multiply(RADII[synset], rng.uniform(0.8, 1.1, 3))
    return (radii * directions / np.linalg.norm(directions, axis=1, keepdims=True)).astype(np.float32)


def crop_partial_view(points, point_count, rng):
    return rng.permutation(points[np.argsort(points @ rng.normal(size=3))[:point_count]])


def _create_parents(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_pcd(path, points, binary=False):
    header = (
        f"VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH {len(points)}\nHEIGHT 1\n"
        f"VIEWPOINT 0 0 0 1 0 0 0\nPOINTS {len(points)}\nDATA {'binary' if binary else 'ascii'}\n"
    )
    with _create_parents(path).open("wb") as file:
        file.write(header.encode())
        if binary:
            file.write(points.astype("<f4").tobytes())
        else:
            np.savetxt(file, points, "%.9g")


def write_h5(path, **arrays):
    with h5py.File(_create_parents(path), "w") as file:
        file.update(arrays)


def write_pcn(root, splits=("train", "val", "test"), points=256, models=MODELS):
    """Return, by split, the first view and the ground truth of each model."""
    rng, pairs, index = np.random.default_rng(0), {split: [] for split in splits}, []
    for synset, names in models.items():
        split_models = {split: [f"{split}{name}" for name in names] for split in ("train", "val", "test")}
        index.append({"taxonomy_id": synset, "taxonomy_name": "unused", **split_models})
        for split in splits:
            for name in split_models[split]:
                ground_truth = sample_ellipsoid(synset, points, rng)
                write_pcd(root / split / "complete" / synset / f"{name}.pcd", ground_truth, binary=True)
                views = [
                    crop_partial_view(ground_truth, min(points // 3, 1200), rng)
                    for _ in range(8 if split == "train" else 1)
                ]
                for view_index, view in enumerate(views):
                    write_pcd(root / split / "partial" / synset / name / f"{view_index:02d}.pcd", view)
                pairs[split].append((views[0], ground_truth))
    (root / "PCN.json").write_text(json.dumps(index))
    return pairs


def write_shapenet(root, variant="ShapeNet-55", splits=("test",), points=256):
    rng, clouds = np.random.default_rng(1), {}
    for split in splits:
        names = [f"{AIRPLANE}-{split}1.npy", f"{AIRPLANE}-{split}2.npy", f"{CHAIR}-{split}-with-hyphens.npy"]
        _create_parents(root / variant / f"{split}.txt").write_text("\n".join(names) + "\n")
        for name in names:
            clouds[name[:-4]] = 3 * sample_ellipsoid(name[:8], points, rng).astype(np.float64) + 1
            np.save(_create_parents(root / "shapenet_pc" / name), clouds[name[:-4]])
    return clouds


def create_mvp_arrays(labels, points=128, seed=2):
    rng = np.random.default_rng(seed)
    dense = [sample_ellipsoid({0: AIRPLANE, 3: CHAIR}.get(label, CAR), 2 * points, rng) for label in labels]
    return {
        "incomplete_pcds": np.stack(
            [crop_partial_view(ground_truth, points, rng) for ground_truth in dense for _ in range(26)]
        ),
        "complete_pcds": np.stack(dense)[:, :points],
        "labels": np.repeat(labels, 26).astype(np.float64),
    }


def write_mvp(root, split="Test", labels=(0, 0, 12), points=128):
    arrays = create_mvp_arrays(labels, points, seed=len(split))
    write_h5(root / f"MVP_{split}_CP.h5", **arrays)
    return arrays


def write_completion3d(root, splits=("val",), points=128):
    rng, pairs = np.random.default_rng(3), {}
    for split in splits:
        models = {"all": ["0000", "0001"]} if split == "test" else MODELS
        names = [f"{synset}/{name}" for synset in models for name in models[synset]]
        _create_parents(root / f"{split}.list").write_text("\n".join(names) + "\n")
        pairs[split] = []
        for name in names:
            dense = sample_ellipsoid(CAR if split == "test" else name[:8], 2 * points, rng)
            partial, ground_truth = crop_partial_view(dense, points, rng), dense[:points]
            write_h5(root / split / "partial" / f"{name}.h5", data=partial.astype(np.float64))
            if split != "test":
                write_h5(root / split / "gt" / f"{name}.h5", data=ground_truth.astype(np.float64))
            pairs[split].append((partial, ground_truth))
    return pairs


def write_kitti(root):
    """Return each car's expected normalised points."""
    rng, normalised_cars = np.random.default_rng(4), {}
    tracks = {0: (9, 10, 11), 1: (9, 10, 12)}
    for name in (f"frame_{frame}_car_{car}" for car in tracks for frame in tracks[car]):
        yaw, centre = rng.uniform(0, 6.28), rng.uniform(-30, 30, 3)
        rotation = np.array([[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])
        corners = [(x, y, z) for z in (-0.7, 0.7) for x, y in ((-2, -0.9), (-2, 0.9), (2, 0.9), (2, -0.9))]
        normalised_cars[name] = crop_partial_view(sample_ellipsoid(CAR, 120, rng), 50, rng)
        write_pcd(
            root / "cars" / f"{name}.pcd", 4 * normalised_cars[name][:, [0, 2, 1]] @ rotation.T + centre
        )
        np.savetxt(_create_parents(root / "bboxes" / f"{name}.txt"), corners @ rotation.T + centre)
    (root / "KITTI.json").write_text(
        json.dumps([{"taxonomy_id": "kitti-car", "test": sorted(normalised_cars)}])
    )
    return normalised_cars


def write_s3dis(root):
    rng = np.random.default_rng(5)
    for name in (
        "Area_1/office_1/Annotations/chair_1",
        "Area_5/hall_2/Annotations/table_3",
        "Area_5/hall_2/Annotations/wall_1",
    ):
        points = 2 * sample_ellipsoid(CHAIR if "chair" in name else CAR, 300, rng)[:, [0, 2, 1]] + (20, -7, 1)
        np.savetxt(
            _create_parents(root / f"{name}.txt"),
            np.c_[points, np.full((300, 3), 128)],
            "%.3f %.3f %.3f %d %d %d",
        )


def write_model(path, architecture="cra-pcn", padding="zeros"):
    torch.manual_seed(0)
    network = build_network(architecture, TINY_CRA_PCN if architecture == "cra-pcn" else TINY_SHAPEFORMER)
    save_model(Model(network, InputConvention("benchmark", padding)), path)
    return str(path)
