import subprocess
import sys
from importlib.util import find_spec

import pytest

MODULES_WITHOUT_ROS = {
    "test_bags.py",
    "test_complete.py",
    "test_point_cloud.py",
    "test_masking.py",
    "test_matching.py",
    "test_recorded_transforms.py",
    "test_settings.py",
    "test_pipeline.py",
    "test_message_queue.py",
    "test_dds_profile.py",
    "test_viewpoint.py",
    "test_warm_up.py",
}


class SkippedModule(pytest.Module):
    def collect(self):
        pytest.skip("needs ROS 2, or the rclpy wheels")


def pytest_pycollect_makemodule(module_path, parent):
    if module_path.name not in MODULES_WITHOUT_ROS and find_spec("rclpy") is None:
        return SkippedModule.from_parent(parent, path=module_path)
    return None


@pytest.fixture(scope="session")
def _session_node():
    from tests.ros.running import RunningNode

    with RunningNode() as running:
        yield running.connect()


@pytest.fixture(scope="session")
def _session_faulty_node(tmp_path_factory):
    from tests.ros.running import FaultyNode

    with FaultyNode(tmp_path_factory.mktemp("faults"), {"use_sim_time": True}) as running:
        yield running.connect()


@pytest.fixture
def node(_session_node):
    """A node shared between tests, because start-up is slow."""
    _session_node.responses.clear()
    _session_node.clear_tracks()
    return _session_node


@pytest.fixture
def faulty_node(_session_faulty_node):
    _session_faulty_node.responses.clear()
    _session_faulty_node.clear_tracks()
    return _session_faulty_node


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    from pc_completion_ros.cli.sample_bag import sample_bag

    path = tmp_path_factory.mktemp("bags") / "sample"
    sample_bag(path, frames=4)
    return path


@pytest.fixture
def command(tmp_path):
    def run(*arguments):
        line = [sys.executable, "-m", "pc_completion_ros.cli", *map(str, arguments)]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    return run
