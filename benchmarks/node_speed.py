"""The node from publisher to subscriber: start-up, throughput, latency, memory and idle CPU."""

import tempfile
import time
import timeit
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rclpy.publisher import Publisher
from sensor_msgs.msg import PointCloud2

from node_client import TimedNode, render_frame, report_results
from pc_completion_ros.cli.options import BackendOption, ModelOption
from pc_completion_ros.cli.scene import Camera
from pc_completion_ros.conversions.point_cloud import read_segments
from pc_completion_ros.settings import Settings
from pc_completion_ros.tf.viewpoint import is_tf_installed

IDLE_SECONDS = 10
STARTUP_TIMEOUT_SECONDS = 1800.0
NOISE_SAMPLE_COUNT = 5
# At 10 Hz, the camera circles the table once in 10 s, at 0.44 m/s.
ORBIT_FRAME_COUNT = 100


def time_first_response(node: TimedNode, cloud: PointCloud2) -> float:
    """Return the seconds from the start of the process to the first response."""
    node.time_round_trip(node.connect(), cloud)
    return round(time.monotonic() - node.started_at, 2)


def measure_stream(
    node: TimedNode,
    publisher: Publisher,
    clouds: list[PointCloud2],
    rate: float,
    seconds: float,
    poses: list[np.ndarray] | None = None,
) -> dict[str, Any]:
    """Clear the tracks, send one frame, and then offer `clouds` at `rate` Hz."""
    node.clear_tracks()
    marker_byte_count = node.marker_byte_count
    first_frame_seconds = node.time_round_trip(publisher, clouds[0], poses[0] if poses else None)
    stamps = node.send_stream(publisher, clouds, rate, seconds, poses)
    stages = {key: float(value) for key, value in node.get_status()[1].items() if key.startswith("stage")}
    values = node.wait_until_idle()
    return {
        "rate_hz": rate,
        "first_frame_ms": round(1000 * first_frame_seconds),
        "sent": len(stamps),
        "answered": sum(stamp in node.latencies for stamp in stamps),
        "latency_ms": node.summarise_latencies(stamps),
        "tracks": int(values["tracks"]),
        "marker_kb": round((node.marker_byte_count - marker_byte_count) / 1000),
        "memory_mb": node.get_memory_megabytes(),
        "per_batch": stages,
    }


def time_parsing(width: int, height: int) -> float:
    """Return the milliseconds that splitting an organised cloud takes."""
    cloud, settings = render_frame(width, height), Settings()
    return round(1000 * min(timeit.repeat(lambda: read_segments(cloud, settings), number=1, repeat=10)), 2)


def main(
    rate: Annotated[float, typer.Option(help="The input rate in Hz, with a moving camera.")] = 10.0,
    still_rate: Annotated[float, typer.Option(help="The input rate in Hz, with a still camera.")] = 30.0,
    seconds: Annotated[float, typer.Option(help="The duration of each stream.")] = 20.0,
    cold: Annotated[bool, typer.Option(help="Also time a start with empty caches.")] = True,
    model: ModelOption = "default",
    backend: BackendOption = "auto",
    json: Path | None = None,
) -> None:
    parameters = {"model": model, "backend": backend}
    still_clouds = [render_frame(seed=seed) for seed in range(NOISE_SAMPLE_COUNT)]
    results: dict[str, Any] = {"tf2_ros": is_tf_installed()}
    results["parsing_ms"] = {
        f"{width}x{height}": time_parsing(width, height)
        for width, height in ((640, 480), (1280, 720), (2048, 1536))
    }
    if cold:
        with tempfile.TemporaryDirectory() as cache_directory:
            caches = {"XDG_CACHE_HOME": cache_directory, "NUMBA_CACHE_DIR": cache_directory}
            with TimedNode(parameters, environment=caches, timeout=STARTUP_TIMEOUT_SECONDS) as node:
                results["cold_first_response_s"] = time_first_response(node, still_clouds[0])
    with TimedNode({**parameters, "build_only": True}) as node:
        node.process.wait()

    with TimedNode(parameters) as node:
        results["warm_first_response_s"] = time_first_response(node, still_clouds[0])
        results["backend"] = node.get_status()[1]["backend"]
        results["idle_cpu_percent"] = node.usage.cpu_percent(IDLE_SECONDS)
        results["idle_memory_mb"] = node.get_memory_megabytes()
        results["moveit"] = node.subscribe_to_tracks()
        publisher = node.create_publisher()
        yaws = np.linspace(0, 2 * np.pi, ORBIT_FRAME_COUNT, endpoint=False)
        orbit_clouds = [render_frame(yaw=yaw, seed=seed) for seed, yaw in enumerate(yaws)]
        results["640x480, moving, no TF"] = measure_stream(node, publisher, orbit_clouds, rate, seconds)
        poses = None
        if is_tf_installed():
            poses = [Camera.from_orbit(yaw).pose for yaw in yaws]
            results["640x480, moving"] = measure_stream(node, publisher, orbit_clouds, rate, seconds, poses)
            poses = poses[:1] * NOISE_SAMPLE_COUNT
        results["640x480, still"] = measure_stream(node, publisher, still_clouds, still_rate, seconds, poses)
        large_clouds = [render_frame(1280, 720, seed=seed) for seed in range(NOISE_SAMPLE_COUNT)]
        results["1280x720, still"] = measure_stream(node, publisher, large_clouds, rate, seconds, poses)
    report_results(results, json)


if __name__ == "__main__":
    typer.run(main)
