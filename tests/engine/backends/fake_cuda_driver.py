"""Runs the project's driver calls through the real cuda-python, against a fake libcuda.

The fake keeps memory on the host, sends kernels to the emulator, and rejects calls that the driver's manual
forbids. The engine is also fake. This shows that calls are well formed and ordered and that resources are
freed; it does not test a GPU or TensorRT's runtime. Run as a script, with SHIM built as libcuda.so.1.
"""

import ctypes
import pickle
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock, patch

import numpy as np
import torch

from tests.plugins.emulator import EmulatedStream, allocate_guarded_bytes
from tests.plugins.inputs import create_attention_arguments
from tests.plugins.test_occupancy import create_field
from tests.plugins.versions import run_on_cpu, run_through_cuda_dispatch

SHIM = """
#include <string.h>
extern "C" {
void* (*resolve)(const char*);
int cuGetProcAddress_v2(const char* name, void** function, int, unsigned long long, void*) {
    *function = strcmp(name, "cuGetProcAddress") ? resolve(name) : (void*)cuGetProcAddress_v2;
    return *function ? 0 : 500;
}
}
"""
PRIMARY_CONTEXT = 0xC0
ATTRIBUTES = {16: 2, 75: 8, 76: 9, 97: 99 * 1024}  # Multiprocessors, major, minor, shared memory.
# Each kernel's pointer count and integer count.
PARAMETERS = {"vector_attention": (15, 4), "evaluate_occupancy": (3, 2)}


def write_value(address, value, value_type=ctypes.c_void_p):
    value_type.from_address(address).value = value


def to_int32(register):
    return ctypes.c_int(register).value


class FakeDriver(threading.local):
    """Each `cu` method is the driver's function of that name. Every argument is a 64-bit register."""

    objects, compiled, functions = {}, [], {}

    def __init__(self):
        self.contexts, self.capture = [], None

    def create_object(self, destination, value, handle=None):
        assert self.contexts and self.capture is None
        handle = handle or id(value)
        self.objects[handle] = value
        write_value(destination, handle)

    def destroy_object(self, handle):
        assert self.contexts
        del self.objects[handle]

    def allocate_memory(self, destination, size):
        memory = allocate_guarded_bytes(size)
        self.create_object(destination, memory, memory.data_ptr())

    def enqueue_work(self, stream, work):
        assert self.contexts
        (self.objects[stream] if self.capture is None else self.capture).append(work)

    def copy_memory(self, destination, source, size, stream):
        assert destination in self.objects and source in self.objects, "neither pinned nor on the device"
        self.enqueue_work(stream, lambda: ctypes.memmove(destination, source, size))

    cuMemAlloc = cuMemAllocHost = allocate_memory
    cuMemFree = cuMemFreeHost = cuStreamDestroy = cuGraphDestroy = cuGraphExecDestroy = destroy_object
    cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = copy_memory

    def cuInit(self, flags):
        assert to_int32(flags) == 0

    def cuDriverGetVersion(self, version):
        write_value(version, 13000, ctypes.c_int)

    def cuDeviceGet(self, device, ordinal):
        write_value(device, to_int32(ordinal), ctypes.c_int)

    def cuDeviceGetName(self, name, length, device):
        ctypes.memmove(name, b"Fake GPU\0", 9)

    def cuDeviceGetAttribute(self, value, attribute, device):
        write_value(value, ATTRIBUTES[to_int32(attribute)], ctypes.c_int)

    def cuDevicePrimaryCtxRetain(self, context, device):
        write_value(context, PRIMARY_CONTEXT)

    def cuCtxPushCurrent(self, context):
        assert context == PRIMARY_CONTEXT
        self.contexts.append(context)

    def cuCtxPopCurrent(self, context):
        write_value(context, self.contexts.pop())

    def cuCtxGetDevice(self, device):
        assert self.contexts
        write_value(device, 0, ctypes.c_int)

    def cuModuleLoadData(self, module, image):
        assert self.contexts and self.capture is None and ctypes.string_at(image, 4) == b"\x7fELF"
        write_value(module, len(self.compiled))

    def cuModuleGetFunction(self, function, module, name):
        kernel = self.compiled[module - 1]
        assert ctypes.string_at(name).decode() == kernel.name
        self.functions[module] = SimpleNamespace(kernel=kernel, shared_limit=48 * 1024)
        write_value(function, module)

    def cuFuncSetAttribute(self, function, attribute, value):
        assert to_int32(attribute) == 8
        self.functions[function].shared_limit = to_int32(value)

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, blocks, function, threads, shared):
        write_value(blocks, int(shared <= self.functions[function].shared_limit), ctypes.c_int)

    def cuLaunchKernel(self, function, x, y, z, threads, rows, layers, shared, stream, table, extra):
        kernel = self.functions[function].kernel
        assert [*map(to_int32, (z, threads, rows, layers, shared)), extra] == [
            *(1, kernel.threads, 1, 1, kernel.shared_bytes, 0)
        ]
        assert kernel.shared_bytes <= self.functions[function].shared_limit
        pointer_count, integer_count = PARAMETERS[kernel.name]
        addresses = (ctypes.c_void_p * (pointer_count + integer_count)).from_address(table)
        pointers = [ctypes.c_void_p.from_address(address).value for address in addresses[:pointer_count]]
        integers = [ctypes.c_int.from_address(address).value for address in addresses[pointer_count:]]
        assert stream in self.objects and self.contexts
        grid = to_int32(x), to_int32(y)
        self.enqueue_work(stream, lambda: EmulatedStream(89).launch(kernel, grid, pointers, integers))

    def cuMemsetD8Async(self, address, value, size, stream):
        self.enqueue_work(stream, lambda: ctypes.memset(address, value & 0xFF, size))

    def cuStreamCreate(self, stream, flags):
        self.create_object(stream, [])

    def cuStreamSynchronize(self, stream):
        assert self.contexts and self.capture is None
        while self.objects[stream]:
            self.objects[stream].pop(0)()

    def cuStreamBeginCapture(self, stream, mode):
        assert stream in self.objects and self.capture is None
        self.capture = []

    def cuStreamEndCapture(self, stream, graph):
        captured, self.capture = self.capture, None
        self.create_object(graph, captured)

    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        self.create_object(executable, list(self.objects[graph]))

    def cuGraphLaunch(self, executable, stream):
        for work in self.objects[executable]:
            self.enqueue_work(stream, work)


driver = FakeDriver()
callbacks = []


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
def resolve_symbol(name):
    if not (function := getattr(FakeDriver, name.decode(), None)):
        return None

    def call_function(*registers):
        try:
            function(driver, *registers)
        except Exception:
            traceback.print_exc()
            return 1
        return 0

    registers = [ctypes.c_uint64] * (function.__code__.co_argcount - 1)
    callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int, *registers)(call_function))
    return ctypes.cast(callbacks[-1], ctypes.c_void_p).value


def record_compiled_kernels():
    from pc_completion_plugins.gpu import driver as gpu_driver

    def compile_and_record(kernel, architecture, compile_kernel=gpu_driver.compile_kernel):
        driver.compiled.append(kernel)
        return compile_kernel(kernel, architecture)

    return patch.object(gpu_driver, "compile_kernel", compile_and_record)


def check_kernel_launch():
    from cuda.bindings import driver as bindings

    from pc_completion_plugins.gpu import driver as gpu_driver

    device = gpu_driver.open_device(0)
    assert (device.name, device.architecture) == ("Fake GPU", 89)
    with device.activate():
        handle = int(gpu_driver.check_cuda_result(bindings.cuStreamCreate(0)))
        stream = gpu_driver.DriverStream.from_handle(handle)
    arguments = (
        "vector_attention",
        *create_attention_arguments(2, 19, 40, 16, (64, 64, 256), 1, torch.float16),
        True,
    )
    launch = gpu_driver.DriverStream.launch

    def launch_and_wait(*launch_arguments, **keywords):
        # The inputs are host copies, which are freed when the operator returns.
        launch(*launch_arguments, **keywords)
        with device.activate():
            driver.cuStreamSynchronize(handle)

    with record_compiled_kernels(), patch.object(gpu_driver.DriverStream, "launch", launch_and_wait):
        result = run_through_cuda_dispatch(stream, *arguments)
    torch.testing.assert_close(result, run_on_cpu(*arguments), rtol=0, atol=1e-2)
    del driver.objects[handle]


SAMPLE_SHAPES = {"partial": (5, 3), "completed": (5, 3), "context": (2, 4), "features": (2, 1)}


def compute_fake_outputs(partial, context):
    return {"completed": 2 * partial + context[:, :1, :1], "features": context[:, :, 3:] - partial[:, :2, :1]}


class FakeExecutionContext:
    """An execution context for `compute_fake_outputs`."""

    def __init__(self, supports_capture):
        self.supports_capture, self.batch_sizes, self.tensors = supports_capture, {}, {}

    def set_input_shape(self, name, shape):
        self.batch_sizes[name] = shape[0]
        return shape[1:] == SAMPLE_SHAPES[name]

    def get_tensor_shape(self, name):
        assert self.batch_sizes["partial"] == self.batch_sizes["context"]
        return self.batch_sizes["partial"], *SAMPLE_SHAPES[name]

    def set_device_memory(self, address, size):
        assert len(driver.objects[address]) >= size

    def set_tensor_address(self, name, address):
        shape = self.get_tensor_shape(name)
        self.tensors[name] = driver.objects[address].view(torch.float32)[: np.prod(shape)].view(shape)
        return True

    def execute_async_v3(self, stream):
        def run_network():
            for name, values in compute_fake_outputs(
                self.tensors["partial"], self.tensors["context"]
            ).items():
                self.tensors[name].copy_(values)

        driver.enqueue_work(stream, run_network)
        return self.supports_capture or driver.capture is None


def check_tensorrt_runtime():
    from pc_completion.backends.tensorrt import runtime

    trt = runtime.trt

    def open_runtime(supports_capture=True):
        engine = Mock(spec=trt.ICudaEngine, num_io_tensors=len(SAMPLE_SHAPES), device_memory_size_v2=1024)
        engine.get_tensor_name.side_effect = list(SAMPLE_SHAPES).__getitem__
        engine.get_tensor_mode.side_effect = lambda name: (
            trt.TensorIOMode.INPUT if name in ("partial", "context") else trt.TensorIOMode.OUTPUT
        )
        engine.get_tensor_shape.side_effect = lambda name: trt.Dims((-1, *SAMPLE_SHAPES[name]))
        engine.create_execution_context.side_effect = lambda settings: FakeExecutionContext(supports_capture)
        with patch.object(trt.Runtime, "deserialize_cuda_engine", return_value=engine):
            return runtime.TensorRtBackend(b"", max_batch=6)

    backend, rng = open_runtime(), np.random.default_rng(0)
    initial_handles = set(driver.objects)
    with ThreadPoolExecutor(1) as executor:
        for batch_size in (1, 3, 6, 17):
            partial = rng.random((batch_size, 5, 3), dtype=np.float32)
            context = rng.random((batch_size, 2, 4), dtype=np.float32)
            outputs = executor.submit(backend.infer, {"partial": partial, "context": context}).result()
            np.testing.assert_equal(outputs, compute_fake_outputs(partial, context))
            np.testing.assert_equal(
                backend.infer({"partial": partial}), compute_fake_outputs(partial, 0 * context)
            )
    assert set(driver.objects) == initial_handles
    backend.close()
    assert not driver.objects

    open_runtime()
    assert not driver.objects, "a garbage-collected backend must free its memory"

    with np.testing.assert_raises_regex(runtime.GpuError, "CUDA graph"):
        open_runtime(supports_capture=False)
    with (
        np.testing.assert_raises(runtime.UnreadableEngineError),
        patch.object(trt.Runtime, "deserialize_cuda_engine", return_value=None),
    ):
        runtime.TensorRtBackend(b"", max_batch=6)
    assert not driver.objects and driver.capture is None and not driver.contexts


def check_occupancy_evaluator():
    from pc_completion.backends.field_evaluator import select_field_evaluator
    from pc_completion_plugins.occupancy import cpu, gpu_evaluator

    field, points, expected = create_field(12, gpu_evaluator.MAX_CHUNK_SIZE + 50)
    backend = SimpleNamespace(name="tensorrt", output_shapes={"occupancy": field.shape})
    with record_compiled_kernels():
        evaluator = select_field_evaluator(backend)
    assert isinstance(evaluator, gpu_evaluator.GpuFieldEvaluator)
    with ThreadPoolExecutor(3) as executor:
        for logits in executor.map(lambda count: evaluator(field, points[:count]), (0, 70, len(points))):
            np.testing.assert_allclose(logits, expected[: len(logits)], atol=1e-4)
    assert len(logits) == len(points)
    assert pickle.loads(pickle.dumps(evaluator)) is cpu.compute_field_logits
    with patch("os.getpid", return_value=-1), patch.object(gpu_evaluator.cuda, "launch", None):
        np.testing.assert_allclose(evaluator(field, points), expected, atol=1e-4)
    with patch.object(gpu_evaluator.cuda, "launch"):
        assert select_field_evaluator(backend) is cpu.compute_field_logits
    with patch.object(gpu_evaluator.cuda, "launch", side_effect=gpu_evaluator.GpuError("injected")) as launch:
        for _ in range(2):
            np.testing.assert_allclose(evaluator(field, points), expected, atol=1e-4)
    assert launch.call_count == 1


if __name__ == "__main__":
    library = ctypes.CDLL("libcuda.so.1")
    ctypes.c_void_p.in_dll(library, "resolve").value = ctypes.cast(resolve_symbol, ctypes.c_void_p).value
    check_kernel_launch()
    check_tensorrt_runtime()
    check_occupancy_evaluator()
    print("all calls were well formed")
