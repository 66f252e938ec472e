"""The library's entry point."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pc_completion.backends import open_backend
from pc_completion.backends.field_evaluator import select_field_evaluator
from pc_completion.background_compilation import compile_in_background
from pc_completion.errors import CompletionError
from pc_completion.geometry.directions import sample_sphere_directions
from pc_completion.geometry.range_image import RangeImage
from pc_completion.model_file import load_model
from pc_completion.networks.base import COMPLETED, PARTIAL
from pc_completion.postprocessing.completion import Completion
from pc_completion.postprocessing.pipeline import postprocess, project_scenes
from pc_completion.postprocessing.warm_up import warm_up_postprocessing
from pc_completion.preprocessing import validation
from pc_completion.preprocessing.pipeline import preprocess
from pc_completion.stage_timing import time_stage
from pc_completion.structures import Batch, Scene
from pc_completion.thread_pool import SERIAL_EXECUTOR, ThreadPool, get_worker_count

STAGES = ("preprocess", "infer", "postprocess")


class _SceneGroup(NamedTuple):
    scenes: list[Scene]
    first_index: int


def _raise_mmap_threshold() -> None:
    """After freeing a block this large, glibc serves smaller ones from its heap, without page faults."""
    np.empty(31 * 2**20, np.uint8)


def _group_scenes(scenes: Sequence[Scene], max_batch: int) -> list[_SceneGroup]:
    """Split `scenes` into groups of at most `max_batch` objects, or else of one scene."""
    groups, object_count = [_SceneGroup([], 0)], 0
    for scene in scenes:
        if groups[-1].scenes and object_count + len(scene.objects) - groups[-1].first_index > max_batch:
            groups.append(_SceneGroup([], object_count))
        groups[-1].scenes.append(scene)
        object_count += len(scene.objects)
    return groups


class Completer:
    """Completes partial point clouds. Construction compiles everything that a later call needs.

    Args:
        model: A shipped model's name, or the path of a model file.
        backend: auto, tensorrt, cuda or cpu.
        precision: float16 or float32, for the GPU backends.
        max_batch: The maximum number of objects per network pass.

    Attributes:
        stage_seconds: The duration of each of STAGES in the most recent call. Beyond `max_batch` objects,
            the stages overlap.
    """

    def __init__(
        self,
        model: str | Path = "default",
        backend: str = "auto",
        precision: str = "float16",
        max_batch: int = 32,
    ) -> None:
        self.model_name = str(model)
        self.model = load_model(model)
        self.stage_seconds = dict.fromkeys(STAGES, 0.0)
        self._pool = ThreadPool(get_worker_count())
        self._stage_pool, self._max_batch = ThreadPool(1), max_batch
        self._process_id = os.getpid()
        self._is_closed = False
        _raise_mmap_threshold()
        with compile_in_background():
            self._backend = open_backend(backend, self.model, precision, max_batch)
            self.backend_name = self._backend.name
            self._evaluate_field = select_field_evaluator(self._backend)
            self._warm_up()

    def __enter__(self) -> "Completer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the backend and the threads."""
        self._is_closed = True
        self._stage_pool.shutdown()
        self._pool.shutdown()
        self._backend.close()

    def complete(
        self, objects: Iterable[ArrayLike], sensor: Any = None, up: Any = None, scene: ArrayLike | None = None
    ) -> list[Completion]:
        """Complete objects. All coordinates are in metres, in one right-handed frame.

        Args:
            objects: One (n, 3) array per object.
            sensor: The sensor's position: one (3,) vector, or without `scene` a list of one per object.
                None is estimated.
            up: The direction against gravity, in the same forms as `sensor`.
            scene: (n, 3) other measurements of the same view. With it, the objects are one another's
                neighbours. Without it, they are independent.

        Returns:
            One result per object, in input order and in the input's frame.

        Raises:
            CompletionError: An argument has the wrong shape or type.
        """
        clouds = validation.validate_list(objects, "objects")
        if scene is not None:
            return self.complete_scenes([Scene(clouds, sensor, up, scene)])[0]
        sensors = validation.validate_positions(sensor, "sensor", len(clouds))
        ups = validation.validate_directions(up, "up", len(clouds))
        scenes = [Scene([cloud], sensors[index], ups[index]) for index, cloud in enumerate(clouds)]
        return [result for (result,) in self.complete_scenes(scenes)]

    def complete_scenes(self, scenes: Sequence[Scene]) -> list[list[Completion]]:
        """Complete the objects of several views, in shared batches.

        Args:
            scenes: The views.

        Returns:
            Per scene, one result per object.
        """
        self._check_usable()
        stage_seconds = dict.fromkeys(STAGES, 0.0)

        def run_preprocess(group: _SceneGroup) -> Batch:
            with time_stage(stage_seconds, "preprocess"):
                point_count, convention = self.model.network.config.input_points, self.model.convention
                return preprocess(group.scenes, point_count, convention, self._pool, group.first_index)

        def run_postprocess(
            batch: Batch, outputs: dict[str, np.ndarray], range_images: Future[list[RangeImage]]
        ) -> list[list[Completion]]:
            with time_stage(stage_seconds, "postprocess"):
                return postprocess(batch, outputs, range_images.result(), self._pool, self._evaluate_field)

        # While one group is in the network, the next is preprocessed and the previous one postprocessed.
        groups, results = _group_scenes(scenes, self._max_batch), []
        submit = (self._stage_pool if len(groups) > 1 else SERIAL_EXECUTOR).submit
        next_batch = submit(run_preprocess, groups[0])
        for next_group in (*groups[1:], None):
            batch = next_batch.result()
            if next_group:
                next_batch = submit(run_preprocess, next_group)
            range_images = self._pool.submit(project_scenes, batch)
            with time_stage(stage_seconds, "infer"):
                outputs = self._infer(batch)
            results.append(submit(run_postprocess, batch, outputs, range_images))
        completions = [scene_results for future in results for scene_results in future.result()]
        self.stage_seconds = stage_seconds
        return completions

    def predict(self, batch: ArrayLike) -> np.ndarray:
        """Run the network alone.

        Args:
            batch: (B, N, 3) points in the model frame, where N is `model.network.config.input_points`.

        Returns:
            (B, M, 3) float32 points in the model frame.
        """
        self._check_usable()
        clouds = validation.validate_batch(batch, self.model.network.config.input_points)
        return np.ascontiguousarray(self._backend.infer({PARTIAL: clouds})[COMPLETED][..., :3])

    def _infer(self, batch: Batch) -> dict[str, np.ndarray]:
        if not batch.inputs:
            return {}
        return self._backend.infer({name: batch.inputs[name] for name in self._backend.input_shapes})

    def _warm_up(self) -> None:
        dome, floor = sample_sphere_directions(400)[:200], np.mgrid[-3:3:0.1, -3:3:0.1, :1].reshape(3, -1).T
        objects = [dome.astype(np.float32), dome + np.array([0.5, 0, 0])]
        scenes = [Scene(objects[:1], (0, 0, 5))] + [
            Scene(objects, (3, 0, 5), (0, 0, 1), floor.astype(dtype), [None, dome[:9].astype(dtype)])
            for dtype in (np.float32, np.float64)
        ]
        # Postprocessing comes last, since `compile_in_background` is working on it.
        self._infer(preprocess(scenes[:1], self.model.network.config.input_points, self.model.convention))
        preprocess(scenes[1:], self.model.network.config.input_points, self.model.convention)
        warm_up_postprocessing()
        self.complete_scenes(scenes[1:2])

    def _check_usable(self) -> None:
        if self._is_closed:
            raise CompletionError("this Completer was closed by close(): create a new one")
        if self.backend_name != "cpu" and os.getpid() != self._process_id:
            raise CompletionError(
                f"the {self.backend_name} backend cannot run in a forked process: use multiprocessing's "
                "spawn start method, and create the Completer in the child"
            )
