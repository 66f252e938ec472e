"""The completion node's counters, rates and diagnostic level."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from pc_completion_ros.error_counter import ErrorCounter
from pc_completion_ros.settings import Settings

# The window of rates and latencies, and the time for which an error raises the level.
_WINDOW_SECONDS = 5.0
_OK, _WARN, _ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR
_CATEGORY_LEVELS = {
    "dropped": _WARN,
    "refused": _WARN,
    "failed": _ERROR,
    "lost": _WARN,
    "skipped": _OK,
    "suspect input": _WARN,
    "missing transforms": _WARN,
    "missing scenes": _WARN,
    "faults": _ERROR,
}
# Each counts received messages that get no response.
_DISCARD_CATEGORIES = ("dropped", "refused", "failed")


class _Response(NamedTuple):
    time: float
    latency: float


class _Batch(NamedTuple):
    time: float
    message_count: int
    stage_seconds: Mapping[str, float]


class Diagnostics:
    """Thread-safe statistics. All times are monotonic seconds.

    Args:
        logger: The node's logger, which receives a throttled warning for each error.
        get_settings: Returns the current thresholds.
    """

    def __init__(self, logger: Any, get_settings: Callable[[], Settings]) -> None:
        self._get_settings = get_settings
        self._lock = threading.Lock()
        self._errors = ErrorCounter(logger.warning)
        self._values: dict[str, str] = {}
        self._latest_errors: dict[str, tuple[float, str]] = {}
        self._received_count = self._response_count = 0
        self._arrival_times: deque[float] = deque()
        self._responses: deque[_Response] = deque()
        self._batches: deque[_Batch] = deque()
        self._last_input_time = time.monotonic()
        self._slow_since: float | None = None

    def set_values(self, values: Mapping[str, str]) -> None:
        """Add or replace key-value pairs of the status."""
        with self._lock:
            self._values.update(values)

    def reset_timers(self) -> None:
        """Restart the timers of `silence_timeout` and `slowness_timeout`."""
        with self._lock:
            self._last_input_time, self._slow_since = time.monotonic(), None

    def record_input(self) -> None:
        """Count a received message."""
        with self._lock:
            self._received_count += 1
            self._last_input_time = time.monotonic()
            self._arrival_times.append(self._last_input_time)

    def record_response(self, arrival_time: float) -> None:
        """Count the response to a message that arrived at `arrival_time`."""
        with self._lock:
            now = time.monotonic()
            self._response_count += 1
            self._responses.append(_Response(now, now - arrival_time))
            is_slow = now - arrival_time > self._get_settings().latency_limit
            self._slow_since = (self._slow_since or now) if is_slow else None

    def record_batch(self, message_count: int, stage_seconds: Mapping[str, float]) -> None:
        """Record the size of a batch and the duration of each of its stages."""
        with self._lock:
            self._batches.append(_Batch(time.monotonic(), message_count, stage_seconds))

    def record_error(self, category: str, cause: str, count: int = 1) -> None:
        """Count errors of one of the categories in `_CATEGORY_LEVELS`."""
        with self._lock:
            self._errors.add(category, cause, count)
            self._latest_errors[category] = time.monotonic(), cause

    def create_status(
        self, name: str, state: str, input_description: str, failure: str | None
    ) -> DiagnosticStatus:
        """Summarise the statistics.

        Args:
            name: The name of the status.
            state: The lifecycle state. Warnings are reported only while it is "active".
            input_description: The input topic, as a warning about missing input names it.
            failure: Why the node cannot run, if it cannot.
        """
        with self._lock:
            now = time.monotonic()
            self._expire_events(now - _WINDOW_SECONDS)
            warnings = [(_ERROR, failure)] if failure else []
            if state == "active":
                warnings += self._collect_warnings(now, input_description)
            warnings.sort(key=lambda warning: warning[0], reverse=True)
            values = self._collect_values(state)
            return DiagnosticStatus(
                name=name,
                hardware_id=self._values.get("backend", "none"),
                level=warnings[0][0] if warnings else _OK,
                message="; ".join(text for _, text in warnings) or state,
                values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
            )

    @property
    def _pending_count(self) -> int:
        discarded_count = sum(self._errors.totals[category] for category in _DISCARD_CATEGORIES)
        return self._received_count - self._response_count - discarded_count

    def _expire_events(self, window_start: float) -> None:
        while self._arrival_times and self._arrival_times[0] < window_start:
            self._arrival_times.popleft()
        for events in (self._responses, self._batches):
            while events and events[0].time < window_start:
                events.popleft()

    def _collect_warnings(self, now: float, input_description: str) -> list[tuple[bytes, str]]:
        settings = self._get_settings()
        warnings = [
            (_CATEGORY_LEVELS[category], f"{category}: {cause}")
            for category, (error_time, cause) in self._latest_errors.items()
            if now - error_time < _WINDOW_SECONDS and _CATEGORY_LEVELS[category] != _OK
        ]
        if (silent_seconds := now - self._last_input_time) > settings.silence_timeout:
            warnings.append((_WARN, f"no input on {input_description} for {silent_seconds:.0f} s"))
        if not self._responses and not self._pending_count:
            self._slow_since = None
        if self._slow_since is not None:
            slow_seconds = now - self._slow_since
            level = _ERROR if slow_seconds > settings.slowness_timeout else _WARN
            warnings.append((level, f"slower than latency_limit for {slow_seconds:.0f} s"))
        return warnings

    def _collect_values(self, state: str) -> dict[str, object]:
        values: dict[str, object] = {
            "state": state,
            **self._values,
            "input rate (Hz)": f"{len(self._arrival_times) / _WINDOW_SECONDS:.1f}",
            "output rate (Hz)": f"{len(self._responses) / _WINDOW_SECONDS:.1f}",
            "received": self._received_count,
            "answered": self._response_count,
            "waiting": self._pending_count,
            **{category: self._errors.totals[category] for category in _CATEGORY_LEVELS},
            **self._errors.counts,
        }
        if latencies := [response.latency for response in self._responses]:
            values["latency, mean (ms)"] = f"{1000 * fmean(latencies):.1f}"
            values["latency, worst (ms)"] = f"{1000 * max(latencies):.1f}"
        if self._batches:
            values["largest batch (messages)"] = max(batch.message_count for batch in self._batches)
        for stage in dict.fromkeys(stage for batch in self._batches for stage in batch.stage_seconds):
            seconds = fmean(batch.stage_seconds.get(stage, 0.0) for batch in self._batches)
            values[f"stage {stage} (ms)"] = f"{1000 * seconds:.1f}"
        return values
