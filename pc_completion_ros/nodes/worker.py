"""The one thread that owns the backend and the tracks."""

import gc
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from pc_completion.stage_timing import time_stage
from pc_completion_ros.error_counter import describe_error
from pc_completion_ros.nodes.diagnostics import Diagnostics
from pc_completion_ros.nodes.message_queue import MessageQueue
from pc_completion_ros.nodes.publishers import ResponsePublishers
from pc_completion_ros.nodes.request_reader import RequestReader
from pc_completion_ros.pipeline import CompletionRequest, CompletionResponse, Pipeline
from pc_completion_ros.settings import Settings
from pc_completion_ros.track_outputs.publisher import TrackPublisher
from pc_completion_ros.transport import POLL_SECONDS

if TYPE_CHECKING:
    from pc_completion import Completer

_REOPEN_DELAY_SECONDS = 2.0
# After this long without input, the latest frame is taken to have arrived completely.
_MIN_IDLE_SECONDS = 1.0


class Worker(threading.Thread):
    """Processes the queued messages in batches. Each one gets a response, or is counted as an error.

    Args:
        get_settings: Returns the current parameters.
        queue: The input messages.
        reader: Turns them into requests.
        publishers: Publish the responses.
        track_publisher: Receives the live tracks after each batch.
        diagnostics: Receives counts and timings.
        log: Logs a line at the level INFO.

    Attributes:
        started: Set once the first attempt to open the backend has ended.
        stopping: Set this to end the thread.
        failure: Why there is no backend, or None if there is one.
    """

    def __init__(
        self,
        get_settings: Callable[[], Settings],
        queue: MessageQueue,
        reader: RequestReader,
        publishers: ResponsePublishers,
        track_publisher: TrackPublisher,
        diagnostics: Diagnostics,
        log: Callable[[str], object],
    ) -> None:
        super().__init__(name="worker", daemon=True)
        self._get_settings, self._queue, self._reader = get_settings, queue, reader
        self._publishers, self._track_publisher = publishers, track_publisher
        self._diagnostics, self._log = diagnostics, log
        self._completer: Completer | None = None
        self._pipeline: Pipeline | None = None
        self._output_lock = threading.Lock()
        self._activation_time = math.inf
        self._last_batch_time = math.inf
        self._is_clear_requested = False
        self._time_jumps: deque[int] = deque(maxlen=1)
        self._seconds_per_object = 0.0
        self._stage_seconds: dict[str, float] = {}
        self.started = threading.Event()
        self.stopping = threading.Event()
        self.failure: str | None = None

    def set_active(self, is_active: bool) -> None:
        """Enable or disable output. After a deactivation, nothing that arrived before it is published."""
        with self._output_lock:
            self._activation_time = time.monotonic() if is_active else math.inf

    def clear_tracks(self) -> None:
        """Forget every track, those of a batch in progress included. Any thread may call this."""
        with self._output_lock:
            self._is_clear_requested = True
            self._track_publisher.update({})
            self._diagnostics.set_values({"tracks": "0"})

    def handle_time_jump(self, now: int) -> None:
        """Forget the tracks from before a jump back to `now`, in nanoseconds. Any thread may call this."""
        self._time_jumps.append(now)

    def run(self) -> None:
        self._open_backend()
        self.started.set()
        while not self.stopping.is_set():
            if self._completer is None and not self.stopping.wait(_REOPEN_DELAY_SECONDS):
                self._open_backend()
            self._stage_seconds = {}
            requests = self._collect_batch(self._queue.wait(POLL_SECONDS))
            self._remove_outdated_tracks(is_idle=not requests)
            if requests:
                self._publish_responses(self._complete(requests))
                self._diagnostics.record_batch(len(requests), self._stage_seconds)
                self._last_batch_time = time.monotonic()
        self._close_backend()

    def _open_backend(self) -> None:
        settings = self._get_settings()
        try:
            from pc_completion import Completer

            completer = Completer(
                model=settings.model,
                backend=settings.backend,
                precision=settings.precision,
                max_batch=settings.max_batch,
            )
            # The tracks outlive a backend fault.
            self._pipeline = self._pipeline or Pipeline(completer)
        except Exception as error:
            self.failure = describe_error(error)
            return
        self._completer = self._pipeline.completer = completer
        self.failure = None
        self._diagnostics.set_values({"backend": completer.backend_name, "model": completer.model_name})
        self._log(f"Model {completer.model_name} is ready on the {completer.backend_name} backend")

    def _close_backend(self) -> None:
        if self._completer is not None:
            # A backend that has failed may also fail to close.
            with suppress(Exception):
                self._completer.close()
            self._completer = None
            gc.collect()

    def _collect_batch(self, queued_count: int) -> list[CompletionRequest]:
        settings = self._get_settings()
        requests: list[CompletionRequest] = []
        object_count, frame = 0, None
        for _ in range(queued_count):
            # Each view is tracked after the previous one, so adding a later frame would only delay this one.
            if (message := self._queue.take(frame)) is None:
                break
            frame = message.frame
            self._stage_seconds.setdefault("queue", time.monotonic() - message.arrival_time)
            try:
                requests.append(self._reader.read(message, settings, self.stopping, self._stage_seconds))
            except Exception as error:
                self._diagnostics.record_error("refused", describe_error(error))
                continue
            object_count += len(requests[-1].segments.objects)
            # On a slow backend, a full batch would delay newer messages for too long.
            estimated_seconds = object_count * self._seconds_per_object
            if object_count >= settings.max_batch or estimated_seconds > settings.max_wait / 4:
                break
        return requests

    def _remove_outdated_tracks(self, is_idle: bool) -> None:
        if self._pipeline is None:
            return
        settings, previous_ids = self._get_settings(), self._pipeline.objects.keys()
        with self._output_lock:
            if self._is_clear_requested:
                self._pipeline.clear()
                self._is_clear_requested = False
            if self._time_jumps:
                self._pipeline.handle_time_jump(self._time_jumps.pop())
            idle_seconds = time.monotonic() - max(self._last_batch_time, self._activation_time)
            if is_idle and idle_seconds > max(settings.object_timeout, _MIN_IDLE_SECONDS):
                self._pipeline.remove_expired(idle_seconds, settings)
            if is_idle and self._pipeline.objects.keys() != previous_ids:
                self._publish_tracks()

    def _complete(
        self, requests: list[CompletionRequest], may_retry: bool = True
    ) -> list[CompletionResponse]:
        cause = f"the backend cannot start: {self.failure}"
        if self._completer is not None:
            assert self._pipeline
            start = time.monotonic()
            try:
                responses = self._pipeline.process(requests, self._get_settings())
            except Exception as error:
                cause = f"the backend failed: {describe_error(error)}"
            else:
                if object_count := sum(len(request.segments.objects) for request in requests):
                    self._seconds_per_object = (time.monotonic() - start) / object_count
                self._stage_seconds.update(self._pipeline.stage_seconds)
                return responses
            if may_retry:
                self._record_error("faults", cause)
                self._close_backend()
                self._open_backend()
                # Singly, so that a message which breaks the backend does not fail the others.
                return [response for request in requests for response in self._complete([request], False)]
        for _ in requests:
            self._record_error("failed", cause)
        return []

    def _publish_responses(self, responses: list[CompletionResponse]) -> None:
        with self._output_lock:
            with time_stage(self._stage_seconds, "publish"):
                responses = list(filter(self._publish_cloud, responses))
            if not responses or self.stopping.is_set():
                return
            if not self._is_clear_requested:
                self._publish_tracks()
            try:
                with time_stage(self._stage_seconds, "other outputs"):
                    for response in responses:
                        self._publishers.publish_optional_outputs(response)
            except Exception as error:
                self._record_error("faults", f"normals or detections failed: {describe_error(error)}")

    def _publish_tracks(self) -> None:
        assert self._pipeline
        objects = self._pipeline.objects
        self._track_publisher.update(objects)
        self._diagnostics.set_values({"tracks": str(len(objects))})

    def _publish_cloud(self, response: CompletionResponse) -> bool:
        if response.request.received_at < self._activation_time:
            self._record_error("dropped", "the node was deactivated")
            return False
        try:
            self._publishers.publish_cloud(response)
        except Exception as error:
            self._record_error("failed", f"publishing failed: {describe_error(error)}")
            return False
        self._diagnostics.record_response(response.request.received_at)
        for category, cause in response.warnings:
            self._record_error(category, cause)
        return True

    def _record_error(self, category: str, cause: str) -> None:
        # When the process ends, the publishers are destroyed under a batch in progress. That is no fault.
        if not self.stopping.is_set() or category == "dropped":
            self._diagnostics.record_error(category, cause)
