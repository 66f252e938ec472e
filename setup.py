"""One package for both colcon (ament_python) and pip. Exact versions are in pins/."""

from pathlib import Path
from xml.etree import ElementTree

from setuptools import find_namespace_packages, setup

MANIFEST = ElementTree.parse("package.xml").getroot()
NAME = MANIFEST.findtext("name")
# `colcon build --symlink-install` accepts only top-level packages here, and none that maps to itself.
# That is why the recipes are included through a symlink, training/pc_completion_training/configs.
PACKAGE_DIRECTORIES = {
    "pc_completion": "engine/pc_completion",
    "pc_completion_plugins": "plugins/pc_completion_plugins",
    "pc_completion_training": "training/pc_completion_training",
}
CUDA = ["cuda-bindings>=12.6.2"]
TRAIN = ["lightning>=2.2", "h5py>=3.6"]
# The tests compare the file readers and writers with Open3D, which the package itself does not need.
TEST = [
    "hypothesis>=6",
    "open3d-cpu>=0.18; platform_machine == 'x86_64'",
    "psutil>=5.9",
    "pytest>=7",
]


def find_all_packages() -> list[str]:
    directories = {NAME: NAME, **PACKAGE_DIRECTORIES}
    nested = [
        f"{root}.{name}"
        for root, directory in directories.items()
        for name in find_namespace_packages(directory, exclude=["*__pycache__*"])
    ]
    return [*directories, *nested]


def list_share_files(directory: str) -> tuple[str, list[str]]:
    return f"share/{NAME}/{directory}", sorted(map(str, Path(directory).glob("*.*")))


setup(
    name=NAME,
    version=MANIFEST.findtext("version"),
    description=MANIFEST.findtext("description"),
    license=MANIFEST.findtext("license"),
    python_requires=">=3.10",
    packages=find_all_packages(),
    package_dir=PACKAGE_DIRECTORIES,
    package_data={"": ["*.cu", "*.cuh", "*.safetensors", "*.xml", "*.yaml"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/hook", ["resource/command_path.dsv"]),
        list_share_files("launch"),
        list_share_files("config"),
    ],
    install_requires=[
        "filelock>=3.6",
        "laspy[lazrs]>=2.5",
        "matplotlib>=3.6",
        "numba>=0.61",
        "numpy>=1.23",
        "onnx>=1.17",
        "onnx-ir>=0.1",
        "onnxscript>=0.3",
        "pillow>=9",
        "platformdirs>=2.5",
        "pydantic>=2.5",
        "pyproj>=3.3",
        "python-neo-lzf>=0.3.5",
        "pytransform3d>=3.5",
        "pyyaml>=5.4",
        "rich>=13",
        "rosbags>=0.11",
        "safetensors>=0.4",
        "scipy>=1.8",
        "torch>=2.5",
        "trimesh>=4",
        "typer>=0.29",
    ],
    extras_require={
        "cuda": CUDA,
        # Training has not been tried on an older PyTorch.
        "train": [*TRAIN, "torch>=2.9"],
        "test": [*CUDA, *TRAIN, *TEST, "setuptools>=70.1"],
    },
    entry_points={
        "console_scripts": [
            "pc-completion = pc_completion_ros.cli:main",
            "completion_node = pc_completion_ros.node:main",
            "mask_node = pc_completion_ros.mask_node:main",
            "segmenter_node = pc_completion_ros.segmenter_node:main",
        ]
    },
    zip_safe=False,
)
