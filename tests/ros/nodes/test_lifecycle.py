import signal
import time
from dataclasses import fields

import psutil
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from rcl_interfaces.srv import DescribeParameters
from rclpy.qos import DurabilityPolicy, qos_profile_sensor_data
from sensor_msgs.msg import PointCloud2

from pc_completion_ros.settings import Settings, get_parameter_spec
from tests.ros.running import RunningNode, create_message


def assert_exits_cleanly(node, signal_number):
    children = psutil.Process(node.process.pid).children()
    start = time.monotonic()
    node.process.send_signal(signal_number)
    assert node.process.wait(60) == 0
    assert time.monotonic() - start < 2
    assert "Traceback" not in node.log
    # multiprocessing's resource tracker writes its warning after the node has exited.
    psutil.wait_procs(children, timeout=5)
    assert "leaked" not in node.log


def test_lifecycle_transitions():
    overrides = {
        "qos_overrides.{namespace}/segmented_objects.subscription.reliability": "reliable",
        "qos_overrides.{namespace}/completed_objects.publisher.durability": "transient_local",
    }
    with RunningNode({"autostart": False, "model": "absent.safetensors", **overrides}) as node:
        topics = [f"{node.namespace}/{name}" for name in ("segmented_objects", "completed_objects")]
        assert node.get_state() == "unconfigured"
        assert not node.change_state("activate")

        assert not node.change_state("configure")
        status, _ = node.get_status()
        assert status.level == DiagnosticStatus.ERROR
        assert "absent.safetensors" in status.message and "absent.safetensors" in node.log
        assert node.set_parameter("model", "default").successful

        thread_counts = []
        for _ in range(2):
            assert node.change_state("configure")
            assert "clean up first" in node.set_parameter("backend", "auto").reason
            assert node.get_status()[0].level == DiagnosticStatus.OK
            assert node.client.count_subscribers(topics[0]) == 0
            assert node.change_state("activate")
            node.connect()
            [output] = node.client.get_publishers_info_by_topic(topics[1])
            assert output.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
            assert node.change_state("deactivate")
            node.wait_until(lambda: node.client.count_subscribers(topics[0]) == 0)
            assert node.change_state("cleanup")
            node.wait_until(
                lambda: node.client.count_publishers(topics[1]) + node.client.count_subscribers("/tf") == 0
            )
            thread_counts.append(psutil.Process(node.process.pid).num_threads())
        assert thread_counts[1] <= thread_counts[0]

        assert node.change_state("configure") and node.change_state("activate")
        best_effort = node.client.create_publisher(PointCloud2, topics[0], qos_profile_sensor_data)
        node.wait_for_status(lambda _, values: "1 best-effort" in values["publishers"])
        assert best_effort.get_subscription_count() == 0
        assert node.change_state("active_shutdown")
        assert node.get_state() == "finalized"
        assert_exits_cleanly(node, signal.SIGINT)


@pytest.mark.parametrize(
    ("state", "signal_number"),
    [
        ("unconfigured", signal.SIGTERM),
        ("compiling", signal.SIGINT),
        ("inactive", signal.SIGINT),
        ("busy", signal.SIGTERM),
    ],
)
def test_signal_ends_node_in_any_state(state, signal_number, tmp_path):
    cold_caches = (
        {"XDG_CACHE_HOME": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path)} if state == "compiling" else {}
    )
    with RunningNode({"autostart": state in ("compiling", "busy")}, environment=cold_caches) as node:
        if state == "unconfigured":
            node.get_state()
        elif state == "compiling":
            node.wait_until(lambda: any(tmp_path.rglob("*.bin")), "the first kernel")
        elif state == "inactive":
            assert node.change_state("configure")
        else:
            node.connect()
            for _ in range(200):
                node.input.publish(create_message())
            node.wait_until(lambda: len(node.responses) > 1)
        assert_exits_cleanly(node, signal_number)


def test_build_only_exits():
    with RunningNode({"build_only": True, "autostart": False}) as node:
        assert node.process.wait(node.timeout) == 0
        assert "is ready on the cpu backend" in node.log and "Listening" not in node.log


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"backend": "abacus"}, "allowed: auto, tensorrt, cuda, cpu"),
        ({"max_batch": 0}, "max_batch"),
        ({"tf_timeout": "soon"}, "tf_timeout"),
        ({"model": "absent.safetensors"}, "absent.safetensors"),
    ],
)
def test_startup_failure_exits_with_cause(parameters, cause):
    with RunningNode(parameters) as node:
        assert node.process.wait(node.timeout) == 1
        assert cause in node.log.splitlines()[-1] and "Traceback" not in node.log


def test_parameters_are_described_and_validated(node):
    names = [setting.name for setting in fields(Settings)]
    descriptors = node.call_service(DescribeParameters, "describe_parameters", names=names).descriptors
    for setting, descriptor in zip(fields(Settings), descriptors, strict=True):
        ranges = [*descriptor.integer_range, *descriptor.floating_point_range]
        assert descriptor.description == get_parameter_spec(setting).description
        assert [(limits.from_value, limits.to_value) for limits in ranges] == [
            *filter(None, [get_parameter_spec(setting).limits])
        ]

    for name, value, reason in [
        ("label_zero", "both", "allowed: auto, background, object"),
        ("tf_timeout", -1.0, "range"),
        ("tf_timeout", float("nan"), "60.0"),
        ("max_objects", "many", "type"),
        ("autostart", False, "read-only"),
        ("model", "other", "unconfigured"),
    ]:
        result = node.set_parameter(name, value)
        assert not result.successful and reason in result.reason, result
    node.publish_and_wait(create_message())
