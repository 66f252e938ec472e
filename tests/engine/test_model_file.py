import json

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from pc_completion import Completer, CompletionError
from pc_completion.model_file import InputConvention, Model, load_model, resolve_model_path, save_model
from pc_completion.networks import build_network
from tests.engine.networks.released import TINY_CRA_PCN
from tests.engine.scans import UP, simulate_scan

CONVENTION = InputConvention("benchmark", "zeros", 2.0)


@pytest.fixture
def model_path(tmp_path):
    path = tmp_path / "modèle.safetensors"
    save_model(Model(build_network("cra-pcn", TINY_CRA_PCN), CONVENTION, {"steps": 3}), path)
    return path


def test_save_and_load_round_trip(model_path, tmp_path):
    model = load_model(model_path)
    assert (model.convention, model.recipe) == (CONVENTION, {"steps": 3})
    save_model(model, tmp_path / "again.safetensors")
    assert (tmp_path / "again.safetensors").read_bytes() == model_path.read_bytes()


def test_float16_file_is_half_the_size_and_loads_as_float32(tmp_path):
    model = load_model("default")
    save_model(model, tmp_path / "float32")
    save_model(model, tmp_path / "float16", float16=True)
    assert (tmp_path / "float16").stat().st_size < 0.51 * (tmp_path / "float32").stat().st_size
    expected = {name: tensor.half().float() for name, tensor in model.network.state_dict().items()}
    actual = dict(load_model(tmp_path / "float16").network.state_dict())
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    scan = simulate_scan("chair")
    with Completer(tmp_path / "float16", "cpu") as completer:
        (result,) = completer.complete([scan.partial], up=UP)
    assert not result.observed.all()


def test_weight_that_overflows_float16_is_rejected(model_path):
    model, contents = load_model(model_path), model_path.read_bytes()
    model.network.state_dict()["encoder.narrow.bias"][0] = 1e5
    with pytest.raises(CompletionError, match=r"tensor encoder\.narrow\.bias is not finite in float16"):
        save_model(model, model_path, float16=True)
    assert model_path.read_bytes() == contents


def test_benchmark_model_completes_in_input_frame(model_path):
    scan = simulate_scan("chair")
    with Completer(model_path, "cpu") as completer:
        (result,) = completer.complete([scan.partial + 100], up=UP)
    assert not result.observed.all()
    assert np.abs(result.points - 100).max() < 3 * scan.diagonal
    assert ((result.confidence > 0) & (result.confidence <= 1)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "format version is 2"),
        ({"architecture": "pointr"}, "unknown architecture 'pointr'"),
        ({"config": {"depth": 1}}, "bad settings"),
        ({"config": {}}, "corrupt"),
        ({"convention": {"frame": "world"}}, "unknown input convention"),
    ],
)
def test_invalid_metadata_is_rejected_with_path(model_path, change, message):
    with safe_open(model_path, "pt") as file:
        description = json.loads(file.metadata()["pc_completion"])
    modified_path = model_path.with_name("modified.safetensors")
    save_file(load_file(model_path), modified_path, {"pc_completion": json.dumps(description | change)})
    with pytest.raises(CompletionError, match=f"modified.safetensors.*{message}"):
        load_model(modified_path)


def test_non_model_files_are_rejected_with_path(model_path, tmp_path):
    (tmp_path / "truncated").write_bytes(model_path.read_bytes()[:-100])
    (tmp_path / "empty").touch()
    torch.save({"model": {}}, tmp_path / "pickle")
    save_file({"weight": torch.ones(1)}, tmp_path / "foreign")
    for name in ("truncated", "empty", "pickle", "foreign", "missing"):
        with pytest.raises(CompletionError, match=f"{name}: (corrupt|no such)"):
            load_model(tmp_path / name)


def test_default_model_is_under_ten_megabytes():
    assert resolve_model_path("default").stat().st_size < 10_000_000
