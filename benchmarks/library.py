"""Times the library's host stages, `complete`, boxes, meshes and normals, in matmul units per object."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import Annotated

import numpy as np
import torch
import typer
from rich.console import Console
from rich.table import Table

from pc_completion import Completer, Completion, Scene, compute_properties
from pc_completion.backends.self_check import create_test_clouds
from pc_completion.completer import STAGES
from pc_completion.profiling.benchmark import SENSOR, UP
from pc_completion.profiling.timing import measure_matmul_unit
from pc_completion_training.evaluation.scenes.files import read_scenes

REPEAT_COUNT = 3
DOWNSAMPLED_POINT_COUNT = 5000
MARKER_FACE_COUNT = 900
# The object count and the points per object.
SCALING_CASES = (*((1, size) for size in (50, 3000, 30_000, 300_000, 3_000_000)), (10, 3000), (100, 3000))
Step = Callable[[list[Completion]], object]
# Each step reads the results in turn, so the later ones reuse the occupancy grid.
GEOMETRY_STEPS: dict[str, Callable[[Completion], object]] = {
    "box": lambda result: result.box,
    "mesh": lambda result: result.mesh,
    "collision mesh": lambda result: result.collision_mesh,
    "normals": lambda result: result.normals,
    "simplified mesh": lambda result: result.simplify_mesh(MARKER_FACE_COUNT),
}


def compute_serially(step: str) -> Step:
    """Return the step that reads one of GEOMETRY_STEPS from each result in turn."""
    return lambda results: list(map(GEOMETRY_STEPS[step], results))


SERIAL_STEPS = {step: compute_serially(step) for step in GEOMETRY_STEPS}


def measure_calls(
    completer: Completer, calls: Sequence[Sequence[Scene]], steps: Mapping[str, Step]
) -> dict[str, float]:
    """Time `complete_scenes`, and then geometry steps on its results.

    Args:
        completer: The completer to time.
        calls: The scenes of each call.
        steps: By name, the work on all results of a call.

    Returns:
        The median seconds per object of `complete`, of each stage and of each step.
    """
    names = ("complete", *STAGES, *steps)
    seconds = np.zeros((REPEAT_COUNT, len(names)))
    for row, scenes in itertools.product(seconds, calls):
        start = perf_counter()
        results = list(itertools.chain(*completer.complete_scenes(scenes)))
        durations = [perf_counter() - start, *(completer.stage_seconds[stage] for stage in STAGES)]
        for run_step in steps.values():
            start = perf_counter()
            run_step(results)
            durations.append(perf_counter() - start)
        row += durations
    object_count = sum(len(scene.objects) for scenes in calls for scene in scenes)
    return dict(zip(names, np.median(seconds, axis=0) / object_count, strict=True))


def create_target_table(completer: Completer, scenes: Sequence[Scene], unit: float) -> Table:
    """Time the real `scenes`, one call each. `unit` is the matmul unit in seconds."""
    rng, thread_count = np.random.default_rng(0), torch.get_num_threads()
    independent_objects = [
        [
            Scene(
                [cloud[np.sort(rng.permutation(len(cloud))[:DOWNSAMPLED_POINT_COUNT])]],
                scene.sensor,
                scene.up,
            )
            for cloud in map(np.asarray, scene.objects)
        ]
        for scene in scenes
    ]
    calls = [[scene] for scene in scenes]
    plain = measure_calls(completer, independent_objects, {})
    serial = measure_calls(completer, calls, SERIAL_STEPS)

    def measure_properties(*names: str) -> float:
        steps: dict[str, Step] = {"properties": lambda results: compute_properties(results, *names)}
        return measure_calls(completer, calls, steps)["properties"]

    rows = [
        (
            "preprocess and postprocess, 5,000 points, no scene",
            plain["preprocess"] + plain["postprocess"],
            0.008,
        ),
        ("complete, with the scene", serial["complete"], 0.11),
        *((f"  {stage}", serial[stage], None) for stage in STAGES),
        (
            f"box, mesh and collision mesh, {thread_count} threads",
            measure_properties("box", "mesh", "collision_mesh"),
            0.06,
        ),
        (f"normals alone, {thread_count} threads", measure_properties("normals"), 0.04),
        *((f"  {step}, in this order, 1 thread", serial[step], None) for step in GEOMETRY_STEPS),
    ]
    table = Table("work", "ms", "units", "target", caption=f"per object; a unit is {1000 * unit:.0f} ms")
    for name, seconds, target in rows:
        table.add_row(name, f"{1000 * seconds:.2f}", f"{seconds / unit:.3f}", str(target or ""))
    return table


def create_scaling_table(completer: Completer) -> Table:
    """Time synthetic objects of increasing size and count, without a scene."""
    table = Table("objects", "points", "complete", *STAGES, *GEOMETRY_STEPS, caption="ms per object")
    for object_count, point_count in SCALING_CASES:
        scenes = [Scene([create_test_clouds(point_count)[0]], SENSOR, UP)] * object_count
        durations = measure_calls(completer, [scenes], SERIAL_STEPS).values()
        table.add_row(
            str(object_count), str(point_count), *(f"{1000 * seconds:.2f}" for seconds in durations)
        )
    return table


def main(
    scenes: Annotated[
        Path | None, typer.Argument(help="Labelled scenes, as for `pc-completion evaluate`.")
    ] = None,
    model: Annotated[str, typer.Option(help="A shipped model's name or a model file.")] = "default",
    stride: Annotated[int, typer.Option(min=1, help="Use every n-th scene.")] = 1,
    scaling: Annotated[bool, typer.Option(help="Also time synthetic objects of many sizes.")] = True,
) -> None:
    """Time the library on the CPU backend."""
    console = Console(width=140)
    with Completer(model, backend="cpu") as completer:
        if scenes is not None:
            views = [
                Scene([entry.partial for entry in scene.objects], np.zeros(3), scene.up, scene.background)
                for scene in itertools.islice(read_scenes(scenes), 0, None, stride)
            ]
            console.print(create_target_table(completer, views, measure_matmul_unit()))
        if scaling:
            console.print(create_scaling_table(completer))


if __name__ == "__main__":
    typer.run(main)
