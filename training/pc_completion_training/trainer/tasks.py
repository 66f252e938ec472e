"""Training tasks: each defines a loss, validation metrics, figures and the model file to save."""

from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pc_completion.errors import CompletionError
from pc_completion.model_file import Model, load_model, save_model
from pc_completion.networks import build_network, direction_finder, get_architecture_name
from pc_completion.networks.base import Inference
from pc_completion.networks.cra_pcn import CraPcn
from pc_completion.networks.patch_transformer import PatchTransformer, PatchTransformerConfig
from pc_completion.networks.shapeformer import ShapeFormer
from pc_completion.tensor_file import save_safetensors
from pc_completion_training.classifier import Classifier, ClassifierConfig, save_classifier
from pc_completion_training.losses.occupancy import compute_occupancy_loss
from pc_completion_training.losses.papers import compute_cra_pcn_loss, compute_shapeformer_loss
from pc_completion_training.losses.scan import compute_scan_loss
from pc_completion_training.metrics.papers import compute_chamfer_metrics
from pc_completion_training.metrics.scan import compute_scan_score
from pc_completion_training.recipe import CLASSIFIER, DIRECTION_FINDER, Recipe, validate_section
from pc_completion_training.trainer.data import (
    Batch,
    DataPaths,
    SampleArrays,
    TrainingData,
    load_training_data,
)
from pc_completion_training.visualisation.panels import Panel, create_completion_panels

# In its first epochs, ShapeFormer routes this fraction of the batches to the second most probable region.
EXPLORATION_EPOCHS = 10
EXPLORATION_FRACTION = 0.1


class Task(nn.Module):
    """A network with its loss and validation. `forward(batch, step)` returns the loss terms by name.

    Attributes:
        criterion: The validation metric that selects the model to save. Lower is better.
    """

    criterion: str

    def __init__(self, network: Any, recipe: Recipe, data: TrainingData) -> None:
        super().__init__()
        self.network, self.recipe, self.data = network, recipe, data

    def compile_loss(self, *, cuda_graphs: bool) -> None:
        """Apply torch.compile to the loss, if the task supports it."""

    def create_predictor(self) -> Callable[[Batch], Tensor]:
        """Return a function from a batch to the network's (B, ...) output in evaluation mode."""
        network = self.network.eval()
        return lambda batch: network(batch["partial"])

    def compute_metrics(self, batch: Batch, output: Tensor) -> dict[str, Tensor]:
        """Return each validation metric as a (B,) tensor, from a batch and the predictor's output."""
        raise NotImplementedError

    def create_panels(self, sample: SampleArrays, output: np.ndarray) -> list[Panel]:
        """Return one figure row, from a sample and the predictor's output for it."""
        raise NotImplementedError

    def save_model(self, path: Path) -> None:
        """Write the network's current weights and the recipe to `path`."""
        raise NotImplementedError


def _compute_in_float32(compute_loss: Callable[..., Any], stages: list[Tensor], *arguments: Any) -> Any:
    with torch.autocast(stages[0].device.type, enabled=False):
        return compute_loss(stages, *arguments)


def _compute_simulation_losses(network: nn.Module, batch: Batch, step: Tensor) -> dict[str, Tensor]:
    """Run the network and its losses. `step` is a tensor, since an int would recompile at every step."""
    if isinstance(network, PatchTransformer):
        stages, field = network.compute_stages_and_field(batch["partial"], batch.get("scene"))
    else:
        stages, field = network(batch["partial"]), None
    with torch.autocast(step.device.type, enabled=False):
        losses = {"scan": compute_scan_loss(stages, batch["ground_truth"], step)}
        if field is not None and "distances" in batch:
            losses["occupancy"] = compute_occupancy_loss(
                field, stages[-1], batch["distances"], batch["to_grid"]
            )
    return losses


class CompletionTask(Task):
    """Trains a completion network, with its paper's loss on a benchmark and the scan loss otherwise."""

    def __init__(self, network: Any, recipe: Recipe, data: TrainingData) -> None:
        super().__init__(network, recipe, data)
        self.criterion = data.benchmark.headline if data.benchmark else "chamfer"
        self._compute_simulation_losses: Callable[..., dict[str, Tensor]] = _compute_simulation_losses

    def compile_loss(self, *, cuda_graphs: bool) -> None:
        mode = "reduce-overhead" if cuda_graphs else None
        self._compute_simulation_losses = torch.compile(
            _compute_simulation_losses, fullgraph=True, dynamic=False, mode=mode
        )

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        partial, ground_truth = batch["partial"], batch["ground_truth"]
        if isinstance(self.network, ShapeFormer):
            should_explore = (
                step < EXPLORATION_EPOCHS * self.data.steps_per_epoch
                and np.random.default_rng([step, self.recipe.seed]).random() < EXPLORATION_FRACTION
            )
            stages, routings = self.network.compute_stages_and_routings(partial, should_explore)
            return _compute_in_float32(compute_shapeformer_loss, stages, routings, ground_truth)
        if isinstance(self.network, CraPcn) and self.data.benchmark:
            return _compute_in_float32(compute_cra_pcn_loss, self.network(partial), ground_truth)
        step_tensor = torch.full((), step, device=partial.device)
        return self._compute_simulation_losses(self.network, batch, step_tensor)

    def create_predictor(self) -> Callable[[Batch], Tensor]:
        network = Inference(self.network)
        return lambda batch: network(**{name: batch[name] for name in network.input_shapes if name in batch})

    def compute_metrics(self, batch: Batch, output: Tensor) -> dict[str, Tensor]:
        if self.data.benchmark:
            return compute_chamfer_metrics(output[..., :3], batch["ground_truth"])
        completed = torch.cat([batch["partial"], output[..., :3]], dim=1)
        pairs = zip(completed.cpu().numpy(), batch["ground_truth"].cpu().numpy(), strict=True)
        chamfer, f_score = torch.tensor([compute_scan_score(*pair) for pair in pairs]).T
        return {"chamfer": chamfer, "f_score": f_score}

    def create_panels(self, sample: SampleArrays, output: np.ndarray) -> list[Panel]:
        return create_completion_panels("input", sample["partial"], output[:, :3], sample["ground_truth"])

    def save_model(self, path: Path) -> None:
        save_model(Model(self.network, self.data.convention, asdict(self.recipe)), path)


class ClassificationTask(Task):
    """Trains the PointNet classifier. `ground_truth` is the class index."""

    criterion = "cross_entropy"

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        return {"cross_entropy": cross_entropy(self.network(batch["partial"]), batch["ground_truth"])}

    def compute_metrics(self, batch: Batch, output: Tensor) -> dict[str, Tensor]:
        return {
            "cross_entropy": cross_entropy(output, batch["ground_truth"], reduction="none"),
            "accuracy": output.argmax(dim=1) == batch["ground_truth"],
        }

    def create_panels(self, sample: SampleArrays, output: np.ndarray) -> list[Panel]:
        classes = self.data.classes
        return [Panel(f"{classes[sample['ground_truth']]} as {classes[output.argmax()]}", sample["partial"])]

    def save_model(self, path: Path) -> None:
        save_classifier(self.network, asdict(self.recipe), path)


class DirectionTask(Task):
    """Trains the direction finder. `partial` is its point features, and `ground_truth` is (view, up)."""

    # The negative log likelihood, under the name that checkpoints and metrics.csv store.
    criterion = "surprise"

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        losses = _compute_negative_log_likelihood(batch, self.network(batch["partial"]))
        return {self.criterion: losses.mean()}

    def compute_metrics(self, batch: Batch, output: Tensor) -> dict[str, Tensor]:
        return {self.criterion: _compute_negative_log_likelihood(batch, output)}

    def create_panels(self, sample: SampleArrays, output: np.ndarray) -> list[Panel]:
        estimates = direction_finder.select_mode(torch.from_numpy(output)).numpy()
        errors = np.degrees(np.arccos(np.sum(estimates * sample["ground_truth"], axis=1).clip(-1, 1)))
        is_unknown = sample["partial"][0, direction_finder.UNKNOWN_FEATURES]
        captions = (f"{name} error {error:.0f}°" for name, error in zip(("view", "up"), errors, strict=True))
        return [Panel(", ".join(compress(captions, is_unknown)), sample["partial"][:, :3])]

    def save_model(self, path: Path) -> None:
        metadata = {"recipe": asdict(self.recipe)}
        save_safetensors(path, direction_finder.METADATA_KEY, metadata, self.network)


def _compute_negative_log_likelihood(batch: Batch, candidates: Tensor) -> Tensor:
    """Return the (B,) negative log likelihood of the true directions that the input leaves unknown."""
    directions = batch["ground_truth"][:, :, None]
    log_densities = direction_finder.compute_log_density(candidates, directions)[..., 0]
    return -(log_densities * batch["partial"][:, 0, direction_finder.UNKNOWN_FEATURES]).sum(dim=1)


def _build_fine_tuning_task(recipe: Recipe, data_paths: DataPaths, initial_model: Model) -> Task:
    """Build a task from `initial_model`, whose architecture and config replace the recipe's."""
    config = asdict(initial_model.network.config)
    if "skip_origin" in config and "benchmark" not in recipe.data:
        # Simulated views have no zero padding to skip.
        config["skip_origin"] = False
    recipe = replace(recipe, architecture=get_architecture_name(initial_model.network), network=config)
    network = build_network(recipe.architecture, config)
    network.load_state_dict(initial_model.network.state_dict())
    data = load_training_data(recipe, data_paths, config["input_points"], initial_model.convention.padding)
    return CompletionTask(network, recipe, data)


def build_task(recipe: Recipe, data_paths: DataPaths, start_from: str | None = None) -> Task:
    """Build the network and the datasets that a recipe describes.

    Args:
        recipe: The recipe.
        data_paths: The benchmark's directory, or one or more directories or tar archives of meshes.
        start_from: The name or file of a completion model to fine-tune.

    Returns:
        The task for `recipe.architecture`.
    """
    if start_from and recipe.architecture in (CLASSIFIER, DIRECTION_FINDER):
        raise CompletionError(
            f"--start-from is '{start_from}', expected none: {recipe.architecture} is trained from scratch"
        )
    if recipe.architecture == CLASSIFIER:
        config = validate_section(ClassifierConfig, {**recipe.network, "classes": ()}, "network")
        data = load_training_data(recipe, data_paths, config.input_points)
        return ClassificationTask(Classifier(replace(config, classes=data.classes)), recipe, data)
    if recipe.architecture == DIRECTION_FINDER:
        if recipe.network:
            raise CompletionError(
                f"network is {recipe.network}, expected no keys: {DIRECTION_FINDER} has a fixed size"
            )
        if "benchmark" in recipe.data:
            raise CompletionError(
                f"data.benchmark is '{recipe.data['benchmark']}', expected none: {DIRECTION_FINDER} is "
                "trained on meshes"
            )
        data = load_training_data(recipe, data_paths, PatchTransformerConfig.input_points)
        return DirectionTask(direction_finder.DirectionFinder(), recipe, data)
    if start_from:
        return _build_fine_tuning_task(recipe, data_paths, load_model(start_from))
    network = build_network(recipe.architecture, recipe.network)
    data = load_training_data(recipe, data_paths, network.config.input_points)
    return CompletionTask(network, recipe, data)
