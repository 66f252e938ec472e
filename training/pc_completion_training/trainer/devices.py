"""Selection of a run's devices, precision and loader processes."""

import os
from typing import Any

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins import MixedPrecision

MAX_DEFAULT_WORKER_COUNT = 16


class GeometrySafePrecision(MixedPrecision):
    """Mixed precision that keeps the inputs' dtype. Lightning would round the coordinates to 16 bits."""

    def convert_input(self, data: Any) -> Any:
        return data


def has_native_bfloat16(device_type: str) -> bool:
    """Return whether "cuda" or "cpu" has bfloat16 instructions. Emulation is many times slower."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _select_precision(requested_precision: str, device_type: str) -> Any:
    if requested_precision != "bf16-mixed" or has_native_bfloat16(device_type):
        return requested_precision
    return "16-mixed" if device_type == "cuda" else "32-true"


def _get_local_process_count() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def launch_fabric(requested_precision: str) -> Fabric:
    """Start Fabric on a GPU if there is one, else on the CPU. Under torchrun, join its process group.

    Args:
        requested_precision: The recipe's precision. Without native bfloat16, "bf16-mixed" becomes
            "16-mixed" on a GPU and "32-true" on a CPU.

    Returns:
        The launched Fabric of this process.
    """
    device_type = "cuda" if torch.cuda.is_available() else "cpu"
    precision = _select_precision(requested_precision, device_type)
    process_count, local_process_count = int(os.environ.get("WORLD_SIZE", "1")), _get_local_process_count()
    fabric = Fabric(
        accelerator=device_type,
        strategy="ddp" if process_count > 1 else "auto",
        devices=local_process_count,
        num_nodes=max(1, process_count // local_process_count),
        plugins=None if precision == "32-true" else GeometrySafePrecision(precision, device_type),
    )
    fabric.launch()
    return fabric


def get_default_worker_count(device: torch.device) -> int:
    """Return the number of loader processes for `device`: 0 on a CPU, whose cores the network needs."""
    if device.type == "cpu":
        return 0
    core_count = len(os.sched_getaffinity(0)) // _get_local_process_count()
    return min(MAX_DEFAULT_WORKER_COUNT, max(1, core_count - 1))
