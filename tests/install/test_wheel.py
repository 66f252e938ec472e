"""The wheel contains every file, and works outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from pc_completion.files import read_cloud

ROOT = Path(__file__).parents[2]
DIRECTORIES = ["pc_completion_ros", "engine", "plugins", "training", "launch", "config", "resource"]
FILES = ["setup.py", "setup.cfg", "pyproject.toml", "package.xml", "MANIFEST.in", "LICENSE"]
# A module set to None cannot be imported, as if it were not installed.
COMMAND_WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["rclpy", "sensor_msgs", "lightning", "h5py", "open3d", "cuda"]))
import pc_completion, pc_completion_plugins, pc_completion_ros.cli
print(pc_completion.__file__, pc_completion_plugins.__file__, pc_completion_ros.__file__, file=sys.stderr)
pc_completion_ros.cli.main()
"""


def list_files(directory):
    return {path.relative_to(directory) for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, since building leaves files beside the source."""
    directory = tmp_path_factory.mktemp("source")
    for name in DIRECTORIES:
        shutil.copytree(
            ROOT / name, directory / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in FILES:
        shutil.copy(ROOT / name, directory)
    return directory


@pytest.fixture(scope="module")
def installed(source, tmp_path_factory):
    directory = tmp_path_factory.mktemp("installed")
    build = ["-m", "pip", "wheel", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "."]
    subprocess.run([sys.executable, *build], cwd=source, check=True)
    with zipfile.ZipFile(next(source.glob("*.whl"))) as wheel:
        wheel.extractall(directory)
    return directory


def test_wheel_contains_all_source_files(source, installed):
    share = next(installed.glob("*.data")) / "data" / "share" / "pc_completion_ros"
    for directory, destination in {
        "pc_completion_ros": installed / "pc_completion_ros",
        "engine/pc_completion": installed / "pc_completion",
        "plugins/pc_completion_plugins": installed / "pc_completion_plugins",
        "training/pc_completion_training": installed / "pc_completion_training",
        "training/configs": installed / "pc_completion_training" / "configs",
        "launch": share / "launch",
        "config": share / "config",
    }.items():
        assert list_files(source / directory) - list_files(destination) == set()


def test_complete_runs_without_ros_or_extras_and_leaves_the_package_unchanged(installed, tmp_path):
    np.save(tmp_path / "face.npy", np.random.default_rng(0).uniform((0, 0, 1), (0.2, 0.1, 1.01), (500, 3)))
    before = list_files(installed)
    result = subprocess.run(
        [sys.executable, "-B", "-c", COMMAND_WITHOUT_EXTRAS, "complete", "face.npy", "-o", "completed.ply"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(installed), "XDG_CACHE_HOME": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count(str(installed)) >= 3
    assert len(read_cloud(tmp_path / "completed.ply")) > 1000
    assert list_files(installed) == before
