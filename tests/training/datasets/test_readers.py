"""Tests of the benchmark readers, on small files in the published layouts."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from pc_completion.errors import CompletionError
from pc_completion_training.datasets import BENCHMARKS, corruptions, get_benchmark
from tests.training import layouts


def read_split(name, data, split="test"):
    return BENCHMARKS[name].read(data, split)


def load_sample(sample, seed=0):
    return sample.load(np.random.default_rng(seed))


def assert_clouds_equal(samples, pairs):
    for sample, pair in zip(samples, pairs, strict=True):
        for loaded, written in zip(load_sample(sample), pair, strict=True):
            assert loaded.dtype == np.float32
            np.testing.assert_array_equal(loaded, written)


def test_pcn_requires_only_requested_split(tmp_path):
    pairs = layouts.write_pcn(tmp_path / "PCN", splits=["test"])
    samples = read_split("pcn", tmp_path)["all"]
    assert [sample.category for sample in samples] == ["airplane"] * 3 + ["car"]
    assert_clouds_equal(samples, pairs["test"])
    with pytest.raises(
        CompletionError, match=r"train/complete/02691156/traina1\.pcd is missing, with 35 more"
    ):
        read_split("pcn", tmp_path, "train")


def test_pcn_accepts_alternative_names_and_samples_all_views(tmp_path):
    root = tmp_path / "ShapeNetCompletion"
    layouts.write_pcn(root, splits=["train"])
    (root / "PCN.json").rename(root / "ShapeNet.json")
    sample = read_split("pcn", tmp_path, "train")["all"][0]
    assert len({load_sample(sample, seed)[0].tobytes() for seed in range(60)}) == 8


@pytest.mark.parametrize(
    ("name", "variant"),
    [("shapenet55", "ShapeNet-55"), ("shapenet34", "ShapeNet-34"), ("unseen21", "ShapeNet-Unseen21")],
)
def test_shapenet_removes_points_nearest_viewpoint(name, variant, tmp_path):
    clouds = layouts.write_shapenet(tmp_path / "ShapeNet55-34", variant, points=8192)
    subsets = read_split(name, tmp_path)
    assert {difficulty: len(samples) for difficulty, samples in subsets.items()} == {
        "simple": 24,
        "moderate": 24,
        "hard": 24,
    }
    for difficulty, removed_count in (("simple", 2048), ("moderate", 4096), ("hard", 6144)):
        sample = subsets[difficulty][16 + 3]
        assert sample.category == "chair"
        expected_truth = clouds[sample.shape] - clouds[sample.shape].mean(axis=0)
        expected_truth /= np.linalg.norm(expected_truth, axis=1).max()
        remaining_points = expected_truth[
            np.argsort(np.linalg.norm(expected_truth - (-1, 1, 1), axis=1))[removed_count:]
        ]
        partial, ground_truth = load_sample(sample)
        np.testing.assert_allclose(ground_truth, expected_truth, atol=1e-5)
        assert partial.shape == (2048, 3)
        assert KDTree(remaining_points).query(partial)[0].max() < 1e-5
        # Farthest point sampling leaves no point farther from the samples than their minimum spacing.
        assert KDTree(partial).query(remaining_points)[0].max() <= pdist(partial).min() + 1e-5


def test_shapenet_training_removes_25_to_75_percent(tmp_path):
    layouts.write_shapenet(tmp_path, splits=["train"], points=16)
    sample = read_split("shapenet55", tmp_path, "train")["all"][0]
    assert {len(load_sample(sample, seed)[0]) for seed in range(100)} == set(range(4, 13))


def test_mvp_pairs_26_views_per_shape(tmp_path):
    arrays = layouts.write_mvp(tmp_path)
    samples = read_split("mvp", tmp_path)["all"]
    assert [sample.category for sample in samples] == ["airplane"] * 52 + ["guitar"] * 26
    assert_clouds_equal(
        samples, list(zip(arrays["incomplete_pcds"], arrays["complete_pcds"].repeat(26, axis=0), strict=True))
    )


def test_older_mvp_release_appends_novel_classes(tmp_path):
    shared, novel = layouts.create_mvp_arrays([3]), layouts.create_mvp_arrays([8], seed=9)
    arrays = shared | {f"novel_{key}": value for key, value in novel.items()}
    truths = {key: arrays.pop(key) for key in ("complete_pcds", "novel_complete_pcds")}
    layouts.write_h5(tmp_path / "mvp_test_input.h5", **arrays)
    layouts.write_h5(tmp_path / "mvp_test_gt_2048pts.h5", **truths)
    samples = read_split("mvp", tmp_path)["all"]
    assert (samples[25].category, samples[26].category) == ("chair", "bed")
    assert_clouds_equal(samples[27:28], [(novel["incomplete_pcds"][1], novel["complete_pcds"][0])])


@pytest.mark.parametrize(
    ("corrupt_arrays", "cause"),
    [
        (lambda arrays: arrays.pop("labels"), "has no array 'labels'"),
        (lambda arrays: arrays["labels"].fill(16), "label 16.*expected 0 to 15"),
        (lambda arrays: arrays.update(complete_pcds=arrays["incomplete_pcds"]), "26 labelled partial clouds"),
        (lambda arrays: arrays["incomplete_pcds"].fill(np.nan), "sample 0: 384 coordinates are not finite"),
    ],
)
def test_corrupt_mvp_file_is_rejected(corrupt_arrays, cause, tmp_path):
    arrays = layouts.create_mvp_arrays([0])
    corrupt_arrays(arrays)
    layouts.write_h5(tmp_path / "MVP_Test_CP.h5", **arrays)
    with pytest.raises(CompletionError, match=cause):
        load_sample(read_split("mvp", tmp_path)["all"][0])


def test_completion3d_is_read_unscaled(tmp_path):
    pairs = layouts.write_completion3d(tmp_path / "shapenet")
    assert_clouds_equal(read_split("completion3d", tmp_path, "val")["all"], pairs["val"])


def test_completion3d_c_has_documented_strengths(tmp_path):
    (partial, ground_truth), *_ = layouts.write_completion3d(tmp_path, points=2048)["val"]
    subsets = read_split("completion3d-c", tmp_path, "val")
    pairs = {name: load_sample(samples[0]) for name, samples in subsets.items()}
    assert list(pairs) == ["original", "noise", "sparse", "rotate", "perturb", "translate"]
    assert (pairs["noise"][0] - partial).std() == pytest.approx(0.01, rel=0.05)
    assert len(pairs["sparse"][0]) == 256
    assert KDTree(partial).query(pairs["sparse"][0])[0].max() == 0
    for name in ("original", "noise", "sparse"):
        np.testing.assert_array_equal(pairs[name][1], ground_truth)

    before = np.c_[np.concatenate([partial, ground_truth]), np.ones(4096)]
    transforms = {}
    for name in ("rotate", "perturb", "translate"):
        transforms[name], residual, *_ = np.linalg.lstsq(before, np.concatenate(pairs[name]), rcond=None)
        assert residual.max() < 1e-9, "input and target must share one transform"
    np.testing.assert_allclose(transforms["rotate"][2:], [[0, 0, 1], [0, 0, 0]], atol=1e-6)
    assert abs(transforms["rotate"][0, 1]) > 0.01
    assert 0 < np.abs(transforms["perturb"] - np.eye(4, 3)).max() < 0.22
    np.testing.assert_allclose(transforms["translate"][:3], np.eye(3), atol=1e-6)
    assert 0 < np.abs(transforms["translate"][3]).max() <= 0.1


def test_mvp_subsets_select_farthest_shapes_and_novel_classes(tmp_path, monkeypatch):
    monkeypatch.setattr(corruptions, "MVP_SAMPLES_PER_CLASS", 2)
    layouts.write_mvp(tmp_path, labels=(0, 0, 0, 0, 12))
    samples = read_split("mvp", tmp_path)["all"]

    def compute_features(shapes):
        return np.array([[float(sample.shape)] for sample in shapes])

    out_of_domain = corruptions.select_out_of_domain_samples(
        samples, [samples[26], samples[52]], compute_features, seed=0
    )
    assert sorted(sample.shape for sample in out_of_domain) == ["0", "3"]
    novel = corruptions.select_novel_category_samples(samples, seed=0)
    assert [sample.category for sample in novel] == ["guitar"] * 2
    assert novel == corruptions.select_novel_category_samples(samples, seed=0)
    assert novel != corruptions.select_novel_category_samples(samples, seed=1)


def test_kitti_cars_are_normalised_by_bounding_box(tmp_path):
    expected_cars = layouts.write_kitti(tmp_path / "KITTI")
    samples = read_split("kitti", tmp_path)["all"]
    assert [sample.name for sample in samples] == list(expected_cars)
    for sample in samples:
        np.testing.assert_allclose(load_sample(sample)[0], expected_cars[sample.name], atol=1e-5)


def test_s3dis_is_y_up_and_skips_rows_with_invalid_bytes(tmp_path):
    layouts.write_s3dis(tmp_path / "Stanford3dDataset_v1.2_Aligned_Version")
    (chair_file,) = tmp_path.rglob("chair_1.txt")
    rows = chair_file.read_bytes().splitlines()
    rows[3], rows[7] = rows[3].replace(b"128 128", b"128\x10128"), b"20.1 -7.0 1.\xff5 1 1 1"
    chair_file.write_bytes(b"\r\n".join(rows))
    chair, table = read_split("s3dis", tmp_path)["all"]
    assert (chair.name, table.category) == ("Area_1/office_1/chair_1", "table")
    points, ground_truth = load_sample(chair)
    assert (len(points), ground_truth, np.ptp(points, axis=0).argmax()) == (299, None, 1)
    assert np.linalg.norm(points, axis=1).max() == pytest.approx(0.5)


@pytest.mark.parametrize("benchmark", BENCHMARKS.values(), ids=BENCHMARKS)
def test_missing_data_set_error_names_layout_and_source(benchmark, tmp_path):
    with pytest.raises(
        CompletionError, match=r"has no .* directory must contain: .*\. Download it from http"
    ):
        benchmark.read(tmp_path / "nowhere", benchmark.splits[0])


def test_get_benchmark_ignores_case_and_hyphens():
    assert get_benchmark("ShapeNet-55").name == "shapenet55"
    assert get_benchmark("Completion3D-C").name == "completion3d-c"
    with pytest.raises(CompletionError, match="expected one of pcn"):
        get_benchmark("modelnet")
