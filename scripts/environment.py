"""Create the virtual environment that `make` runs in. It needs only the standard library."""

import argparse
import os
import platform
import site
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

PINS = Path("pins")
PYTHON_VERSION_FILE = Path(".python-version")


def get_system_versions() -> dict[str, str]:
    """Return the version, by name, of each package installed outside any virtual environment."""
    directories = [site.getusersitepackages(), *site.getsitepackages([sys.base_prefix])]
    packages = reversed(list(metadata.distributions(path=directories)))
    return {(package.metadata["Name"] or "").lower(): package.version for package in packages}


def create_system_constraints(system: dict[str, str], has_ros: bool) -> list[str]:
    """Return constraints that stop pip from shadowing the versions that a robot's software was built with."""
    constraints = [f"torch=={system['torch']}"] if "torch" in system else []
    if has_ros and "numpy" in system:
        constraints.append(f"numpy=={system['numpy'].split('.')[0]}.*")
    return constraints


def create_pip_arguments(purpose: str, system: dict[str, str], has_ros: bool) -> list[str]:
    arguments = ["--editable", "." if purpose == "demo" else ".[test]"]
    if not has_ros and platform.machine() == "x86_64":
        arguments += ["--requirement", str(PINS / "ros-wheels.txt")]
    if purpose == "test":
        arguments += ["--requirement", str(PINS / "tools.txt")]
        if "tensorrt" not in system:
            arguments += ["--requirement", str(PINS / "nvidia.txt")]
    return arguments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("purpose", choices=["demo", "test"])
    options = parser.parse_args()
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("error: Python 3.10 or newer is needed. Choose one with: make PYTHON=python3.14")

    system, has_ros = get_system_versions(), bool(os.environ.get("ROS_DISTRO"))
    # An installed PyTorch alone does not indicate a robot: NVIDIA's build comes with TensorRT.
    on_robot = has_ros or "tensorrt" in system
    max_version = PYTHON_VERSION_FILE.read_text().strip()
    if not on_robot and sys.version_info[:2] > tuple(map(int, max_version.split("."))):
        sys.exit(
            f"error: the ROS wheels and other libraries have no build for a Python newer than {max_version}. "
            f"Choose another with: make PYTHON=python{max_version}"
        )
    if not (options.directory / "bin" / "pip").exists():
        venv.create(options.directory, system_site_packages=on_robot, symlinks=True, with_pip=True)
    constraints = PINS / "constraints.txt"
    if on_robot:
        constraints = options.directory / "constraints.txt"
        constraints.write_text("\n".join(create_system_constraints(system, has_ros)))

    print(f"Installing into {options.directory}. The first time, this takes some minutes.", flush=True)
    pip = [
        str(options.directory / "bin" / "python"),
        "-m",
        "pip",
        "install",
        "--constraint",
        str(constraints),
    ]
    sys.exit(subprocess.call([*pip, *create_pip_arguments(options.purpose, system, has_ros)]))


if __name__ == "__main__":
    main()
