"""The node at twice its capacity, with objects and publishers that come and go, and malformed messages."""

import copy
import statistics
from pathlib import Path
from typing import Annotated, Any

import typer
from sensor_msgs.msg import PointCloud2

from node_client import TimedNode, render_frame, report_results
from pc_completion_ros.cli.options import BackendOption, ModelOption

# Each interval has a new publisher. The report groups the intervals into quarters.
INTERVAL_SECONDS, QUARTER_COUNT = 10.0, 4
FLOOD_RATE, FLOOD_SECONDS = 100.0, 3.0
PHASE_COUNT, PHASE_SECONDS = 4, 2.5
WELL_FORMED_FRACTION = 0.8


def create_phase(index: int) -> list[PointCloud2]:
    """Return ten clouds, two of them malformed. Each phase has another viewpoint and other objects."""
    options: dict[str, Any] = {"yaw": 1.5 * index, "absent_indices": range(index, 2 * index)}
    organised, unorganised = render_frame(**options), render_frame(**options, is_organised=False, seed=1)
    truncated, fieldless = copy.deepcopy(unorganised), copy.deepcopy(unorganised)
    truncated.data, fieldless.fields = truncated.data[:1000], []
    return [
        organised,
        unorganised,
        truncated,
        *[organised, unorganised] * 2,
        fieldless,
        organised,
        unorganised,
    ]


def main(
    minutes: Annotated[float, typer.Option(help="The duration.")] = 20.0,
    model: ModelOption = "default",
    backend: BackendOption = "auto",
    json: Path | None = None,
) -> None:
    phases = [create_phase(index) for index in range(PHASE_COUNT)]
    interval_count = max(round(60 * minutes / INTERVAL_SECONDS / QUARTER_COUNT), 1)
    interval_seconds = 60 * minutes / QUARTER_COUNT / interval_count
    phases_per_interval = max(round(interval_seconds / PHASE_SECONDS), 1)

    with TimedNode({"model": model, "backend": backend}) as node:
        permanent_publisher, cloud = node.connect(), phases[0][1]
        results: dict[str, Any] = {"minutes": minutes, "moveit": node.subscribe_to_tracks(), "quarters": []}
        # A repeated view costs little, so the capacity is measured on views that differ.
        capacity = 1 / statistics.median(
            node.time_round_trip(permanent_publisher, phase[0]) for phase in phases * 2
        )
        results["capacity_hz"] = round(capacity, 1)
        phase_index = 0
        for quarter in range(QUARTER_COUNT):
            stamps, memory, track_counts = [], [], []
            for interval in range(interval_count):
                publisher = node.create_publisher(reliable=(quarter + interval) % 2 == 0)
                for _ in range(phases_per_interval):
                    phase_index = (phase_index + 1) % PHASE_COUNT
                    rate, seconds = (
                        2 * capacity / WELL_FORMED_FRACTION,
                        interval_seconds / phases_per_interval,
                    )
                    stamps += node.send_stream(publisher, phases[phase_index], rate, seconds)
                node.client.destroy_publisher(publisher)
                memory.append(node.get_memory_megabytes())
                track_counts.append(int(node.get_status()[1].get("tracks", 0)))
            results["quarters"].append(
                {
                    "sent": len(stamps),
                    "memory_mb": {"median": statistics.median(memory), "max": max(memory)},
                    "max_tracks": max(track_counts),
                    "latency_ms": node.summarise_latencies(stamps),
                }
            )
        node.send_stream(permanent_publisher, [cloud], FLOOD_RATE, FLOOD_SECONDS)
        results["fresh_after_flood_ms"] = round(1000 * node.time_round_trip(permanent_publisher, cloud))
        values = node.wait_until_idle()
        keys = "received", "answered", "dropped", "refused", "failed", "lost", "faults"
        results |= {key: int(values[key]) for key in keys}
        results["distinct_responses"] = len(node.latencies)
        results["log_lines"] = len(node.log.splitlines())
    report_results(results, json)


if __name__ == "__main__":
    typer.run(main)
