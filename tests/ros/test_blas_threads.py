"""A frame wakes no thread of OpenBLAS, which would then spin for 0.1 s on a core that the workers need."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
import os, pathlib, time
import numpy as np
import scipy.linalg

threads = [path for path in pathlib.Path("/proc/self/task").iterdir() if int(path.name) != os.getpid()]

def get_run_nanoseconds():
    time.sleep(0.5)
    return sum(int((path / "schedstat").read_text().split()[0]) for path in threads)

from pc_completion import Completer
from pc_completion_ros.cli.scene import Camera, create_tabletop
from pc_completion_ros.pipeline import Pipeline
from pc_completion_ros.settings import Settings
from tests.ros.pipeline_requests import create_view_request

pipeline = Pipeline(Completer(backend="cpu"))
cameras = [Camera.from_orbit(yaw) for yaw in (0, 0.5)]
frames = [camera.render_cloud(create_tabletop(), 1280, 720, seed=0) for camera in cameras]
start = get_run_nanoseconds()
for index, (camera, records) in enumerate(zip(cameras, frames)):
    (response,) = pipeline.process([create_view_request(camera, records, index, True)], Settings())
    assert len(response.pack_records(normals=True))
    assert all(tracked.completion.collision_mesh for tracked in response.tracked_objects)
print(get_run_nanoseconds() - start)
"""


def test_frames_wake_no_blas_thread():
    output = subprocess.check_output(
        [sys.executable, "-c", PROGRAM], cwd=Path(__file__).parents[2], text=True
    )
    assert int(output) == 0
