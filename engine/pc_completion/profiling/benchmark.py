"""Times a model on each backend, against the same network in eager PyTorch on the reference operators."""

import resource
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from rich.table import Table

from pc_completion.backends import GPU_BACKENDS
from pc_completion.backends.self_check import create_test_clouds
from pc_completion.completer import STAGES, Completer
from pc_completion.model_file import load_model
from pc_completion.networks.base import Inference
from pc_completion.profiling.timing import Timing, measure_matmul_unit, measure_time
from pc_completion_plugins.registry import use_reference_operators

OBJECT_POINT_COUNT = 5000
SENSOR, UP = (2.0, 0.5, 1.0), (0.0, 0.0, 1.0)

Row = dict[str, Any]


def _create_clouds(cloud_count: int, point_count: int) -> np.ndarray:
    return np.resize(create_test_clouds(point_count), (cloud_count, point_count, 3))


def _convert_to_milliseconds(timing: Timing) -> Row:
    return {"median_ms": 1000 * timing.median, "p99_ms": 1000 * timing.p99, "runs": timing.run_count}


def _time_completer(completer: Completer, batch_size: int, seconds: float) -> Row:
    network_input = _create_clouds(batch_size, completer.model.network.config.input_points)
    objects, stages = list(_create_clouds(batch_size, OBJECT_POINT_COUNT)), []

    def complete_objects() -> None:
        completer.complete(objects, SENSOR, UP)
        stages.append(dict(completer.stage_seconds))

    row = {
        "backend": completer.backend_name,
        "batch": batch_size,
        "predict": _convert_to_milliseconds(measure_time(partial(completer.predict, network_input), seconds)),
        "complete": _convert_to_milliseconds(measure_time(complete_objects, seconds)),
        "stages_ms": {stage: 1000 * float(np.median([run[stage] for run in stages])) for stage in STAGES},
        "peak_memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
    if completer.backend_name in GPU_BACKENDS and torch.cuda.is_available():
        free, total = torch.cuda.mem_get_info()
        row["gpu_memory_mb"] = (total - free) / 2**20
    return row


@torch.inference_mode()
def _time_baseline(
    network: Callable[..., torch.Tensor], clouds: np.ndarray, device: str, seconds: float
) -> float:
    with use_reference_operators():
        return (
            1000 * measure_time(lambda: network(torch.from_numpy(clouds).to(device)).cpu(), seconds, 1).median
        )


def _add_baselines(rows: list[Row], model: str, seconds: float) -> None:
    network = load_model(model).network
    times: dict[tuple[str, int], dict[str, float]] = {}
    for row in rows:
        device = "cuda" if row["backend"] in GPU_BACKENDS and torch.cuda.is_available() else "cpu"
        key = device, row["batch"]
        if key not in times:
            eager = Inference(network, fold=False).to(device)
            clouds = _create_clouds(row["batch"], network.config.input_points)
            times[key] = {f"eager_{device}": _time_baseline(eager, clouds, device, seconds)}
        row["baseline_ms"] = times[key]
        row["speed_up"] = {name: ms / row["predict"]["median_ms"] for name, ms in times[key].items()}


def run_benchmark(
    model: str,
    backends: Sequence[str],
    batch_sizes: Sequence[int],
    precision: str,
    seconds: float,
) -> dict[str, Any]:
    """Time `Completer.predict` and `Completer.complete` for every backend and batch size.

    Args:
        model: A shipped model's name, or the path of a model file.
        backends: Backend names.
        batch_sizes: Objects per call. An object has OBJECT_POINT_COUNT points.
        precision: float16 or float32, for the GPU backends.
        seconds: The minimum duration of one measurement.

    Returns:
        A JSON-serialisable report. Its "rows" has one entry per backend and batch size, in milliseconds.
    """
    rows = []
    for backend in backends:
        with Completer(model, backend, precision, max(batch_sizes)) as completer:
            rows += [_time_completer(completer, batch_size, seconds) for batch_size in batch_sizes]
    unit_ms = 1000 * measure_matmul_unit(seconds)
    for row in rows:
        for call in ("predict", "complete"):
            row[call]["matmul_units_per_object"] = row[call]["median_ms"] / row["batch"] / unit_ms
    # The baselines run last, so that they do not raise the reported peak memory.
    _add_baselines(rows, model, seconds)
    return {"model": model, "threads": torch.get_num_threads(), "matmul_unit_ms": unit_ms, "rows": rows}


def format_table(results: dict[str, Any]) -> Table:
    """Format the `results` of `run_benchmark`, with one column per backend and batch size."""
    table_rows: dict[str, list[str]] = {}
    rows = results["rows"]
    for index, row in enumerate(rows):
        cells = {}
        for call in ("predict", "complete"):
            cells[f"{call}, median ms"] = f"{row[call]['median_ms']:.2f}"
            cells[f"{call}, 99th percentile ms"] = f"{row[call]['p99_ms']:.2f}"
            cells[f"{call}, units per object"] = f"{row[call]['matmul_units_per_object']:.3f}"
        cells |= {f"  {stage}, ms": f"{ms:.2f}" for stage, ms in row["stages_ms"].items()}
        cells |= {name: f"{row[name]:.0f}" for name in ("peak_memory_mb", "gpu_memory_mb") if name in row}
        cells |= {f"times faster than {name}": f"{ratio:.1f}" for name, ratio in row["speed_up"].items()}
        for name, cell in cells.items():
            table_rows.setdefault(name.replace("_mb", ", MB").replace("_", " "), [""] * len(rows))[index] = (
                cell
            )
    caption = f"{results['threads']} threads; one matmul unit is {results['matmul_unit_ms']:.1f} ms"
    table = Table("", *(f"{row['backend']}\nbatch {row['batch']}" for row in rows), caption=caption)
    for name, cells_by_column in table_rows.items():
        table.add_row(name, *cells_by_column)
    return table
