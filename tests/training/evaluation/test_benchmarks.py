"""`pc-completion evaluate --benchmark`, against values computed here from `Completer.predict`."""

import io
import json
import zipfile

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import cdist

from pc_completion import Completer
from pc_completion.errors import CompletionError
from pc_completion_training.classifier import Classifier, ClassifierConfig, save_classifier
from tests.training import layouts
from tests.training.evaluation.commands import run_command


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return layouts.write_model(tmp_path_factory.mktemp("model") / "tiny.safetensors")


@pytest.fixture(scope="module")
def predict(model):
    completer = Completer(model=model, backend="cpu")
    return lambda clouds: completer.predict(
        np.stack([np.pad(cloud, ((0, 128 - len(cloud)), (0, 0))) for cloud in clouds])
    )


@pytest.fixture
def evaluate(model, tmp_path):
    def run_evaluation(benchmark, *options):
        output = tmp_path / "results.json"
        common = "--data", tmp_path, "--model", model, "--backend", "cpu", "--json", output
        output_text = run_command("evaluate", "--benchmark", benchmark, *common, *options)
        return json.loads(output.read_text()), output_text

    return run_evaluation


def write_classifier(path, classes):
    torch.manual_seed(0)
    classifier = Classifier(ClassifierConfig(classes, point_widths=(8, 16), head_widths=(8,))).eval()
    save_classifier(classifier, {}, path)
    return classifier.requires_grad_(False)


def compute_chamfer(a, b):
    distances = cdist(a, b)
    forward, backward = distances.min(axis=1), distances.min(axis=0)
    return (forward.mean() + backward.mean()) / 2, (forward**2).mean() + (backward**2).mean()


def test_pcn_averages_classes_and_prints_published_values(evaluate, predict, tmp_path):
    partials, truths = zip(*layouts.write_pcn(tmp_path, ["test"])["test"], strict=True)
    results, output_text = evaluate("pcn", "--plot", tmp_path / "worst.png")
    l1 = np.array([compute_chamfer(*pair)[0] for pair in zip(predict(partials), truths, strict=True)])
    assert results["chamfer_l1"] == pytest.approx((l1[:3].mean() + l1[3]) / 2)
    assert results["sample_mean"]["chamfer_l1"] == pytest.approx(l1.mean())
    assert [row["chamfer_l1"] for row in results["worst"]] == pytest.approx(sorted(l1, reverse=True))
    car_row = next(line.split() for line in output_text.splitlines() if line.split()[:1] == ["car"])
    assert (float(car_row[-2]), car_row[-1]) == (pytest.approx(1000 * l1[3], abs=1e-3), "7.5")
    assert "6.39" in output_text
    assert "the published split has 1200 samples a set, and this copy has 4" in output_text
    assert Image.open(tmp_path / "worst.png").height > 1000


def test_mvp_averages_samples(evaluate, predict, tmp_path):
    arrays = layouts.write_mvp(tmp_path)
    results, output_text = evaluate("mvp")
    pairs = zip(predict(arrays["incomplete_pcds"]), arrays["complete_pcds"].repeat(26, axis=0), strict=True)
    l1, l2 = np.mean([compute_chamfer(*pair) for pair in pairs], axis=0)
    assert (results["chamfer_l1"], results["chamfer_l2"]) == pytest.approx((l1, l2))
    assert 0 <= results["f_score"] <= 1
    assert all(
        value in output_text for value in (f"{1e4 * results['chamfer_l2']:.3f}", "5.33", "5.38", "0.529")
    )


def test_subset_score_is_deterministic_and_independent_of_other_subsets(evaluate, tmp_path):
    layouts.write_shapenet(tmp_path)
    results, output_text = evaluate("shapenet55")
    assert evaluate("shapenet55") == (results, output_text)
    assert results["chamfer_l2"] == pytest.approx(
        np.mean([subset["chamfer_l2"] for subset in results["sets"].values()])
    )
    simple, output_text = evaluate("shapenet55", "--difficulty", "simple")
    assert simple["chamfer_l2"] == pytest.approx(results["sets"]["simple"]["chamfer_l2"])
    assert " 0.48 " in output_text
    assert " 0.85 " not in output_text, "the average of three difficulties is not comparable with one"


def test_completion3d_has_emd_and_the_learned_distance(evaluate, predict, tmp_path):
    partials, truths = zip(*layouts.write_completion3d(tmp_path)["val"], strict=True)
    classifier = write_classifier(tmp_path / "pointnet.safetensors", ("airplane", "car"))
    results, _ = evaluate("completion3d", "--classifier", tmp_path / "pointnet.safetensors")
    partials, completed, truths = (
        torch.from_numpy(np.stack(clouds)) for clouds in (partials, predict(partials), truths)
    )
    distances = (classifier.compute_features(completed) - classifier.compute_features(truths)).norm(dim=1)
    means = results["sample_mean"]
    assert means["learned_distance"] == pytest.approx(float(distances.mean()), rel=1e-4)
    for name, clouds in (("accuracy_before", partials), ("accuracy_after", completed)):
        assert means[name] == (classifier(clouds).argmax(dim=1) == torch.tensor([0, 0, 0, 1])).float().mean()
    assert results["emd"] > results["chamfer_l1"]


def test_completion3d_c_has_the_original_and_seven_seeded_sets(evaluate, tmp_path):
    layouts.write_completion3d(tmp_path, ["train", "val"])
    layouts.write_mvp(tmp_path / "MVP")
    write_classifier(tmp_path / "pointnet.safetensors", ("airplane", "car"))
    results, output_text = evaluate(
        "completion3d-c", "--mvp", tmp_path, "--classifier", tmp_path / "pointnet.safetensors"
    )
    assert list(results["sets"]) == list(results["published"]["ShapeFormer, Table 4"]["sets"])
    assert len(results["sets"]) == 8
    assert "18.77" in output_text
    reseeded, output_text = evaluate("completion3d-c", "--seed", "1")
    assert reseeded["sets"]["original"]["chamfer_l2"] == results["sets"]["original"]["chamfer_l2"]
    assert reseeded["sets"]["noise"]["chamfer_l2"] != results["sets"]["noise"]["chamfer_l2"]
    assert "novel-category needs --mvp" in output_text


def test_kitti_has_fidelity_mmd_and_consistency(evaluate, predict, tmp_path):
    partials = list(layouts.write_kitti(tmp_path).values())
    cars = [pairs[3][1] for pairs in layouts.write_pcn(tmp_path / "PCN").values()]
    results, _ = evaluate("kitti", "--pcn", tmp_path)
    completed = predict(partials)
    fidelity = [
        cdist(*pair, "sqeuclidean").min(axis=1).mean() for pair in zip(partials, completed, strict=True)
    ]
    mmd = [min(compute_chamfer(result, car)[1] for car in cars) for result in completed]
    # The second car misses a frame.
    first, second, third = (compute_chamfer(completed[index], completed[index + 1])[1] for index in (0, 1, 3))
    expected = np.mean(fidelity), np.mean(mmd), ((first + second) / 2 + third) / 2
    assert (results["fidelity"], results["mmd"], results["consistency"]) == pytest.approx(expected, rel=1e-3)


def test_s3dis_has_accuracy_before_and_after(evaluate, tmp_path):
    layouts.write_s3dis(tmp_path)
    write_classifier(tmp_path / "pointnet.safetensors", ("chair",))
    results, output_text = evaluate("s3dis", "--classifier", tmp_path / "pointnet.safetensors")
    assert (
        results["classes"]["chair"]["accuracy_before"] == results["classes"]["chair"]["accuracy_after"] == 1
    )
    assert "accuracy_after" not in results["classes"]["table"]
    assert "10.01" in output_text


def test_sensor_frame_model_is_scored_through_preprocessing(tmp_path):
    layouts.write_pcn(tmp_path, ["test"], points=3000)
    run_command(
        "evaluate", tmp_path, "--benchmark", "pcn", "--backend", "cpu", "--json", tmp_path / "results.json"
    )
    assert json.loads((tmp_path / "results.json").read_text())["chamfer_l1"] < 0.1


def write_submission(benchmark, model, directory):
    run_command(
        "evaluate",
        directory,
        "--benchmark",
        benchmark,
        "--model",
        model,
        "--backend",
        "cpu",
        "--submission",
        directory / "s.zip",
    )
    with zipfile.ZipFile(directory / "s.zip") as archive:
        return {name: h5py.File(io.BytesIO(archive.read(name))) for name in archive.namelist()}


def test_mvp_submission_format(model, predict, tmp_path):
    partials = layouts.create_mvp_arrays([0, 1])["incomplete_pcds"][:35]
    layouts.write_h5(tmp_path / "MVP_ExtraTest_Shuffled_CP.h5", incomplete_pcds=partials)
    files = write_submission("mvp", model, tmp_path)
    assert list(files) == ["results.h5"]
    np.testing.assert_allclose(
        files["results.h5"]["results"], np.tile(predict(partials), (1, 16, 1)), atol=1e-5
    )


def test_completion3d_submission_format(model, predict, tmp_path):
    pairs = layouts.write_completion3d(tmp_path, ["test"])["test"]
    files = write_submission("completion3d", model, tmp_path)
    assert list(files) == ["all/0000.h5", "all/0001.h5"]
    np.testing.assert_allclose(
        files["all/0001.h5"]["data"], np.tile(predict([pairs[1][0]])[0], (16, 1)), atol=1e-5
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set", "hard"], "no set 'hard'"),
        (["--split", "dev"], "no 'dev' split"),
        (["--truth-topic", "/truth"], "--truth-topic does not apply"),
        (["--mvp", "."], "only for --benchmark completion3d-c"),
        (["--classifier", "nowhere"], "not a classifier"),
        (["--submission", "out.zip"], "--json does not apply to a submission"),
    ],
)
def test_invalid_options_are_rejected(options, cause, evaluate, tmp_path):
    layouts.write_pcn(tmp_path, ["test"])
    with pytest.raises(CompletionError, match=cause):
        evaluate("pcn", *options)


def test_output_cannot_overwrite_data_set_index(evaluate, tmp_path):
    layouts.write_pcn(tmp_path, ["test"])
    with pytest.raises(CompletionError, match="overwrite a file of the data set"):
        evaluate("pcn", "--json", tmp_path / "PCN.json")
