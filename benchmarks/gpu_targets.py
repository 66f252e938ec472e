"""Times the workloads that have H100 latency targets, host to host, and profiles them by kernel."""

import argparse
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pc_completion import Completer
from pc_completion.backends.self_check import create_test_clouds
from pc_completion.lazy_property import compute_properties
from pc_completion.profiling.benchmark import OBJECT_POINT_COUNT, SENSOR, UP
from pc_completion.profiling.kernels import profile_kernels
from pc_completion.profiling.report import IncrementalReport
from pc_completion.profiling.scenes import create_primitive_grid, render_tabletop
from pc_completion.profiling.timing import measure_time

PRINTED_KERNEL_COUNT = 12

Workload = Callable[[], object]


def prepare_predict(completer: Completer, object_count: int) -> Workload:
    point_count = completer.model.network.config.input_points
    batch = np.resize(create_test_clouds(point_count), (object_count, point_count, 3))
    return lambda: completer.predict(batch)


def prepare_complete(completer: Completer, object_count: int) -> Workload:
    objects = list(np.resize(create_test_clouds(OBJECT_POINT_COUNT), (object_count, OBJECT_POINT_COUNT, 3)))
    return lambda: completer.complete(objects, SENSOR, UP)


def prepare_scene(completer: Completer, object_count: int) -> Callable[[], list[Any]]:
    points, labels, sensor = render_tabletop(create_primitive_grid(object_count))
    objects = [points[labels == label] for label in range(1, object_count + 1)]
    background = points[labels == 0]
    return lambda: completer.complete(objects, sensor, UP, scene=background)


def prepare_meshes(completer: Completer, object_count: int) -> Workload:
    complete_scene = prepare_scene(completer, object_count)
    return lambda: compute_properties(complete_scene(), "mesh")


class Case(NamedTuple):
    model: str
    name: str
    prepare: Callable[[Completer, int], Workload]
    object_count: int
    target_ms: float | None


CASES = (
    Case("pcn", "predict", prepare_predict, 1, 1.5),
    Case("pcn", "predict", prepare_predict, 32, 6.0),
    Case("default", "predict", prepare_predict, 8, None),
    Case("default", "complete", prepare_complete, 8, 2.5),
    Case("default", "complete with a 640 x 480 scene", prepare_scene, 8, None),
    Case("default", "complete with a scene and meshes", prepare_meshes, 8, 8.0),
)


def time_workload(completer: Completer, workload: Workload, seconds: float) -> dict[str, Any]:
    stage_runs = []

    def run_workload() -> None:
        workload()
        stage_runs.append(dict(completer.stage_seconds))

    timing = measure_time(run_workload, seconds)
    stages = {stage: 1000 * statistics.median(run[stage] for run in stage_runs) for stage in stage_runs[0]}
    return {"median_ms": 1000 * timing.median, "p99_ms": 1000 * timing.p99, "stages_ms": stages}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pcn", type=Path, required=True, help="a CRA-PCN `pcn` model file")
    parser.add_argument("--backends", nargs="+", default=["cuda"])
    parser.add_argument("--seconds", type=float, default=1.0, help="the minimum duration of one timing")
    parser.add_argument("--profile", action="store_true", help="profile by kernel instead of timing")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    options = parser.parse_args()

    gpu_name = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    report = IncrementalReport(
        options.json, gpu=gpu_name, torch=torch.__version__, threads=torch.get_num_threads()
    )
    for backend in options.backends:
        completers: dict[str, Completer] = {}
        for case in CASES:
            title = f"{backend}, {case.model}, {case.name}, batch {case.object_count}"
            with report.record_row(
                backend=backend, model=case.model, case=case.name, batch=case.object_count
            ) as row:
                if case.model not in completers:
                    completers[case.model] = Completer(
                        options.pcn if case.model == "pcn" else case.model, backend
                    )
                workload = case.prepare(completers[case.model], case.object_count)
                if options.profile:
                    kernels = profile_kernels(workload)
                    row["kernels"] = [kernel._asdict() for kernel in kernels]
                    total_launches = sum(kernel.launch_count for kernel in kernels)
                    total_microseconds = sum(kernel.microseconds for kernel in kernels)
                    print(f"{title}: {total_launches:.0f} launches, {total_microseconds:.0f} us")
                    for name, launch_count, microseconds in kernels[:PRINTED_KERNEL_COUNT]:
                        print(f"{microseconds:>10.1f} us {launch_count:>5.0f} x {name[:70]}")
                else:
                    row |= time_workload(completers[case.model], workload, options.seconds)
                    row["target_ms"] = case.target_ms
                    if case.name == "predict":  # It runs no stages.
                        del row["stages_ms"]
                    target = f" (target {case.target_ms} ms)" if case.target_ms else ""
                    print(f"{title}: {row['median_ms']:.2f} ms{target}")
        for completer in completers.values():
            completer.close()
    sys.exit(report.exit_status)


if __name__ == "__main__":
    main()
