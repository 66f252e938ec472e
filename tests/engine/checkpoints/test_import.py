"""`pc-completion import` recognises the released checkpoints, and rejects all other files."""

import re
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import torch

from pc_completion.checkpoints import import_checkpoint, load_tensors
from pc_completion.errors import CompletionError
from pc_completion.model_file import InputConvention, load_model
from tests.engine.networks.released import create_released_tensors, write_checkpoint


def test_command_writes_model_file(tmp_path):
    checkpoint, output = (
        write_checkpoint("shapenet55", tmp_path / "ckpt-best.pth"),
        tmp_path / "m.safetensors",
    )
    command = [sys.executable, "-m", "pc_completion_ros.cli", "import", checkpoint, "-o", output]
    subprocess.run(command, check=True)
    model = load_model(output)
    assert model.network.config.factors == (1, 4, 4)
    assert model.network.config.skip_origin
    assert model.convention == InputConvention("benchmark", "zeros", 2.0)


def test_released_shapeformer_config_is_recognised(tmp_path):
    tensors = create_released_tensors("shapeformer")
    for name in ("decoder.g_pc3.weight", "decoder.g_pc3.bias"):
        tensors[name] = tensors[name][:192]
    torch.save({"model": tensors, "epoch": 7}, tmp_path / "last.ckpt", _use_new_zipfile_serialization=False)
    network = import_checkpoint(tmp_path / "last.ckpt").network
    assert (network.config.input_points, network.config.ratio, network.config.neighbours) == (1024, 4, 32)
    assert sum(parameter.numel() for parameter in network.parameters()) == 2_249_367


def test_legacy_format_preserves_tensors(tmp_path):
    state, grid = torch.nn.BatchNorm1d(3).state_dict(), torch.rand(4, 6)
    state.update(
        contiguous=grid,
        strided=grid[1:, ::2].T,
        half=grid.half(),
        double=grid.double(),
        empty=grid[:0].clone(),
    )
    contents = {"model": state, "epoch": 7, "best": np.float64(0.5)}
    torch.save(contents, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    stored = load_tensors(tmp_path / "old.pth")
    torch.testing.assert_close(stored["model"], state, rtol=0, atol=0)
    assert stored["epoch"] == 7


@pytest.mark.parametrize("module_name", [b"numpy.core.multiarray", b"numpy._core.multiarray"])
def test_scalar_of_either_numpy_version_is_read(module_name, tmp_path):
    torch.save({"best": np.float64(0.5)}, tmp_path / "saved.pth")
    with ZipFile(tmp_path / "saved.pth") as source, ZipFile(tmp_path / "renamed.pth", "w") as destination:
        for name in source.namelist():
            destination.writestr(name, re.sub(rb"numpy\._?core\.multiarray", module_name, source.read(name)))
    assert load_tensors(tmp_path / "renamed.pth") == {"best": 0.5}


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("zipped", [True, False])
def test_checkpoint_code_is_not_executed(zipped, tmp_path):
    contents = {"model": {}, "extra": FileCreatingPickle(tmp_path / "ran")}
    torch.save(contents, tmp_path / "bad.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(CompletionError, match="could run code"):
        import_checkpoint(tmp_path / "bad.pth")
    assert not (tmp_path / "ran").exists()


BIAS = "encoder.conv_21.bias"


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda tensors: tensors.pop(BIAS), f"{BIAS} is missing"),
        (lambda tensors: tensors.update({BIAS: torch.zeros(5)}), f"{BIAS} has shape"),
        (lambda tensors: tensors[BIAS].fill_(torch.nan), f"{BIAS} has non-finite values"),
        (lambda tensors: tensors.update({"head.weight": torch.zeros(1)}), "unexpected, such as head.weight"),
        (lambda tensors: tensors.clear(), "neither CRA-PCN's nor ShapeFormer's: expected one named "),
    ],
)
def test_mismatched_tensors_are_rejected(corrupt, message, tmp_path):
    tensors = create_released_tensors("mvp")
    corrupt(tensors)
    torch.save({"model": tensors}, tmp_path / "other.pth")
    with pytest.raises(CompletionError, match=message):
        import_checkpoint(tmp_path / "other.pth")


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("length", [0, 3, 200, -30])
def test_truncated_file_is_rejected(length, zipped, tmp_path):
    path = tmp_path / "truncated.pth"
    torch.save({"model": {"weight": torch.zeros(100)}}, path, _use_new_zipfile_serialization=zipped)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(CompletionError, match=r"truncated\.pth: corrupt"):
        import_checkpoint(path)
