"""Batching, overload, faults and the diagnostics that report them."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from rosgraph_msgs.msg import Clock

from tests.ros.cloud_bytes import ONE, create_labelled_cloud, create_raw_cloud
from tests.ros.object_grid import create_object_grid
from tests.ros.running import create_message, create_stamped_header


def check_responses(node, clouds):
    """Wait until the queue is empty, and return whether each cloud got a response."""
    node.wait_for_status(lambda _, values: values["waiting"] == "0")
    node.publish_and_wait(create_message())
    return [bool(node.get_responses(cloud)) for cloud in clouds]


def test_per_object_messages_are_batched_and_newest_frame_survives(faulty_node):
    with faulty_node.stall_worker() as enqueue:
        enqueue(clouds := [create_message(seconds=50 + index / 1000) for index in range(6)])
    faulty_node.wait_for_response(clouds[-1])
    assert int(faulty_node.get_status()[1]["largest batch (messages)"]) == 6

    with faulty_node.stall_worker() as enqueue:
        enqueue(clouds := [create_message(seconds=60 + index / 1000) for index in range(6)])
        with faulty_node.override_parameters(max_wait=0.01):
            (faulty_node.fault_directory / "stall").unlink()
            assert all(check_responses(faulty_node, clouds))


def test_overload_drops_and_counts_oldest_frames(faulty_node):
    one_megabyte = create_labelled_cloud(np.resize(ONE, (2**16, 3)), np.arange(2**16) < 2, height=256)
    for limit, raw, response_count in [
        ({"max_queued_messages": 2}, create_raw_cloud(ONE), 2),
        ({"max_queued_megabytes": 3}, one_megabyte, 3),
        ({"max_wait": 0.01}, create_raw_cloud(ONE), 1),
    ]:
        previous_counts = faulty_node.get_counts()
        with faulty_node.override_parameters(**limit):
            with faulty_node.stall_worker() as enqueue:
                enqueue(clouds := [create_message(raw) for _ in range(6)])
            status, _ = faulty_node.wait_for_status(lambda status, _: next(iter(limit)) in status.message)  # noqa: B023
            assert (
                check_responses(faulty_node, clouds)
                == [False] * (6 - response_count) + [True] * response_count
            )
        [cause] = [
            key for key in faulty_node.get_counts() if key.startswith("dropped: ") and key.endswith(*limit)
        ]
        assert faulty_node.get_counts()[cause] - previous_counts.get(cause, 0) == 6 - response_count
        assert status.level != DiagnosticStatus.OK


def test_overload_drops_entire_frames(faulty_node):
    objects = list(map(create_raw_cloud, create_object_grid(4)))
    clouds = [
        create_message(raw, seconds=80 + frame / 10 + index / 1000)
        for frame in range(3)
        for index, raw in enumerate(objects)
    ]
    with faulty_node.override_parameters(max_queued_messages=6):
        with faulty_node.stall_worker(clouds[0]) as enqueue:
            enqueue(clouds[1:4] + clouds[4:8])
        faulty_node.wait_for_response(clouds[3])
        faulty_node.wait_for_status(lambda _, values: values["waiting"] == "0")
        for cloud in clouds[8:]:
            faulty_node.input.publish(cloud)
        faulty_node.wait_for_response(clouds[-1])
    assert check_responses(faulty_node, clouds) == [True] * 4 + [False] * 4 + [True] * 4


def test_time_jump_clears_queue(faulty_node):
    clock = faulty_node.create_publisher("/clock", Clock)
    with faulty_node.stall_worker() as enqueue:
        clock.publish(Clock(clock=create_stamped_header(500).stamp))
        enqueue(
            clouds := [create_message(seconds=499), create_message(seconds=500), create_message(seconds=100)]
        )
        clock.publish(Clock(clock=create_stamped_header(100).stamp))
        faulty_node.wait_for_status(lambda _, values: values.get("dropped: time jumped back") == "2")
    assert check_responses(faulty_node, clouds) == [False, False, True]
    faulty_node.client.destroy_publisher(clock)


def test_deactivation_counts_dropped_messages(faulty_node):
    with faulty_node.stall_worker(first := create_message()) as enqueue:
        enqueue([second := create_message()])
        assert faulty_node.change_state("deactivate")
    faulty_node.wait_for_status(lambda _, values: values.get("dropped: the node was deactivated") == "2")
    assert faulty_node.change_state("activate")
    assert check_responses(faulty_node.connect(), [first, second]) == [False, False]


def test_backend_fault_is_reported_and_retried(faulty_node):
    with faulty_node.inject_fault("fail_once"):
        faulty_node.publish_and_wait(create_message())
    assert faulty_node.get_counts()["faults: the backend failed: RuntimeError: a transient fault"] == 1

    with faulty_node.stall_worker() as enqueue:
        enqueue(clouds := [create_message(), create_message(create_raw_cloud(ONE[:333])), create_message()])
    assert check_responses(faulty_node, clouds) == [True, False, True]

    with faulty_node.inject_fault("fail"):
        faulty_node.input.publish(create_message())
        status, _ = faulty_node.wait_for_status(lambda _, values: values["failed"] == "2")
        assert status.level == DiagnosticStatus.ERROR and "a persistent fault" in status.message
    faulty_node.wait_for_status(lambda status, _: status.level != DiagnosticStatus.ERROR)
    faulty_node.publish_and_wait(create_message())


def test_diagnostics_report_backend_rates_and_stages(node):
    _, values = node.wait_for_status(
        lambda _, values: node.publish_and_wait(create_message()) and "stage infer (ms)" in values
    )
    assert (values["backend"], values["model"], values["state"]) == ("cpu", "default", "active")
    for key in ("input rate (Hz)", "output rate (Hz)", "latency, mean (ms)", "stage infer (ms)"):
        assert float(values[key]) > 0
    assert {"stage queue (ms)", "stage read (ms)", "stage publish (ms)"} <= set(values)


def test_silence_and_sustained_latency_raise_level(node):
    with node.override_parameters(silence_timeout=0.1):
        status, _ = node.wait_for_status(lambda status, _: "no input on" in status.message)
        assert status.level == DiagnosticStatus.WARN

    def publish_until_level(level):
        return node.wait_for_status(
            lambda status, _: (
                node.publish_and_wait(create_message())
                and status.level == level
                and "slower" in status.message
            )
        )

    with node.override_parameters(latency_limit=0.001, slowness_timeout=3600.0):
        publish_until_level(DiagnosticStatus.WARN)
        assert node.set_parameter("slowness_timeout", 0.5).successful
        publish_until_level(DiagnosticStatus.ERROR)
    node.wait_for_status(
        lambda status, _: node.publish_and_wait(create_message()) and status.level == DiagnosticStatus.OK
    )


def test_flood_leaves_no_backlog(node):
    with node.override_parameters(max_wait=0.2):
        for _ in range(200):
            node.input.publish(
                create_message(create_labelled_cloud(np.tile(ONE, (5, 1)), np.repeat(np.arange(5), len(ONE))))
            )
            time.sleep(0.01)
        node.input.publish(fresh := create_message())
        previous_response_count = len(node.responses)
        node.wait_for_response(fresh)
    # Counted in messages, so that a busy machine does not matter: max_wait holds 20 of them.
    assert len(node.responses) - previous_response_count < 50
    assert node.get_status()[1]["waiting"] == "0"


def test_short_soak_accounts_for_every_message(tmp_path):
    soak, path = Path(__file__).parents[3] / "benchmarks" / "node_soak.py", tmp_path / "soak.json"
    options = ["--minutes", "0.15", "--backend", "cpu", "--json", path]
    subprocess.run([sys.executable, soak, *options], check=True, timeout=600)
    results = json.loads(path.read_text())
    assert results["received"] == results["distinct_responses"] + results["dropped"] + results["refused"]
    assert results["failed"] == 0 and results["answered"] > 0
    assert max(quarter["memory_mb"]["max"] for quarter in results["quarters"]) < 2000
    assert results["log_lines"] < 100
