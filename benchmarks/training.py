"""Times loading, the Chamfer loss, a training step and evaluation, at the papers' sizes on generated data."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import count, repeat
from pathlib import Path

import numpy as np
import torch

from pc_completion import Completer
from pc_completion.profiling.timing import measure_time
from pc_completion_training.datasets import BENCHMARKS
from pc_completion_training.evaluation.benchmarks.predictor import Predictor
from pc_completion_training.evaluation.benchmarks.scoring import Scorer
from pc_completion_training.losses.papers import compute_cra_pcn_loss
from pc_completion_training.metrics import papers
from pc_completion_training.recipe import load_recipe
from pc_completion_training.trainer.data import load_batches, load_training_data
from pc_completion_training.trainer.devices import launch_fabric
from pc_completion_training.trainer.step import TrainStep
from pc_completion_training.trainer.tasks import build_task

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.training import layouts

# The name, the function to time, the number of samples per call, and the number of timed calls.
Job = tuple[str, Callable[[], object], int, int]


def write_benchmarks(directory: Path) -> None:
    layouts.write_pcn(directory / "PCN", points=16384)
    layouts.write_shapenet(directory, splits=("train", "test"), points=8192)
    layouts.write_completion3d(directory / "shapenet", ("train", "val"), points=2048)
    for split in ("Train", "Test"):
        layouts.write_mvp(directory, split, points=2048)


def create_loading_job(recipe: str, directory: Path) -> Job:
    samples, indices = load_training_data(load_recipe(recipe), directory, 2048).training, count()
    return f"load, {recipe}", lambda: samples[next(indices)], 1, 100


def create_car_cloud(point_count: int, seed: int) -> np.ndarray:
    return layouts.sample_ellipsoid(layouts.CAR, point_count, np.random.default_rng(seed))


def create_chamfer_loss_job(point_count: int, batch_size: int, device: torch.device) -> Job:
    prediction, ground_truth = (
        torch.from_numpy(create_car_cloud(point_count, seed)).to(device).repeat(batch_size, 1, 1)
        for seed in (0, 1)
    )
    prediction.requires_grad_()

    def run_loss() -> None:
        compute_cra_pcn_loss([prediction], ground_truth)["chamfer"].backward()

    return f"Chamfer loss and gradient, {point_count} points", run_loss, batch_size, 20


def create_step_and_evaluation_jobs(name: str, directory: Path, batch_size: int) -> Iterator[Job]:
    recipe = load_recipe(name, {"batch_size": batch_size})
    fabric, task = launch_fabric(recipe.precision), build_task(recipe, directory)
    train_step = TrainStep(fabric, task, accumulation_steps=1)
    batches = repeat(next(load_batches(task.data.training, [range(batch_size)], 0, fabric.device)))
    yield f"training step, {name}", lambda: train_step.run_step(0, batches), batch_size, 3

    task.save_model(directory / "model.safetensors")
    completer = Completer(directory / "model.safetensors", precision="float32")
    predictor = Predictor(completer, seed=0)
    samples = next(iter(BENCHMARKS[recipe.data["benchmark"]].read(directory, "test").values()))[:8]
    scorer = Scorer(predictor.metrics_device)
    with completer:
        yield (
            f"evaluation, {name}",
            lambda: list(scorer.score_predictions("", predictor.iterate_predictions(samples, ""))),
            len(samples),
            3,
        )


def create_jobs(directory: Path, batch_size: int, device: torch.device) -> Iterator[Job]:
    for recipe in ("cra_pcn_pcn", "cra_pcn_shapenet55", "cra_pcn_mvp", "shapeformer_completion3d"):
        yield create_loading_job(recipe, directory)
    for point_count in (2048, 16384):
        yield create_chamfer_loss_job(point_count, batch_size, device)
    yield (
        "Earth Mover's Distance, 2048 points",
        lambda: papers.compute_earth_mover_distance(create_car_cloud(2048, 0), create_car_cloud(2048, 1)),
        1,
        3,
    )
    for recipe in ("cra_pcn_pcn", "shapeformer_mvp_released"):
        yield from create_step_and_evaluation_jobs(recipe, directory, batch_size)


def measure_median_seconds(function: Callable[[], object], run_count: int, device: torch.device) -> float:
    def run_synchronously() -> None:
        function()
        if device.type == "cuda":
            torch.cuda.synchronize()

    return measure_time(run_synchronously, 0, run_count).median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=2)
    batch_size, device = parser.parse_args().batch, launch_fabric("32-true").device
    print(f"median milliseconds a sample, on {device} with {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as directory:
        write_benchmarks(Path(directory))
        for name, function, samples, run_count in create_jobs(Path(directory), batch_size, device):
            print(
                f"{name:48} {1000 * measure_median_seconds(function, run_count, device) / samples:10.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
