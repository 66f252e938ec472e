"""The training loop, on Lightning Fabric."""

import math
import time
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning.fabric import seed_everything
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from pc_completion.errors import CompletionError
from pc_completion_training.recipe import Recipe
from pc_completion_training.trainer.data import DataPaths
from pc_completion_training.trainer.devices import get_default_worker_count, launch_fabric
from pc_completion_training.trainer.migration import RECIPE_VERSION, RECIPE_VERSION_KEY, migrate_recipe
from pc_completion_training.trainer.run_directory import RunDirectory
from pc_completion_training.trainer.step import TrainStep, run_validation
from pc_completion_training.trainer.tasks import build_task
from pc_completion_training.visualisation.panels import save_panels

LOG_INTERVAL_STEPS = 50
SIMULATED_VALIDATION_INTERVAL_STEPS = 500
CHECKPOINT_INTERVAL_SECONDS = 120
# The float16 loss scale may need a few dozen steps to converge.
MAX_CONSECUTIVE_SKIPS = 50


class TrainingRun:
    """The state of a run. Every process holds it, and only rank 0 writes files.

    Args:
        train_step: Holds the task, the optimiser and the Fabric.
        run_directory: Where to resume from and write to.
        start_from: The model being fine-tuned, if any. A run resumes only with the same value.
        worker_count: The number of loader processes.
    """

    def __init__(
        self, train_step: TrainStep, run_directory: RunDirectory, start_from: str | None, worker_count: int
    ) -> None:
        self.train_step, self.run_directory, self.worker_count = train_step, run_directory, worker_count
        self.fabric, self.task = train_step.fabric, train_step.task
        recipe, data = self.task.recipe, self.task.data
        self.identity = {
            **asdict(recipe),
            "start_from": start_from,
            "its samples": data.fingerprint,
            RECIPE_VERSION_KEY: RECIPE_VERSION,
        }
        self.step_count = recipe.count_steps(data.steps_per_epoch)
        self.validation_interval = recipe.validate_every or (
            math.ceil(data.steps_per_epoch) if data.benchmark else SIMULATED_VALIDATION_INTERVAL_STEPS
        )
        self.step, self.best_score, self.checkpoint_time = 0, math.inf, time.monotonic()
        self.history: list[dict[str, float]] = []
        self.pending_metrics: list[dict[str, float]] = []
        self.console = Console(
            stderr=True, quiet=not self.fabric.is_global_zero, markup=False, soft_wrap=True
        )

    def _get_stateful_components(self) -> dict[str, Any]:
        return {
            "network": self.task.network,
            "optimiser": self.train_step.optimiser,
            "precision": self.fabric.strategy.precision,
        }

    def restore_checkpoint(self, state: dict[str, Any]) -> None:
        """Continue from `state`, a result of `RunDirectory.read_checkpoint`, if it belongs to this run."""
        self.run_directory.check_identity(state["identity"], self.identity)
        self.identity = state["identity"]
        for name, component in self._get_stateful_components().items():
            try:
                # The precision state is empty if the checkpoint's machine used no loss scale.
                if state[name]:
                    component.load_state_dict(state[name])
            except (RuntimeError, ValueError, KeyError, TypeError) as error:
                raise CompletionError(
                    f"{self.run_directory.checkpoint_path}: the {name} state does not match the recipe's "
                    "tensor names and shapes"
                ) from error
        self.step, self.best_score = state["step"], state["best"]
        self.history, self.pending_metrics = state["history"], state["unlogged"]
        self.console.print(f"resuming from step {self.step} of {self.step_count}")

    def _save_checkpoint(self) -> None:
        if self.fabric.is_global_zero:
            components = self._get_stateful_components()
            self.run_directory.write_checkpoint(
                {
                    "identity": self.identity,
                    "step": self.step,
                    "best": self.best_score,
                    "history": self.history,
                    "unlogged": self.pending_metrics,
                    **{name: component.state_dict() for name, component in components.items()},
                }
            )
        self.checkpoint_time = time.monotonic()

    def _append_history_row(self, validation_metrics: dict[str, float]) -> None:
        """Append the mean training metrics since the previous row, and `validation_metrics`."""
        rows, self.pending_metrics = self.pending_metrics, []
        means = {name: sum(row[name] for row in rows) / len(rows) for name in (rows[0] if rows else ())}
        epoch = self.step / self.task.data.steps_per_epoch
        self.history.append({"step": self.step, "epoch": epoch, **means, **validation_metrics})

    def _create_divergence_error(self, cause: str) -> CompletionError:
        has_model = self.best_score < math.inf
        model_note = f"{self.run_directory.model_path} is the best model so far, and " if has_model else ""
        return CompletionError(
            f"training diverged: {cause} at step {self.step}. {model_note}"
            f"{self.run_directory.checkpoint_path} is the last valid checkpoint. If resuming also diverges, "
            "use another output directory and a lower learning_rate"
        )

    def _validate_and_save(self) -> None:
        metrics, panel_rows = run_validation(self.train_step, self.worker_count)
        score = metrics[self.task.criterion]
        if not math.isfinite(score):
            raise self._create_divergence_error("the validation outputs are not finite")
        self._append_history_row({f"validation/{name}": value for name, value in metrics.items()})
        # The score at step 0 is plotted, but the untrained model is never saved.
        is_best = self.step > 0 and score < self.best_score
        if is_best:
            self.best_score = score
        summary = ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
        self.console.print(f"step {self.step} of {self.step_count}: {summary}{' (best)' if is_best else ''}")
        if self.fabric.is_global_zero:
            if is_best:
                self.task.save_model(self.run_directory.model_path)
            if self.step > 0:
                self.run_directory.write_curves(self.history)
                figure_path = self.run_directory.get_sample_figure_path(self.step)
                save_panels(figure_path, panel_rows, self.task.data.convention.frame)
        # Written last, so that a run killed before this point repeats the writes above when it resumes.
        self._save_checkpoint()

    def run_remaining_steps(self) -> None:
        """Train up to the recipe's last step."""
        if not self.history:
            self._validate_and_save()
        remaining_steps, skip_count = range(self.step, self.step_count), 0
        batches = self.train_step.iterate_batches(remaining_steps, self.worker_count)
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        with Progress(
            *columns, console=self.console, transient=True, disable=not self.console.is_terminal
        ) as progress:
            bar = progress.add_task("training", total=self.step_count, completed=self.step)
            for step in remaining_steps:
                metrics = self.train_step.run_step(step, batches)
                self.step = step + 1
                skip_count = 0 if metrics else skip_count + 1
                if metrics:
                    self.pending_metrics.append(metrics)
                    loss = sum(value for name, value in metrics.items() if name.startswith("loss/"))
                    progress.update(bar, completed=self.step, description=f"loss {loss:.4g}")
                elif skip_count == min(MAX_CONSECUTIVE_SKIPS, self.step_count):
                    raise self._create_divergence_error(
                        f"the loss or gradient was not finite in {skip_count} consecutive steps"
                    )
                else:
                    self.console.print(f"step {self.step} is skipped: the loss or gradient is not finite")
                # After a skipped step the weights are unchanged, and a checkpoint would make the skip final.
                if (metrics and self.step % self.validation_interval == 0) or self.step == self.step_count:
                    self._validate_and_save()
                elif self.step % LOG_INTERVAL_STEPS == 0:
                    self._append_history_row({})
                if metrics and time.monotonic() - self.checkpoint_time > CHECKPOINT_INTERVAL_SECONDS:
                    self._save_checkpoint()


def train_model(
    recipe: Recipe,
    data_paths: DataPaths,
    output_directory: Path,
    start_from: str | None = None,
    worker_count: int | None = None,
    accumulation_steps: int = 1,
) -> Path:
    """Train a model, resuming if `output_directory` holds a checkpoint of the same run.

    Args:
        recipe: The recipe.
        data_paths: The benchmark's directory, or one or more directories or tar archives of meshes.
        output_directory: The run directory, created if missing.
        start_from: The name or file of a model to fine-tune.
        worker_count: The number of loader processes. By default it depends on the device.
        accumulation_steps: The number of micro-batches per process and step.

    Returns:
        The file of the model with the best validation score.
    """
    fabric, run_directory = launch_fabric(recipe.precision), RunDirectory(output_directory)
    seed_everything(recipe.seed, verbose=False)
    if worker_count is None:
        worker_count = get_default_worker_count(fabric.device)
    with run_directory.acquire_lock() if fabric.is_global_zero else nullcontext():
        # Other machines may have no run directory, and need the stored identity to build the same task.
        checkpoint = fabric.broadcast(run_directory.read_checkpoint() if fabric.is_global_zero else None)
        recipe, initial_model = migrate_recipe(
            recipe, start_from, checkpoint["identity"] if checkpoint else None
        )
        task = build_task(recipe, data_paths, initial_model).train()
        run = TrainingRun(
            TrainStep(fabric, task, accumulation_steps), run_directory, start_from, worker_count
        )
        if checkpoint:
            run.restore_checkpoint(checkpoint)
        del checkpoint  # Frees a second copy of the weights.
        run.run_remaining_steps()
    fabric.barrier()
    return run_directory.model_path
