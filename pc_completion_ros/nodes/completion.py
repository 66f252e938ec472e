"""The lifecycle node, which only connects its components."""

import threading
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.srv import ChangeState
from rclpy.clock import JumpThreshold
from rclpy.duration import Duration
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from sensor_msgs.msg import PointCloud2
from std_srvs.srv import Trigger

from pc_completion.errors import CompletionError
from pc_completion_ros.conversions.classes import CLASSES_TOPIC_SUFFIX
from pc_completion_ros.error_counter import describe_error
from pc_completion_ros.nodes.companion_topic import CompanionTopic
from pc_completion_ros.nodes.diagnostics import Diagnostics
from pc_completion_ros.nodes.message_queue import MessageQueue
from pc_completion_ros.nodes.parameters import Parameters
from pc_completion_ros.nodes.publishers import ResponsePublishers
from pc_completion_ros.nodes.request_reader import RequestReader
from pc_completion_ros.nodes.worker import Worker
from pc_completion_ros.settings import Settings
from pc_completion_ros.tf.viewpoint import is_tf_installed
from pc_completion_ros.track_outputs.publisher import TrackPublisher
from pc_completion_ros.transport import POLL_SECONDS
from pc_completion_ros.transport.qos import LOSS_REMEDY, AdaptiveQosSubscription, create_wall_timer

if TYPE_CHECKING:
    from pc_completion_ros.tf.buffer import TransformBuffer

_SUCCESS, _FAILURE = TransitionCallbackReturn.SUCCESS, TransitionCallbackReturn.FAILURE


class CompletionNode(LifecycleNode):
    """The node `pc_completion`.

    Args:
        stopping: Set by the node or by its process to end the process.
    """

    def __init__(self, stopping: threading.Event) -> None:
        super().__init__("pc_completion")
        self._stopping = stopping
        self._state = "unconfigured"
        self._failure: str | None = None
        self._worker: Worker | None = None
        self._response_publishers: ResponsePublishers | None = None
        self._track_publisher: TrackPublisher | None = None
        self._transforms: TransformBuffer | None = None
        self._tf_listener: Any = None
        self._settings = Parameters(self, Settings, is_configured=lambda: self._worker is not None)
        self._diagnostics = Diagnostics(self.get_logger(), self._get_settings)
        self._queue = MessageQueue(self._get_settings, partial(self._diagnostics.record_error, "dropped"))
        self._input = AdaptiveQosSubscription(
            self,
            PointCloud2,
            "segmented_objects",
            self._receive_cloud,
            partial(self._diagnostics.record_error, "lost", f"DDS lost best-effort clouds: {LOSS_REMEDY}"),
        )
        self._scenes = CompanionTopic(self, PointCloud2, "scene", self._get_settings)
        self._classes = None
        if find_spec("vision_msgs"):
            from vision_msgs.msg import Detection2DArray

            topic = f"{self._input.name}{CLASSES_TOPIC_SUFFIX}"
            self._classes = CompanionTopic(self, Detection2DArray, topic, self._get_settings)
        self.create_service(Trigger, "~/clear", self._clear_tracks)
        self._diagnostics_publisher = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        create_wall_timer(self, self._settings.current.diagnostics_period, self._publish_diagnostics)
        self._jump_handle = self.get_clock().create_jump_callback(
            JumpThreshold(min_forward=None, min_backward=Duration(nanoseconds=-1), on_clock_change=False),
            post_callback=lambda _: self._handle_clock_jump(self.get_clock().now().nanoseconds),
        )
        for service in self.services:
            if service.srv_type is ChangeState:
                service.callback = partial(self._change_state, service.callback)
        self._start_timer = create_wall_timer(self, 0.001, self._start)

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._run_transition("configure", self._configure, roll_back=self._release)

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._run_transition("activate", self._activate, roll_back=self._deactivate)

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._deactivate()
        return _SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._release()
        return _SUCCESS

    on_error = on_cleanup

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._release()
        self._state = "finalized"
        return _SUCCESS

    def destroy_node(self) -> None:
        for thread in (self._worker, self._track_publisher):
            if thread:
                thread.stopping.set()
        # rclpy leaves this alive, and with it the DDS participant, whose shared memory would then leak.
        self._state_machine.destroy_when_not_in_use()
        super().destroy_node()

    def create_transforms(self) -> "TransformBuffer | None":
        """Create the TF buffer and its listener on configuration, or return None without tf2_ros."""
        if not is_tf_installed():
            self.get_logger().info(
                "tf2_ros is not installed: sensor and up are taken from frame names, or estimated"
            )
            return None
        from tf2_ros import TransformListener

        from pc_completion_ros.tf.buffer import TransformBuffer

        transforms = TransformBuffer(on_jump_back=self._handle_time_jump)
        self._tf_listener = TransformListener(transforms, self)
        return transforms

    def _get_settings(self) -> Settings:
        return self._settings.current

    def _start(self) -> None:
        self._start_timer.cancel()
        settings = self._settings.current
        if not (settings.autostart or settings.build_only):
            return
        is_configured = self.trigger_configure() == _SUCCESS
        if is_configured and settings.build_only:
            self._stopping.set()
        elif not (is_configured and self.trigger_activate() == _SUCCESS) and not self._stopping.is_set():
            # There is no lifecycle manager to retry.
            raise CompletionError(str(self._failure))

    def _change_state(self, callback: Callable, request: Any, response: Any) -> Any:
        # Before Lyrical, rclpy raises out of the executor if the current state lacks the transition.
        try:
            return callback(request, response)
        except RuntimeError:
            self.get_logger().warning(f"There is no transition {request.transition.id} while {self._state}")
            response.success = False
            return response

    def _run_transition(
        self, name: str, transition: Callable[[], None], roll_back: Callable[[], None]
    ) -> Any:
        # rclpy discards the exceptions of transition callbacks.
        self._failure = None
        try:
            transition()
        except Exception as error:
            self._failure = f"could not {name}: {describe_error(error)}"
            if not self._stopping.is_set():
                self.get_logger().error(self._failure)
                roll_back()
            return _FAILURE
        return _SUCCESS

    def _configure(self) -> None:
        log, diagnostics = self.get_logger().info, self._diagnostics
        self._transforms = self.create_transforms()
        diagnostics.set_values({"tf2_ros": "installed" if is_tf_installed() else "not installed"})
        publishers = self._response_publishers = ResponsePublishers(self)
        self._track_publisher = TrackPublisher(
            self,
            f"{publishers.topic_name}/markers",
            self._get_settings,
            self._transforms,
            partial(diagnostics.record_error, "faults"),
        )
        reader = RequestReader(self._transforms, self._scenes, self._classes, diagnostics, log)
        self._worker = Worker(
            self._get_settings, self._queue, reader, publishers, self._track_publisher, diagnostics, log
        )
        self._worker.start()
        while not self._worker.started.wait(POLL_SECONDS):
            if self._stopping.is_set():
                raise CompletionError("the process is exiting")
        if self._worker.failure:
            raise CompletionError(self._worker.failure)
        self._track_publisher.start()
        self._state = "inactive"

    def _activate(self) -> None:
        assert self._worker
        self._worker.set_active(True)
        self._diagnostics.reset_timers()
        for topic in filter(None, (self._scenes, self._classes)):
            topic.subscription.open()
        self._input.open()
        self._state = "active"
        self.get_logger().info(f"Listening on {self._input.name}")

    def _deactivate(self) -> None:
        self._input.close()
        for topic in filter(None, (self._scenes, self._classes)):
            topic.close()
        self._queue.clear("the node was deactivated")
        if self._worker:
            self._worker.set_active(False)
        self._state = "inactive"

    def _release(self) -> None:
        self._deactivate()
        if self._worker:
            self._worker.stopping.set()
            while self._worker.is_alive() and not self._stopping.is_set():
                self._worker.join(POLL_SECONDS)
        if self._track_publisher:
            self._track_publisher.close()
        if self._response_publishers:
            self._response_publishers.close()
        if self._tf_listener:
            self._tf_listener.unregister()
        self._worker = self._response_publishers = self._track_publisher = None
        self._transforms = self._tf_listener = None
        self._diagnostics.set_values({"backend": "none", "model": "none", "tracks": "0"})
        self._state = "unconfigured"

    def _receive_cloud(self, cloud: PointCloud2) -> None:
        self._diagnostics.record_input()
        self._queue.put(cloud)

    def _clear_tracks(self, request: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        if self._worker:
            self._worker.clear_tracks()
        response.success = True
        return response

    def _handle_clock_jump(self, now: int) -> None:
        self._handle_time_jump(now)
        if self._transforms:
            self._transforms.handle_time_jump(now)

    def _handle_time_jump(self, now: int) -> None:
        self._queue.handle_time_jump(now)
        if self._worker:
            self._worker.handle_time_jump(now)

    def _publish_diagnostics(self) -> None:
        subscription = self._input
        reliable_count, best_effort_count = (
            subscription.reliable_publisher_count,
            subscription.best_effort_publisher_count,
        )
        publishers = f"{reliable_count} reliable, {best_effort_count} best-effort"
        self._diagnostics.set_values({"publishers": publishers if subscription.has_publishers else "none"})
        # DDS reports a loss only when a later message arrives intact.
        hint = f" (DDS may be losing every cloud: {LOSS_REMEDY})" if best_effort_count else ""
        failure = self._worker.failure if self._worker and self._worker.failure else self._failure
        name = f"{self.get_fully_qualified_name()[1:]}: completion"
        status = self._diagnostics.create_status(name, self._state, subscription.name + hint, failure)
        array = DiagnosticArray(status=[status])
        array.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics_publisher.publish(array)
