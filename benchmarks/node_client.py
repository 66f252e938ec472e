"""Shared by the node's benchmarks: test frames, a client that times each response, and the report."""

import json
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from rclpy.publisher import Publisher
from rich import print_json
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header
from visualization_msgs.msg import MarkerArray

from pc_completion_ros.cli.scene import OPTICAL_FRAME, Camera, create_tabletop
from pc_completion_ros.conversions.geometry import create_transform
from pc_completion_ros.conversions.point_cloud import create_cloud_message
from pc_completion_ros.conversions.stamps import SECOND, create_header, to_nanoseconds
from pc_completion_ros.nodes.local import LocalNode


def render_frame(
    width: int = 640,
    height: int = 480,
    *,
    is_organised: bool = True,
    yaw: float = 0.0,
    seed: int = 0,
    absent_indices: Collection[int] = (),
) -> PointCloud2:
    """Render five labelled objects on a table, except `absent_indices`. An unorganised cloud has no table."""
    meshes = [mesh for index, mesh in enumerate(create_tabletop()) if index not in absent_indices]
    records = Camera.from_orbit(yaw).render_cloud(meshes, width, height, seed=seed)
    return create_cloud_message(
        Header(frame_id=OPTICAL_FRAME), records if is_organised else records[records["label"] > 0]
    )


class TimedNode(LocalNode):
    """Stamps each cloud with the time at which it is sent, so that the response gives the latency."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.latencies: dict[int, float] = {}
        self.response_count = self.marker_byte_count = 0
        self.usage = psutil.Process(self.process.pid)
        self._transform_publisher: Publisher | None = None

    def connect(self) -> Publisher:
        """Subscribe to the output, and return a publisher of the input."""
        self.subscribe(self._record_response)
        return self.create_publisher()

    def subscribe_to_tracks(self) -> bool:
        """Subscribe to the markers, and to the collision objects. Return whether moveit_msgs is installed."""
        self.client.create_subscription(
            MarkerArray, "completed_objects/markers", self._record_markers, 256, raw=True
        )
        try:
            from moveit_msgs.msg import CollisionObject
        except ImportError:
            return False
        self.client.create_subscription(CollisionObject, "collision_object", lambda _: None, 10, raw=True)
        return True

    def send(self, publisher: Publisher, cloud: PointCloud2, pose: np.ndarray | None = None) -> int:
        """Publish `cloud`, after the (4, 4) `pose` of its frame in odom if there is one. Return the stamp."""
        stamp = time.monotonic_ns()
        cloud.header = create_header(stamp, cloud.header.frame_id)
        if pose is not None:
            self._publish_pose(cloud.header, pose)
        publisher.publish(cloud)
        return stamp

    def time_round_trip(
        self, publisher: Publisher, cloud: PointCloud2, pose: np.ndarray | None = None
    ) -> float:
        """Send one cloud, and return the seconds until its response."""
        stamp = self.send(publisher, cloud, pose)
        return self.wait_until(lambda: self.latencies.get(stamp), "a response")

    def send_stream(
        self,
        publisher: Publisher,
        clouds: list[PointCloud2],
        rate: float,
        seconds: float,
        poses: list[np.ndarray] | None = None,
    ) -> list[int]:
        """Cycle through `clouds` and their `poses` at `rate` Hz, and return the stamps."""
        start, stamps = time.monotonic(), []
        while max(due_time := start + len(stamps) / rate, time.monotonic()) < start + seconds:
            time.sleep(max(due_time - time.monotonic(), 0))
            index = len(stamps) % len(clouds)
            stamps.append(self.send(publisher, clouds[index], poses[index] if poses else None))
        return stamps

    def wait_until_idle(self) -> dict[str, str]:
        """Return the diagnostics' values, once the node's queue is empty and every response has arrived."""

        def get_idle_values() -> dict[str, str] | None:
            previous, values = self.get_status()[1], self.get_status()[1]
            is_idle = previous["received"] == values["received"] and values["waiting"] == "0"
            return values if is_idle and int(values["answered"]) == self.response_count else None

        return self.wait_until(get_idle_values, "every message to get a response or be counted")

    def get_memory_megabytes(self) -> int:
        """Return the node's resident set size."""
        return round(self.usage.memory_info().rss / 2**20)

    def summarise_latencies(self, stamps: list[int]) -> dict[str, int]:
        """Return the median, 99th percentile and maximum latency of the clouds with `stamps`, in ms."""
        seconds = [self.latencies[stamp] for stamp in stamps if stamp in self.latencies] or [0.0]
        percentiles = np.rint(1000 * np.percentile(seconds, [50, 99, 100])).astype(int).tolist()
        return dict(zip(("median", "p99", "max"), percentiles, strict=True))

    def _publish_pose(self, header: Header, pose: np.ndarray) -> None:
        from tf2_msgs.msg import TFMessage

        if self._transform_publisher is None:
            self._transform_publisher = self.create_publisher("/tf", TFMessage)
        self._transform_publisher.publish(TFMessage(transforms=[create_transform("odom", header, pose)]))

    def _record_response(self, response: PointCloud2) -> None:
        stamp = to_nanoseconds(response.header.stamp)
        self.latencies[stamp] = (time.monotonic_ns() - stamp) / SECOND
        self.response_count += 1

    def _record_markers(self, serialised_message: bytes) -> None:
        self.marker_byte_count += len(serialised_message)


def report_results(results: dict[str, Any], path: Path | None) -> None:
    """Print `results`, and write them to `path` as JSON if it is given."""
    print_json(data=results)
    if path:
        path.write_text(json.dumps(results, indent=2))
