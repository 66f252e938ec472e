"""Imports point one way, between packages and within each, and every dependency is declared."""

import ast
import re
import subprocess
import sys
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PLUGINS, ENGINE, TRAINING, NODE = (
    "pc_completion_plugins",
    "pc_completion",
    "pc_completion_training",
    "pc_completion_ros",
)
COMMANDS = f"{NODE}.cli"
DIRECTORIES = {
    PLUGINS: ROOT / "plugins" / PLUGINS,
    ENGINE: ROOT / "engine" / ENGINE,
    TRAINING: ROOT / "training" / TRAINING,
    NODE: ROOT / NODE,
}
FORBIDDEN_IMPORTS = {
    PLUGINS: (ENGINE, TRAINING, NODE, "rclpy", "lightning"),
    ENGINE: (TRAINING, NODE, "rclpy", "lightning"),
    TRAINING: (NODE, "rclpy"),
    NODE: (TRAINING, COMMANDS, "lightning"),
}
OPTIONAL_MODULES = ("moveit_msgs", "shape_msgs", "vision_msgs", "yolo_msgs", "tensorrt", "tensorrt_rtx")
# Modules that a distribution of another name provides or requires.
DISTRIBUTION_NAMES = {
    "PIL": "pillow",
    "apsw": "rosbags",
    "cuda": "cuda-bindings",
    "lazrs": "laspy",
    "llvmlite": "numba",
    "lzf": "python-neo-lzf",
    "onnx_ir": "onnx-ir",
    "tf2_ros": "tf2_ros_py",
    "yaml": "pyyaml",
}


def iterate_imports(directory, type_checking=True):
    """Yield each file with each dotted name that it imports, within functions too."""
    for path in sorted(directory.rglob("*.py")):
        nodes = [ast.parse(path.read_bytes())]
        while nodes:
            node = nodes.pop()
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import, which this check cannot follow"
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)
            elif type_checking or not (
                isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
            ):
                nodes.extend(ast.iter_child_nodes(node))


def find_import_cycle(directory):
    """Return the imports that form a cycle among the subdirectories and top-level modules of a package."""
    children = {path.stem for path in directory.iterdir()}
    graph = defaultdict(dict)
    for path, name in iterate_imports(directory, type_checking=False):
        package, child = [*name.split("."), ""][:2]
        importer = Path(path.relative_to(directory).parts[0]).stem
        imported = child if child in children else "__init__"
        if package == directory.name and imported != importer:
            graph[importer][imported] = f"{path.relative_to(directory)} imports {name}"
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return [graph[importer][imported] for imported, importer in pairwise(error.args[1])]
    return []


@pytest.mark.parametrize("package", FORBIDDEN_IMPORTS)
def test_imports_between_packages_point_one_way(package):
    forbidden_prefixes = tuple(f"{name}." for name in FORBIDDEN_IMPORTS[package])
    violations = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path, name in iterate_imports(DIRECTORIES[package])
        if f"{name}.".startswith(forbidden_prefixes) and not path.is_relative_to(DIRECTORIES[NODE] / "cli")
    ]
    assert violations == []


@pytest.mark.parametrize("package", DIRECTORIES)
def test_imports_within_a_package_have_no_cycle(package):
    assert find_import_cycle(DIRECTORIES[package]) == []


def test_cycle_check_follows_directories_modules_and_deferred_imports(tmp_path):
    sources = {
        "first/a.py": "from package.second.b import value",
        "second/b.py": "def load():\n    from package import third",
        "third.py": "if TYPE_CHECKING:\n    import package.first.other",
    }
    for name, source in sources.items():
        path = tmp_path / "package" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    assert find_import_cycle(tmp_path / "package") == []
    (tmp_path / "package" / "third.py").write_text("import package.first.other")
    assert sorted(find_import_cycle(tmp_path / "package")) == [
        "first/a.py imports package.second.b.value",
        "second/b.py imports package.third",
        "third.py imports package.first.other",
    ]


@pytest.mark.parametrize(
    ("module", "slow_modules"),
    [
        (COMMANDS, {"numpy", "torch", "numba", "rclpy", "matplotlib", "rosbags"}),
        (f"{ENGINE}.files", {"torch", "numba", "scipy", "open3d", "matplotlib", "trimesh", "laspy"}),
        (f"{COMMANDS}.cloud_files", {"torch", "numba", "rclpy", f"{NODE}.settings"}),
    ],
)
def test_module_does_not_import_slow_modules(module, slow_modules):
    program = f"import sys, {module}; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert slow_modules.intersection(loaded_modules) == set()


def test_third_party_imports_are_declared():
    """Each third-party module is in setup.py or package.xml, comes with one that is, or is optional."""
    declarations = (ROOT / "setup.py").read_text() + (ROOT / "package.xml").read_text()
    imported = {
        name.split(".")[0] for directory in DIRECTORIES.values() for _, name in iterate_imports(directory)
    }
    undeclared = [
        name
        for name in imported - {*sys.stdlib_module_names, *DIRECTORIES, *OPTIONAL_MODULES}
        if not re.search(
            rf'[">]{DISTRIBUTION_NAMES.get(name, name)}(\[\w+\])?(>=|</exec_depend>)', declarations
        )
    ]
    assert undeclared == []
