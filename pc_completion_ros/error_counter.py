"""Error counts by category and cause, with throttled logging."""

import re
import time
from collections import Counter
from collections.abc import Callable

from pc_completion.errors import CompletionError

_LOG_PERIOD_SECONDS = 10.0
# Causes quote message contents, so neither their number nor their length is bounded.
_MAX_CAUSE_COUNT = 64
_MAX_CAUSE_LENGTH = 300
_NUMBER_PATTERN = re.compile(r"(?<![\w-])-?\d[\d.,]*(?<![.,])(e[+-]?\d+)?")


def describe_error(error: Exception) -> str:
    """Return the message of `error`, prefixed with its type unless it is a CompletionError."""
    return str(error) if isinstance(error, CompletionError) else f"{type(error).__name__}: {error}"


class ErrorCounter:
    """Counts errors. Not thread-safe.

    Args:
        log: Called with a line for each cause, at most once in 10 s.

    Attributes:
        totals: The count of each category.
        counts: The count of each "category: cause", with the numbers in the cause replaced by N.
    """

    def __init__(self, log: Callable[[str], object] = lambda line: None) -> None:
        self._log = log
        self._log_times: dict[str, float] = {}
        self.totals: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()

    def add(self, category: str, cause: str, count: int = 1) -> None:
        """Count `count` errors of a category, such as "refused", that have the same cause."""
        cause = cause[:_MAX_CAUSE_LENGTH]
        key = f"{category}: {_NUMBER_PATTERN.sub('N', cause)}"
        if key not in self.counts and len(self.counts) >= _MAX_CAUSE_COUNT:
            key = f"{category}: other causes"
        self.totals[category] += count
        self.counts[key] += count
        now = time.monotonic()
        if now - self._log_times.get(key, -_LOG_PERIOD_SECONDS) >= _LOG_PERIOD_SECONDS:
            self._log_times[key] = now
            self._log(f"{category.capitalize()} ({self.counts[key]} so far): {cause}")
