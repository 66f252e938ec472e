"""A node in a child process and a client for it, isolated on loopback. For the demo, tests and benchmarks."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.exceptions import InvalidHandle
from rclpy.executors import SingleThreadedExecutor
from rclpy.publisher import Publisher
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import PointCloud2
from std_srvs.srv import Trigger

from pc_completion.errors import CompletionError
from pc_completion_ros.transport import POLL_SECONDS

T = TypeVar("T")
# Higher domain ids map to Linux's ephemeral ports, and robots tend to use the lowest.
_DOMAIN_IDS = range(50, 102)
_REMOTE_DISCOVERY_VARIABLES = ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "CYCLONEDDS_URI")


def restrict_to_loopback() -> None:
    """Confine the ROS traffic of this process and its children to this machine."""
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    for name in _REMOTE_DISCOVERY_VARIABLES:
        os.environ.pop(name, None)


class LocalNode:
    """A context manager that runs a node. The node and the client share a random domain id and namespace.

    Args:
        parameters: The node's ROS parameters. `{namespace}` in a name is replaced by the namespace.
        program: The arguments with which Python starts the node.
        environment: Additional environment variables of the node.
        timeout: The limit of each wait, in seconds.
    """

    def __init__(
        self,
        parameters: Mapping[str, object] | None = None,
        *,
        program: Sequence[str] = ("-m", "pc_completion_ros.node"),
        environment: Mapping[str, str] | None = None,
        timeout: float = 120.0,
    ) -> None:
        restrict_to_loopback()
        self.timeout = timeout
        self.namespace = f"/local_{secrets.token_hex(4)}"
        self._log_directory = tempfile.TemporaryDirectory()
        self._log_path = Path(self._log_directory.name, "node.log")
        domain_id = secrets.choice(_DOMAIN_IDS)
        self._context = rclpy.Context()
        self._context.init(args=[], domain_id=domain_id, initialize_logging=False)
        self.client = rclpy.create_node(
            "client", context=self._context, namespace=self.namespace, enable_rosout=False
        )
        self._service_clients: dict[str, Any] = {}
        self._statuses: list[Any] = []
        self.client.create_subscription(DiagnosticArray, "/diagnostics", self._store_status, 10)
        self._closing = threading.Event()
        self._executor_thread = threading.Thread(target=self._spin, daemon=True)
        self._executor_thread.start()

        command = self.build_command(program, parameters or {})
        variables = {
            "ROS_DOMAIN_ID": str(domain_id),
            "ROS_LOG_DIR": self._log_directory.name,
            **(environment or {}),
        }
        self.started_at = time.monotonic()
        with self._log_path.open("wb") as log:
            self.process = subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log)

    def build_command(self, program: Sequence[str], parameters: Mapping[str, object]) -> list[str]:
        """Return the command line that starts the node."""
        arguments = [sys.executable, *program, "--ros-args", "-r", f"__ns:={self.namespace}"]
        for name, value in parameters.items():
            arguments += [
                "-p",
                f"{name.format(namespace=self.namespace)}:={json.dumps(value, ensure_ascii=False)}",
            ]
        return arguments

    def __enter__(self) -> "LocalNode":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()
        self._closing.set()
        self._executor_thread.join()
        self.client.destroy_node()
        self._context.shutdown()
        self._log_directory.cleanup()

    @property
    def log(self) -> str:
        """The node's stdout and stderr so far."""
        return self._log_path.read_text(errors="replace")

    def wait_until(self, condition: Callable[[], T | None], description: str = "a condition") -> T:
        """Poll `condition`, and return its first true value.

        Raises:
            CompletionError: The node exited, or `timeout` expired. The message includes `description`.
        """
        deadline = time.monotonic() + self.timeout
        while not (value := condition()):
            if self.process.poll() is not None:
                last_line = self.log.strip().rpartition("\n")[2].removeprefix("error: ")
                raise CompletionError(f"the node exited with status {self.process.returncode}: {last_line}")
            if time.monotonic() > deadline:
                raise CompletionError(
                    f"timed out after {self.timeout:.0f} s waiting for {description}. Node log:\n{self.log}"
                )
            time.sleep(0.002)
        return value

    def create_publisher(
        self, topic: str = "segmented_objects", message_type: type = PointCloud2, reliable: bool = True
    ) -> Publisher:
        """Create a publisher, and wait until the node's subscription has matched it."""
        reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        publisher = self.client.create_publisher(
            message_type, topic, QoSProfile(depth=256, reliability=reliability)
        )
        self.wait_until(publisher.get_subscription_count, f"the node to subscribe to {topic}")
        return publisher

    def subscribe(
        self,
        callback: Callable[[Any], None],
        topic: str = "completed_objects",
        message_type: type = PointCloud2,
    ) -> Any:
        """Create a subscription, and wait until its topic has a publisher."""
        subscription = self.client.create_subscription(message_type, topic, callback, 256)
        self.wait_until(
            lambda: self.client.count_publishers(subscription.topic_name), f"a publisher of {topic}"
        )
        return subscription

    def call_service(self, service_type: Any, name: str, **request: Any) -> Any:
        """Call the completion node's service `~/name` with the fields `request`, and return the reply."""
        if name not in self._service_clients:
            self._service_clients[name] = self.client.create_client(service_type, f"pc_completion/{name}")
        self.wait_until(self._service_clients[name].service_is_ready, f"the service {name}")
        future = self._service_clients[name].call_async(service_type.Request(**request))
        self.wait_until(future.done, f"a reply from {name}")
        return future.result()

    def clear_tracks(self) -> None:
        """Call `~/clear`."""
        self.call_service(Trigger, "clear")

    def get_status(self) -> tuple[Any, dict[str, str]]:
        """Wait for the next DiagnosticStatus, and return it with its values by key."""
        self._statuses.clear()
        status = self.wait_until(lambda: self._statuses, "diagnostics")[-1]
        return status, {pair.key: pair.value for pair in status.values}

    def _store_status(self, array: DiagnosticArray) -> None:
        if statuses := [status for status in array.status if status.name.startswith(self.namespace[1:])]:
            self._statuses[:] = statuses

    def _spin(self) -> None:
        executor = SingleThreadedExecutor(context=self._context)
        executor.add_node(self.client)
        while not self._closing.is_set():
            # rclpy raises if another thread destroys a subscription while the wait set is being built.
            with suppress(InvalidHandle):
                executor.spin_once(POLL_SECONDS)
        executor.shutdown()
