"""The shipped recipes, their schedules, and the samples that they produce."""

import numpy as np
import pytest

from pc_completion.errors import CompletionError
from pc_completion.networks import build_network
from pc_completion_training.datasets import get_benchmark
from pc_completion_training.recipe import (
    CLASSIFIER,
    DIRECTION_FINDER,
    list_shipped_recipes,
    load_recipe,
    parse_override,
    validate_section,
)
from pc_completion_training.simulation.dataset import ViewSettings
from pc_completion_training.trainer.data import BenchmarkSettings, load_training_data
from tests.training import layouts


def count_parameters(name):
    recipe = load_recipe(name)
    return sum(
        parameter.numel() for parameter in build_network(recipe.architecture, recipe.network).parameters()
    )


@pytest.mark.parametrize("name", list_shipped_recipes())
def test_shipped_recipe_is_valid(name):
    recipe = load_recipe(name)
    if "benchmark" in recipe.data:
        assert (
            "train"
            in get_benchmark(validate_section(BenchmarkSettings, recipe.data, "data").benchmark).splits
        )
    else:
        assert validate_section(ViewSettings, recipe.data, "data").validation_views > 0
    assert recipe.architecture in (CLASSIFIER, DIRECTION_FINDER) or count_parameters(name) > 0


def test_parameter_counts_match_released_models():
    # The authors store 3,200 parameters that are never applied, and share 64 biases among the seeds.
    released = {"cra_pcn_pcn": 7_471_212, "cra_pcn_shapenet34": 7_454_828, "cra_pcn_mvp": 5_684_873}
    assert {name: count_parameters(name) + 3200 - 64 for name in released} == released
    assert (count_parameters("shapeformer_mvp"), count_parameters("shapeformer_mvp_released")) == (
        2_336_727,
        2_249_367,
    )


def test_ablation_parameter_counts_are_ordered():
    a, b, c, d, e, f = (count_parameters(f"cra_pcn_table6_{row}") for row in "abcdef")
    assert a < b == c < d == e == f == count_parameters("cra_pcn_pcn")
    a, b, c = (count_parameters(f"cra_pcn_table7_{row}") for row in "abc")
    assert a < c < b < d


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("cra_pcn_pcn", {10: 5e-4, 20: 1e-3, 70: 1e-3 / 10**0.5, 120: 1e-4, 220: 1e-5}),
        ("cra_pcn_pcn_released", {170: 1e-4}),
        ("shapeformer_mvp", {0: 1e-4, 50: 5e-5, 100: 0}),
        ("shapeformer_mvp_released", {119: 1e-4, 120: 1e-5, 160: 1e-6}),
    ],
)
def test_learning_rate_schedule(name, rates):
    recipe = load_recipe(name)
    assert {epoch: recipe.compute_learning_rate(400 * epoch, 400) for epoch in rates} == pytest.approx(
        rates, rel=1e-3
    )


def test_overrides_replace_file_and_parent_values(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: shapeformer_mvp_released\nlearning_rate: 3e-4\n")
    recipe = load_recipe(str(tmp_path / "mine.yaml"), {"steps": 5}, parse_override("network.heads=4"))
    assert (recipe.learning_rate, recipe.steps, recipe.epochs) == (3e-4, 5, None)
    assert recipe.network == {"input_points": 1024, "ratio": 4, "neighbours": 32, "heads": 4}


def test_changing_architecture_resets_network_section():
    recipe = load_recipe("cra_pcn_mvp", {"architecture": "shapeformer", "network": {"heads": 4}})
    assert recipe.network == {"heads": 4}
    assert load_recipe("cra_pcn_mvp", {"architecture": "cra-pcn"}).network == {"factors": [1, 4]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("extends: default\nbatchsize: 3", "recipe.batchsize: no such setting"),
        ("extends: default\nbatch_size: 0", "batch_size: Input should be greater than 0, got 0"),
        ("extends: default\nlearning_rate: .nan", "learning_rate"),
        ("extends: default\nsteps: 3\nepochs: 4", "either steps or epochs"),
        ("extends: mine.yaml", "extends itself"),
        ("extends: nothing", "not a shipped recipe"),
        ("steps: [", "not valid YAML"),
        ("", "a mapping"),
    ],
)
def test_invalid_recipe_is_rejected(text, cause, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(CompletionError, match=cause):
        load_recipe(str(tmp_path / "mine.yaml"))


def test_validation_split_holds_out_complete_shapes(tmp_path):
    layouts.write_mvp(tmp_path, "Train", labels=(0, 0, 3, 3, 12))
    first, second = (
        load_training_data(load_recipe("cra_pcn_mvp", {"seed": seed}), tmp_path, 128) for seed in (0, 1)
    )
    training, held_out = (
        {sample.shape for sample in dataset.samples} for dataset in (first.training, first.validation)
    )
    assert (len(training), len(held_out), len(training | held_out), len(first.validation)) == (4, 1, 5, 26)
    assert {sample.shape for sample in second.validation.samples} == held_out


def test_epoch_visits_every_sample_and_augments_both_clouds_equally(pcn_directory):
    recipe = load_recipe("cra_pcn_pcn", {"data": {"scale": [0.8, 1.25]}})
    samples = load_training_data(recipe, pcn_directory, 128).training
    first_points = np.array([sample.load(np.random.default_rng(0))[1][0] for sample in samples.samples])
    sample_indices, axis_scales = [], []
    for index in range(40):
        partial, ground_truth = samples[index]["partial"], samples[index]["ground_truth"]
        assert partial.shape == (128, 3)
        assert set(map(tuple, partial)) < set(map(tuple, ground_truth))
        sample_indices.append(np.abs(ground_truth[0] / first_points).std(axis=1).argmin())
        axis_scales.append(ground_truth[0] / first_points[sample_indices[-1]])
    assert (np.sort(np.reshape(sample_indices, (10, 4))) == range(4)).all()
    assert set(map(tuple, np.sign(axis_scales))) == {(x, 1, z) for x in (-1, 1) for z in (-1, 1)}
    assert 0.8 <= np.abs(axis_scales).min() < 0.9 < 1.15 < np.abs(axis_scales).max() <= 1.25
