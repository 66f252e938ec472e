"""A JSON report that is saved after every measurement, so that a later failure loses nothing."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pc_completion.atomic import write_atomically

_log = logging.getLogger(__name__)


class IncrementalReport:
    """Collects the rows of a benchmark script.

    Args:
        path: The JSON file to write, or None.
        metadata: Top-level entries of the file, beside "rows".
    """

    def __init__(self, path: Path | None, **metadata: Any) -> None:
        self._path = path
        self._metadata = metadata
        self._rows: list[dict[str, Any]] = []

    @property
    def exit_status(self) -> int:
        """1 if any measurement failed, else 0."""
        return int(any("error" in row for row in self._rows))

    @contextmanager
    def record_row(self, **fields: Any) -> Iterator[dict[str, Any]]:
        """Yield a row of `fields` to fill in, then save it. An exception is logged, and stored as "error"."""
        try:
            yield fields
        except Exception as error:
            _log.exception("measurement failed: %s", fields)
            fields["error"] = f"{type(error).__name__}: {error}"
        self._rows.append(fields)
        if self._path is not None:
            with write_atomically(self._path) as temporary_path:
                temporary_path.write_text(json.dumps({**self._metadata, "rows": self._rows}, indent=2) + "\n")
