"""The caps on tracks and on a scene's size hold under limits on memory and CPU time."""

import subprocess
import sys

PROGRAM = """
import resource
import numpy as np
import psutil
from pc_completion import Completer, CompletionError, Tracker
from pc_completion.geometry.directions import sample_sphere_directions
from pc_completion.preprocessing.scene_points import MAX_SCENE_POINT_COUNT

OBJECTS_PER_VIEW, VIEW_COUNT = 8, 64
tracker, process = Tracker(Completer(backend="cpu")), psutil.Process()
dome = 0.05 * sample_sphere_directions(10_000)[:5000]
floor = np.mgrid[-1:1:640j, -1:1:480j, :1].reshape(3, -1).T

def observe_new_objects(step):
    origin = np.array([10.0 * step, 0, 0])
    objects = [dome + origin + (0.2 * index - 0.7, 0, 0) for index in range(OBJECTS_PER_VIEW)]
    return tracker.update(objects, step, origin + (0, -0.5, 2), (0, 0, 1), floor + origin)

observe_new_objects(0)
memory_limit = process.memory_info().vms + 2**30
resource.setrlimit(resource.RLIMIT_AS, (memory_limit, memory_limit))
cpu_limit = int(sum(process.cpu_times()[:2])) + 300
resource.setrlimit(resource.RLIMIT_CPU, (cpu_limit, cpu_limit))

resident_bytes = [process.memory_info().rss]
for step in range(1, VIEW_COUNT):
    tracks = observe_new_objects(step)
    resident_bytes.append(process.memory_info().rss)
assert len(tracks) == tracker.max_tracks == OBJECTS_PER_VIEW * VIEW_COUNT // 2
growth_to_cap, growth_beyond_cap = np.diff([resident_bytes[index] for index in (0, VIEW_COUNT // 2, -1)])
assert growth_beyond_cap < growth_to_cap / 4

oversized_scene = np.broadcast_to(np.ones(3), (100 * MAX_SCENE_POINT_COUNT, 3))
for call in (
    lambda: tracker.update([dome], VIEW_COUNT, scene=oversized_scene),
    lambda: tracker.completer.complete([dome], scene=oversized_scene),
):
    try:
        call()
    except CompletionError as error:
        assert f"{MAX_SCENE_POINT_COUNT:,}" in str(error)
    else:
        raise AssertionError("the oversized scene was accepted")
"""


def test_track_cap_and_scene_limit_hold_under_resource_limits():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
