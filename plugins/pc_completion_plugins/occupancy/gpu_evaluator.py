"""Evaluates occupancy fields on a GPU, from host arrays. It needs cuda-python, but not PyTorch's CUDA."""

import logging
import os
import threading
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver

from pc_completion_plugins.gpu import resources
from pc_completion_plugins.gpu.compiler import check_cuda_result
from pc_completion_plugins.gpu.driver import DriverStream, open_device
from pc_completion_plugins.gpu.kernel import Buffer, GpuError
from pc_completion_plugins.occupancy import cpu, cuda
from pc_completion_plugins.occupancy.reference import FIELD_WIDTH

MAX_CHUNK_SIZE = 16_384

_logger = logging.getLogger(__name__)


class GpuFieldEvaluator:
    """`cpu.compute_field_logits` on the GPU, from any thread.

    In another process, or after a GPU fault, it runs on the CPU, so that a result never loses its mesh.
    """

    def __init__(self, seed_count: int) -> None:
        self._device, self._lock, self._process_id = open_device(0), threading.Lock(), os.getpid()
        self._has_failed = False
        with self._device.activate(), ExitStack() as on_failure:
            self._stream = resources.create_stream(on_failure)
            shapes = (seed_count, FIELD_WIDTH), (MAX_CHUNK_SIZE, 3), (MAX_CHUNK_SIZE,)
            self._arrays = [resources.allocate_pinned_array(on_failure, shape) for shape in shapes]
            self._addresses = [
                resources.allocate_device_memory(on_failure, array.nbytes, self._stream)
                for array in self._arrays
            ]
            # Never freed: a result evaluates its grid on first access, which may follow `Completer.close`.
            on_failure.pop_all()

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_cpu_evaluator, ()

    def __call__(self, parameters: np.ndarray, points: np.ndarray) -> np.ndarray:
        # Checked before taking the lock, which another thread may have held during the fork.
        if os.getpid() == self._process_id and not self._has_failed:
            try:
                return self._evaluate_field(parameters, points)
            except GpuError as error:
                self._has_failed = True
                _logger.warning(
                    "the occupancy kernel failed, so grids are now evaluated on the CPU: %s", error
                )
        return cpu.compute_field_logits(parameters, points)

    def _evaluate_field(self, parameters: np.ndarray, points: np.ndarray) -> np.ndarray:
        logits = np.empty(len(points), np.float32)
        with self._lock, self._device.activate():
            np.copyto(self._arrays[0], parameters)
            resources.upload_array(self._arrays[0], self._addresses[0], self._stream)
            for start in range(0, len(points), MAX_CHUNK_SIZE):
                logits[start : start + MAX_CHUNK_SIZE] = self._evaluate_chunk(
                    points[start : start + MAX_CHUNK_SIZE]
                )
            check_cuda_result(driver.cuStreamSynchronize(self._stream))
        return logits

    def _evaluate_chunk(self, points: np.ndarray) -> np.ndarray:
        field_address, query_address, result_address = self._addresses
        queries, logits = (array[: len(points)] for array in self._arrays[1:])
        np.copyto(queries, points)
        resources.upload_array(queries, query_address, self._stream)
        cuda.launch(
            DriverStream(self._device, int(self._stream)),
            int(result_address),
            Buffer(int(field_address), self._arrays[0].shape, "float"),
            Buffer(int(query_address), queries.shape, "float"),
        )
        resources.download_array(logits, result_address, self._stream)
        check_cuda_result(driver.cuStreamSynchronize(self._stream))
        return logits


def _get_cpu_evaluator() -> cpu.FieldEvaluator:
    return cpu.compute_field_logits


@cache
def open_gpu_evaluator(seed_count: int) -> GpuFieldEvaluator:
    """Return the process-wide evaluator for fields of `seed_count` seeds."""
    return GpuFieldEvaluator(seed_count)
