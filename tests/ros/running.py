"""The real node in a second process, driven over real DDS."""

import array
import itertools
from contextlib import contextmanager
from pathlib import Path

from builtin_interfaces.msg import Time
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.msg import Parameter as ParameterMessage
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Header

from pc_completion.records import get_positions
from pc_completion_ros.conversions.point_cloud import unpack_records
from pc_completion_ros.nodes.local import LocalNode
from tests.ros.cloud_bytes import CLEAN

OPTICAL = "camera_depth_optical_frame"
# No test measures speed, so a loaded machine must not cause drops or warnings.
NO_TIMEOUT_PARAMETERS = {
    "backend": "cpu",
    "max_wait": 3600.0,
    "latency_limit": 3600.0,
    "diagnostics_period": 0.05,
}
_stamp_seconds = itertools.count(10_000, 10)


def create_stamped_header(seconds=None, frame=OPTICAL):
    """Create a Header. By default, each stamp is 10 s after the previous one."""
    sec, nanosec = divmod(round((next(_stamp_seconds) if seconds is None else seconds) * 1e9), 10**9)
    return Header(stamp=Time(sec=sec, nanosec=nanosec), frame_id=frame)


def create_message(raw=CLEAN, seconds=None, frame=OPTICAL):
    """Convert a cloud from `cloud_bytes` to a PointCloud2."""
    fields = [PointField(**vars(field)) for field in raw.fields]
    contents = vars(raw) | {"fields": fields, "data": array.array("B", raw.data)}
    return PointCloud2(header=create_stamped_header(seconds, frame), **contents)


def group_points_by_label(cloud):
    records = unpack_records(cloud)
    return {
        label: get_positions(records[records["label"] == label])
        for label in sorted(set(records["label"].tolist()))
    }


class RunningNode(LocalNode):
    def __init__(self, parameters=None, **options):
        super().__init__(NO_TIMEOUT_PARAMETERS | (parameters or {}), **options)
        self.responses = []
        self.input = None

    def connect(self):
        """Create the input publisher and the output subscription, and complete one round trip."""
        if self.input is None:
            self.subscribe(self.responses.append)
            self.input = self.create_publisher()
        self.wait_until(self.input.get_subscription_count, "the node to subscribe")
        self.publish_and_wait(create_message())
        return self

    def get_responses(self, cloud):
        return [response for response in self.responses if response.header == cloud.header]

    def wait_for_response(self, cloud):
        return self.wait_until(lambda: self.get_responses(cloud), f"a response at {cloud.header.stamp}")[0]

    def publish_and_wait(self, cloud, publisher=None):
        (publisher or self.input).publish(cloud)
        return self.wait_for_response(cloud)

    def publish_until(self, condition, raw=CLEAN, frame=OPTICAL):
        """Publish `raw` with new stamps until `condition` holds, and return the last response."""

        def publish_and_check():
            response = self.publish_and_wait(create_message(raw, frame=frame))
            return condition() and response

        return self.wait_until(publish_and_check)

    @contextmanager
    def record_topic(self, topic, message_type):
        """Yield a list to which the topic's messages are appended."""
        messages = []
        subscription = self.subscribe(messages.append, topic, message_type)
        try:
            yield messages
        finally:
            self.client.destroy_subscription(subscription)

    def change_state(self, name):
        transition = Transition(id=getattr(Transition, f"TRANSITION_{name.upper()}"))
        return self.call_service(ChangeState, "change_state", transition=transition).success

    def get_state(self):
        return self.call_service(GetState, "get_state").current_state.label

    def set_parameter(self, name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call_service(SetParameters, "set_parameters", parameters=parameters).results[0]

    @contextmanager
    def override_parameters(self, **parameters):
        original_values = self.call_service(GetParameters, "get_parameters", names=list(parameters)).values
        for name, value in parameters.items():
            assert self.set_parameter(name, value).successful
        try:
            yield
        finally:
            for name, value in zip(parameters, original_values, strict=True):
                message = ParameterMessage(name=name, value=value)
                self.set_parameter(name, Parameter.from_parameter_msg(message).value)

    def wait_for_status(self, condition):
        """Return the first (status, values) for which `condition(status, values)` holds."""
        return self.wait_until(
            lambda: condition(*(status := self.get_status())) and status, "the diagnostics"
        )

    def get_status(self):
        """Return a status created after this call began. The next one may already be in transit."""
        self.get_state()
        super().get_status()
        return super().get_status()

    def get_counts(self):
        return {key: int(value) for key, value in self.get_status()[1].items() if value.isdigit()}


class FaultyNode(RunningNode):
    """A node whose backend a test can stall or break, through files in `fault_directory`."""

    def __init__(self, fault_directory, parameters=None):
        self.fault_directory = fault_directory
        program = [str(Path(__file__).with_name("faulty_node.py")), str(fault_directory)]
        super().__init__(parameters, program=program)

    @contextmanager
    def inject_fault(self, name):
        (self.fault_directory / name).touch()
        try:
            yield
        finally:
            (self.fault_directory / name).unlink(missing_ok=True)

    @contextmanager
    def stall_worker(self, cloud=None):
        """Block the worker on one message. Yield a function that enqueues further clouds."""

        def enqueue(clouds):
            expected_count = self.get_counts()["received"] + len(clouds)
            for queued_cloud in clouds:
                self.input.publish(queued_cloud)
            self.wait_for_status(lambda _, values: int(values["received"]) == expected_count)

        (self.fault_directory / "stalled").unlink(missing_ok=True)
        with self.inject_fault("stall"):
            self.input.publish(cloud or create_message())
            self.wait_until((self.fault_directory / "stalled").exists, "the worker to stall")
            yield enqueue
