"""The real node, with faults that files in a directory enable."""

import sys
import time
from pathlib import Path

from pc_completion import Completion
from pc_completion_ros.node import main
from pc_completion_ros.pipeline import Pipeline

FAULT_DIRECTORY = Path(sys.argv[1])
FAILING_POINT_COUNT = 333
process, simplify_mesh = Pipeline.process, Completion.simplify_mesh


def wait_while_enabled(fault):
    while (FAULT_DIRECTORY / fault).exists():
        (FAULT_DIRECTORY / "stalled").touch()
        time.sleep(0.01)


def process_with_faults(self, requests, settings):
    wait_while_enabled("stall")
    if (FAULT_DIRECTORY / "fail_once").exists():
        (FAULT_DIRECTORY / "fail_once").unlink()
        raise RuntimeError("a transient fault")
    point_counts = [len(points) for request in requests for points in request.segments.objects]
    if (FAULT_DIRECTORY / "fail").exists() or FAILING_POINT_COUNT in point_counts:
        raise RuntimeError("a persistent fault")
    return process(self, requests, settings)


def simplify_mesh_with_faults(self, max_face_count):
    wait_while_enabled("stall_meshing")
    if (FAULT_DIRECTORY / "fail_meshing").exists():
        raise RuntimeError("an injected meshing fault")
    return simplify_mesh(self, max_face_count)


Pipeline.process, Completion.simplify_mesh = process_with_faults, simplify_mesh_with_faults
main()
