"""The output directory of a run: checkpoint, best model, metrics and figures."""

import csv
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from matplotlib.figure import Figure

from pc_completion.atomic import write_atomically
from pc_completion.checkpoints import load_tensors
from pc_completion.errors import CompletionError

FORMAT_VERSION = 1
CHECKPOINT_KEYS = frozenset(
    {"format_version", "identity", "step", "best", "history", "unlogged", "network", "optimiser", "precision"}
)
# The glob pattern of the temporary files that `write_atomically` creates.
TEMPORARY_FILE_PATTERN = "." + "[0-9a-f]" * 32 + ".*"
CURVE_COLUMN_COUNT = 3


class RunDirectory:
    """Reads and writes the files of one run. Every write is atomic."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint_path = path / "last.ckpt"
        self.model_path = path / "model.safetensors"

    def get_sample_figure_path(self, step: int) -> Path:
        """Return the path of the figure of validation samples at `step`."""
        return self.path / "samples" / f"{step:07d}.png"

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the directory against other runs, and delete the temporary files of a killed run.

        A directory that this call creates is removed afterwards if the run wrote nothing to it.
        """
        is_new, lock_path = not self.path.exists(), self.path / ".lock"
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(lock_path).acquire(timeout=0)
        except Timeout as error:
            raise CompletionError(f"{self.path} is locked: another run is training in it") from error
        with lock:
            for pattern in (TEMPORARY_FILE_PATTERN, f"samples/{TEMPORARY_FILE_PATTERN}"):
                for temporary_path in list(self.path.glob(pattern)):
                    temporary_path.unlink()
            try:
                yield
            finally:
                if is_new and list(self.path.glob("*")) == [lock_path]:
                    shutil.rmtree(self.path, ignore_errors=True)

    def read_checkpoint(self) -> dict[str, Any] | None:
        """Read the state to resume from.

        Returns:
            The checkpoint, with CHECKPOINT_KEYS, or None if training starts from step 0.

        Raises:
            CompletionError: The checkpoint is unreadable, or the directory holds a model without one.
        """
        if not self.checkpoint_path.exists():
            if self.model_path.exists():
                raise CompletionError(
                    f"training would replace {self.model_path}: choose another output directory"
                )
            return None
        state = load_tensors(self.checkpoint_path)
        version = state.get("format_version") if isinstance(state, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise CompletionError(
                f"{self.checkpoint_path}: the format version is {version}, expected at most "
                f"{FORMAT_VERSION}: upgrade the package"
            )
        if version is None or not state.keys() >= CHECKPOINT_KEYS:
            raise CompletionError(
                f"{self.checkpoint_path}: corrupt, or not a checkpoint of `pc-completion train`: expected "
                f"the keys {', '.join(sorted(CHECKPOINT_KEYS))}"
            )
        # A run that stopped at step 0 has no progress to protect.
        if state["step"] == 0 and not self.model_path.exists():
            return None
        return state

    def check_identity(self, stored_identity: dict[str, Any], identity: dict[str, Any]) -> None:
        """Raise a CompletionError unless `identity` has every value of the checkpoint's `stored_identity`.

        An identity holds the recipe's keys, `start_from` and the dataset's fingerprint.
        """
        differences = [
            f"{key} (stored {value!r}, now {identity.get(key)!r})"
            for key, value in stored_identity.items()
            if identity.get(key) != value
        ]
        if differences:
            raise CompletionError(
                f"{self.path} holds a run that differs in {', '.join(differences)}. Repeat that run's "
                "command to resume it, or choose another output directory and pass its model as --start-from"
            )

    def write_checkpoint(self, state: dict[str, Any]) -> None:
        """Write `state`, which has every key of CHECKPOINT_KEYS except `format_version`."""
        with write_atomically(self.checkpoint_path) as temporary_path, temporary_path.open("wb") as file:
            torch.save({"format_version": FORMAT_VERSION, **state}, file)

    def write_curves(self, history: list[dict[str, float]]) -> None:
        """Rewrite metrics.csv and curves.png from `history`, so that resuming duplicates no row."""
        column_names = list(dict.fromkeys(name for row in history for name in row))
        with (
            write_atomically(self.path / "metrics.csv") as temporary_path,
            temporary_path.open("w", newline="") as file,
        ):
            writer = csv.DictWriter(file, column_names)
            writer.writeheader()
            writer.writerows(history)

        metric_names = sorted(set(column_names) - {"step", "epoch"})
        row_count = math.ceil(len(metric_names) / CURVE_COLUMN_COUNT)
        figure = Figure(figsize=(4 * CURVE_COLUMN_COUNT, 3 * row_count), dpi=90)
        figure.subplots_adjust(left=0.06, right=0.98, top=0.92, hspace=0.45, wspace=0.28)
        for index, name in enumerate(metric_names, start=1):
            steps, values = zip(*((row["step"], row[name]) for row in history if name in row), strict=True)
            axes = figure.add_subplot(row_count, CURVE_COLUMN_COUNT, index, title=name, xlabel="step")
            axes.plot(steps, values, marker="." if len(steps) < 100 else "")
            if max(values) > 10 * min(values) > 0:
                axes.set_yscale("log")
        with write_atomically(self.path / "curves.png") as temporary_path:
            figure.savefig(temporary_path)
