"""Runs a TensorRT engine. It needs cuda-python, but not a build of PyTorch that has CUDA."""

import os
import weakref
from contextlib import ExitStack
from typing import Any

from cuda.bindings import driver

from pc_completion.backends.replay import ReplayingBackend
from pc_completion_plugins.gpu.compiler import check_cuda_result
from pc_completion_plugins.gpu.driver import Device, open_device
from pc_completion_plugins.gpu.kernel import GpuError
from pc_completion_plugins.gpu.resources import (
    allocate_device_memory,
    allocate_pinned_array,
    create_stream,
    download_array,
    upload_array,
)
from pc_completion_plugins.gpu.tensorrt_library import IS_RTX, LOGGER, trt
from pc_completion_plugins.tensorrt_plugins import register_plugins


class UnreadableEngineError(GpuError):
    """TensorRT failed to deserialise the engine."""


def _check_result(result: Any, action: str) -> Any:
    """Return `result`. TensorRT reports a failure as None or False, and logs its cause."""
    if result is None or result is False:
        raise GpuError(f"TensorRT cannot {action}")
    return result


def _free_resources(device: Device, resources: ExitStack, owner_process_id: int) -> None:
    if os.getpid() == owner_process_id:
        with device.activate():
            resources.close()


def _get_tensor_names(engine: Any, mode: Any) -> list[str]:
    names = map(engine.get_tensor_name, range(engine.num_io_tensors))
    return [name for name in names if engine.get_tensor_mode(name) == mode]


class TensorRtBackend(ReplayingBackend):
    """Runs `serialised_engine`, which has float32 tensors and accepts batches up to `max_batch`."""

    name = "tensorrt"

    def __init__(self, serialised_engine: bytes, max_batch: int) -> None:
        super().__init__(max_batch)
        self._device = open_device(0)
        self._resources = ExitStack()
        # Also runs on garbage collection, but not at exit, when another thread may still be in `infer`.
        self._finaliser = weakref.finalize(
            self, _free_resources, self._device, self._resources, self._process_id
        )
        self._finaliser.atexit = False
        try:
            with self._device.activate():
                self._load_engine(serialised_engine, max_batch)
            for graph_size in self._graph_sizes:
                self._replay_graph(1, graph_size)  # A graph's first launch uploads it.
        except BaseException:
            self._finaliser()
            raise

    def _replay_graph(self, row_count: int, graph_size: int) -> None:
        addresses, stream = self._device_addresses, self._stream
        with self._device.activate():
            for name, buffer in self._host_inputs.items():
                upload_array(buffer[:row_count], addresses[name], stream)
            check_cuda_result(driver.cuGraphLaunch(self._graphs[graph_size], stream))
            for name, buffer in self._host_outputs.items():
                download_array(buffer[:row_count], addresses[name], stream)
            check_cuda_result(driver.cuStreamSynchronize(stream))

    def _release_resources(self) -> None:
        self._finaliser()

    def _load_engine(self, serialised_engine: bytes, max_batch: int) -> None:
        register_plugins()
        runtime = self._retain_object(trt.Runtime(LOGGER), "create a runtime")
        engine = runtime.deserialize_cuda_engine(serialised_engine)
        if engine is None:
            raise UnreadableEngineError(
                f"TensorRT cannot deserialise the engine of {len(serialised_engine)} bytes"
            )
        self._retain_object(engine, "deserialise the engine")
        self.input_shapes = {
            name: tuple(engine.get_tensor_shape(name))[1:]
            for name in _get_tensor_names(engine, trt.TensorIOMode.INPUT)
        }
        self._stream = create_stream(self._resources)

        contexts = self._create_contexts(engine)
        self.output_shapes = {
            name: tuple(contexts[max_batch].get_tensor_shape(name))[1:]
            for name in _get_tensor_names(engine, trt.TensorIOMode.OUTPUT)
        }
        self._host_inputs, self._host_outputs = (
            {
                name: allocate_pinned_array(self._resources, (max_batch, *shape))
                for name, shape in shapes.items()
            }
            for shapes in (self.input_shapes, self.output_shapes)
        )
        self._device_addresses = {
            name: allocate_device_memory(self._resources, buffer.nbytes, self._stream)
            for name, buffer in (self._host_inputs | self._host_outputs).items()
        }
        self._graphs = {size: self._capture_graph(context) for size, context in contexts.items()}

    def _retain_object(self, trt_object: Any, action: str) -> Any:
        """Keep `trt_object` alive until every object created after it is destroyed, as TensorRT requires."""
        self._resources.callback(lambda reference: None, _check_result(trt_object, action))
        return trt_object

    def _create_contexts(self, engine: Any) -> dict[int, Any]:
        """Create one execution context for each graph size, since changing a shape invalidates a graph."""
        scratch_bytes = max(engine.device_memory_size_v2, 1)
        scratch_address = allocate_device_memory(self._resources, scratch_bytes, self._stream)
        settings = self._create_context_settings(engine)
        contexts = {}
        for graph_size in self._graph_sizes:
            context = self._retain_object(engine.create_execution_context(settings), "create a context")
            for name, sample_shape in self.input_shapes.items():
                shape = (graph_size, *sample_shape)
                _check_result(context.set_input_shape(name, shape), f"set input '{name}' to shape {shape}")
            context.set_device_memory(int(scratch_address), scratch_bytes)
            contexts[graph_size] = context
        return contexts

    def _create_context_settings(self, engine: Any) -> Any:
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if not IS_RTX:
            return strategy
        config = self._retain_object(engine.create_runtime_config(), "configure the runtime")
        config.set_execution_context_allocation_strategy(strategy)
        # By default RTX compiles shape-specialised kernels in the background, after the graphs are captured.
        config.dynamic_shapes_kernel_specialization_strategy = (
            trt.DynamicShapesKernelSpecializationStrategy.EAGER
        )
        config.set_runtime_cache(self._retain_object(config.create_runtime_cache(), "create a kernel cache"))
        return config

    def _capture_graph(self, context: Any) -> Any:
        for name, address in self._device_addresses.items():
            _check_result(context.set_tensor_address(name, int(address)), f"bind tensor '{name}'")
        # The first execution compiles kernels and initialises the context, which is illegal during a capture.
        _check_result(context.execute_async_v3(int(self._stream)), "execute the engine")
        check_cuda_result(driver.cuStreamSynchronize(self._stream))
        # Thread-local mode lets other threads of this process use CUDA during the capture.
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        check_cuda_result(driver.cuStreamBeginCapture(self._stream, mode))
        try:
            enqueued = context.execute_async_v3(int(self._stream))
        finally:
            graph = check_cuda_result(driver.cuStreamEndCapture(self._stream))
        self._resources.callback(driver.cuGraphDestroy, graph)
        _check_result(enqueued, "capture the engine in a CUDA graph")
        executable = check_cuda_result(driver.cuGraphInstantiate(graph, 0))
        self._resources.callback(driver.cuGraphExecDestroy, executable)
        return executable
