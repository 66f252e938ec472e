"""No kernel is compiled for a live message."""

import gc
import subprocess
import sys
from itertools import count, product
from pathlib import Path

import numpy as np

from pc_completion_ros.cli.scene import simulate_sequence
from pc_completion_ros.conversions.markers import MarkerEncoder
from pc_completion_ros.conversions.point_cloud import read_segments
from pc_completion_ros.pipeline import Pipeline
from pc_completion_ros.settings import Settings
from pc_completion_ros.tf.viewpoint import Viewpoint
from tests.ros.cloud_bytes import ONE, XYZ, create_labelled_cloud, create_raw_cloud, sample_visible_side
from tests.ros.pipeline_requests import create_request, create_view_request


def list_compiled_kernels():
    return {
        f"{kernel.py_func.__module__}.{kernel.__name__}{signature}"
        for kernel in gc.get_objects()
        if any(base.__name__ == "CPUDispatcher" for base in type(kernel).__mro__)
        for signature in kernel.signatures
    }


def generate_requests():
    bleeding = np.concatenate([sample_visible_side(5000), sample_visible_side(100) + np.float32([0, 0, 1])])
    seconds = count()
    for points in (ONE[:2], ONE[:60], ONE * np.float32([1, 1, 0]), bleeding, sample_visible_side(100_000)):
        clouds = (
            create_raw_cloud(points, (*XYZ, ("rgb", 12, "u4")), rgb=np.arange(len(points))),
            create_labelled_cloud(points + np.float64(1e5), [1] * len(points)),
        )
        viewpoints = Viewpoint(), Viewpoint(np.zeros(3)), Viewpoint(np.eye(4)[:3, 3], np.eye(4)[:3, 2])
        for cloud, viewpoint in product(clouds, viewpoints):
            yield create_request(read_segments(cloud, Settings()), next(seconds), viewpoint=viewpoint)
    for has_tf in (False, True):
        for view in simulate_sequence(15):
            yield create_view_request(view.camera, view.records, next(seconds), has_tf)


def list_late_kernels():
    from pc_completion import Completer

    pipeline = Pipeline(Completer(backend="cpu"))
    warm_kernels = list_compiled_kernels()
    assert warm_kernels
    for request in generate_requests():
        [response] = pipeline.process([request], Settings())
        response.pack_records(normals=True)
        MarkerEncoder().encode({tracked.track_id: tracked for tracked in response.tracked_objects[:1]})
        [tracked.completion.collision_mesh for tracked in response.tracked_objects[:1]]
    # The simulator, which renders the input here, is no part of the node.
    return sorted(name for name in list_compiled_kernels() - warm_kernels if ".simulation." not in name)


def test_configuration_compiles_all_kernels():
    # In a new process, where no other test has compiled anything.
    program = f"from {__name__} import list_late_kernels; print(*list_late_kernels(), sep='\\n', end='')"
    assert (
        subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[3], text=True)
        == ""
    )
