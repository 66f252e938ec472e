"""Registers the operators with PyTorch, and dispatches between an operator and its reference."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pc_completion_plugins.gpu.kernel import Launcher
from pc_completion_plugins.gpu.tensors import create_onnx_node, run_kernel

NAMESPACE = "pc_completion"

# torch.library.custom_op would import the compiler on first call, which costs seconds of start-up.
library = torch.library.Library(NAMESPACE, "DEF")
_reference_only = False


@contextmanager
def use_reference_operators() -> Iterator[None]:
    """Dispatch all operators to their references, process-wide. The benchmarks use this as a baseline."""
    global _reference_only
    previous, _reference_only = _reference_only, True
    try:
        yield
    finally:
        _reference_only = previous


def register(
    schema: str,
    *,
    reference: Callable[..., Tensor],
    cpu: Callable[..., Tensor],
    cuda: Launcher,
    allocate_output: Callable[..., Tensor],
) -> Callable[..., Tensor]:
    """Define an operator in the `pc_completion` namespace.

    Args:
        schema: The `torch.library` schema.
        reference: The plain PyTorch implementation, used for float64 inputs and when gradients are required.
        cpu: The CPU implementation. It receives contiguous tensors.
        cuda: The CUDA kernel's launcher.
        allocate_output: Returns an uninitialised output tensor for the operator's arguments.

    Returns:
        A function that takes the schema's arguments positionally and dispatches them.
    """
    name = library.define(schema)
    library.impl(name, cpu, "CPU")
    library.impl(name, partial(run_kernel, cuda, allocate_output, reference), "CUDA")
    torch.library.register_fake(f"{NAMESPACE}::{name}", allocate_output, lib=library)
    operator = getattr(getattr(torch.ops, NAMESPACE), name).default

    def run(*arguments: Any) -> Tensor:
        tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
        needs_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        if _reference_only or needs_gradient or tensors[0].dtype == torch.float64:
            return reference(*arguments)
        if torch.compiler.is_compiling() and torch.onnx.is_in_onnx_export():
            return create_onnx_node(cuda, allocate_output, *arguments)
        return operator(*(value.contiguous() if isinstance(value, Tensor) else value for value in arguments))

    return run
