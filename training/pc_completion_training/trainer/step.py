"""The optimiser step and validation, distributed over the processes of a run."""

import math
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from lightning.fabric import Fabric

from pc_completion.errors import CompletionError
from pc_completion_training.trainer.data import Batch, load_batches
from pc_completion_training.trainer.muon import MuonWithAdamW
from pc_completion_training.trainer.tasks import Task
from pc_completion_training.visualisation.panels import Panel

PLOTTED_SAMPLE_COUNT = 4
STEPS_BETWEEN_USES = 50


class TrainStep:
    """Runs optimiser steps. Each process computes its part of a batch, with gradient accumulation.

    Args:
        fabric: The launched Fabric of this process.
        task: The task to optimise.
        accumulation_steps: The number of micro-batches per process and step (`--passes`).
    """

    def __init__(self, fabric: Fabric, task: Task, accumulation_steps: int) -> None:
        self.fabric, self.task, self.accumulation_steps = fabric, task, accumulation_steps
        self.micro_batch_count = fabric.world_size * accumulation_steps
        recipe, use_count = task.recipe, task.data.uses_per_sample
        if recipe.batch_size % use_count:
            raise CompletionError(
                f"batch_size is {recipe.batch_size}, expected a multiple of data.uses_per_view, {use_count}"
            )
        if recipe.batch_size < (min_batch_size := self.micro_batch_count * use_count):
            raise CompletionError(
                f"batch_size is {recipe.batch_size}, expected at least {min_batch_size}: the product of the "
                f"process count ({fabric.world_size}), --passes ({accumulation_steps}) and "
                f"data.uses_per_view ({use_count})"
            )
        if recipe.compiled and fabric.device.type == "cuda":
            # Replaying a CUDA graph would overwrite the gradients that are being accumulated.
            task.compile_loss(cuda_graphs=self.micro_batch_count == 1)
        optimiser_class: Any = MuonWithAdamW if recipe.optimiser == "muon" else torch.optim.Adam
        self.optimiser = optimiser_class(
            task.parameters(), lr=recipe.learning_rate, weight_decay=recipe.weight_decay
        )
        self._fabric_module, self._fabric_optimiser = fabric.setup(task, self.optimiser)

    def iterate_batches(self, steps: range, worker_count: int) -> Iterator[Batch]:
        """Load this process's micro-batches. The uses of a sample are STEPS_BETWEEN_USES steps apart.

        Args:
            steps: The steps to load for.
            worker_count: The number of loader processes.

        Yields:
            `accumulation_steps` micro-batches per step, on the Fabric's device.
        """
        fabric, data = self.fabric, self.task.data
        new_sample_count = self.task.recipe.batch_size // data.uses_per_sample
        lookahead_steps = (data.uses_per_sample - 1) * STEPS_BETWEEN_USES
        batch_indices = (
            range(step * new_sample_count + offset, (step + 1) * new_sample_count, self.micro_batch_count)
            for step in range(steps.start, steps.stop + lookahead_steps)
            for offset in range(fabric.global_rank, self.micro_batch_count, fabric.world_size)
        )
        window = deque[Batch](maxlen=lookahead_steps * self.accumulation_steps + 1)
        for new_batch in load_batches(data.training, batch_indices, worker_count, fabric.device):
            window.append(new_batch)
            if len(window) == window.maxlen:
                parts = list(islice(window, 0, None, STEPS_BETWEEN_USES * self.accumulation_steps))
                yield {name: torch.cat([part[name] for part in parts]) for name in new_batch}

    def run_step(self, step: int, batches: Iterator[Batch]) -> dict[str, float] | None:
        """Run one optimiser step.

        Args:
            step: The step's index, which sets the learning rate and the random seed.
            batches: The iterator from `iterate_batches`.

        Returns:
            The loss terms, gradient norm and learning rate by name. None if any is not finite, in which
            case the parameters, buffers and optimiser state are unchanged.
        """
        fabric, recipe = self.fabric, self.task.recipe
        # Loading draws from PyTorch's generator too, so it precedes the seeding.
        micro_batches = list(islice(batches, self.accumulation_steps))
        torch.manual_seed(int(np.random.default_rng([recipe.seed, step, fabric.global_rank]).integers(2**63)))
        learning_rate = recipe.compute_learning_rate(step, self.task.data.steps_per_epoch)
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate
        saved_buffers = [buffer.clone() for buffer in self.task.buffers()]

        weighted_losses = []
        for index, batch in enumerate(micro_batches, start=1):
            with fabric.no_backward_sync(self._fabric_module, enabled=index < self.accumulation_steps):
                losses = self._fabric_module(batch, step)
                # DDP averages over the processes, whose micro-batches may differ in size.
                weight = len(batch["partial"]) * fabric.world_size / recipe.batch_size
                weighted = torch.stack(list(losses.values())) * weight
                fabric.backward(weighted.sum())
            weighted_losses.append(weighted.detach())
        gradient_norm: Any = fabric.clip_gradients(
            self._fabric_module,
            self._fabric_optimiser,
            max_norm=recipe.gradient_clip or math.inf,
            error_if_nonfinite=False,
        )
        mean_losses: Any = fabric.all_reduce(torch.stack(weighted_losses).sum(dim=0))
        metrics = {f"loss/{name}": value for name, value in zip(losses, mean_losses.tolist(), strict=True)}
        metrics |= {"gradient_norm": float(gradient_norm), "learning_rate": learning_rate}

        is_finite = all(map(math.isfinite, metrics.values()))
        if is_finite:
            self._fabric_optimiser.step()
        else:
            for buffer, saved_buffer in zip(self.task.buffers(), saved_buffers, strict=True):
                buffer.copy_(saved_buffer)
            if scaler := getattr(fabric.strategy.precision, "scaler", None):
                scaler.update()
        self._fabric_optimiser.zero_grad()
        return metrics if is_finite else None


@torch.no_grad()
def run_validation(train_step: TrainStep, worker_count: int) -> tuple[dict[str, float], list[list[Panel]]]:
    """Score the validation set, split over the processes.

    Args:
        train_step: Holds the task and the Fabric.
        worker_count: The number of loader processes.

    Returns:
        The mean of each metric, and one row of panels for each of the first samples. The task's criterion
        is NaN if any output is not finite.
    """
    fabric, task = train_step.fabric, train_step.task
    if fabric.world_size > 1:
        for buffer in task.buffers():
            torch.distributed.broadcast(buffer, 0)
    samples = task.data.validation
    batch_size = task.recipe.batch_size // train_step.micro_batch_count
    local_indices = range(fabric.global_rank, len(samples), fabric.world_size)
    batch_indices = [
        local_indices[start : start + batch_size] for start in range(0, len(local_indices), batch_size)
    ]
    predict, local_sums = task.create_predictor(), Counter[str]()
    panel_rows: list[list[Panel]] = []
    for batch in load_batches(samples, batch_indices, worker_count, fabric.device):
        output = predict(batch)
        if not output.isfinite().all():
            local_sums.update({task.criterion: math.nan})
            continue
        metrics = task.compute_metrics(batch, output)
        local_sums.update({name: float(values.sum()) for name, values in metrics.items()})
        for index in range(min(len(output), PLOTTED_SAMPLE_COUNT - len(panel_rows))):
            sample = {name: tensor[index].cpu().numpy() for name, tensor in batch.items()}
            panel_rows.append(task.create_panels(sample, output[index].cpu().numpy()))
    task.train()
    sums = Counter[str]()
    for rank in range(fabric.world_size):
        sums.update(fabric.broadcast(local_sums, rank))
    return {name: total / len(samples) for name, total in sums.items()}, panel_rows
