import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from pc_completion import compute_properties
from pc_completion.lazy_property import lazy_property
from tests.engine.scans import UP, simulate_scan


class Counter:
    def __init__(self, failure_count=0):
        self.call_count, self.failure_count = 0, failure_count

    @lazy_property
    def value(self):
        self.call_count += 1
        assert Counter.value.is_locked(self) and pickle.dumps(self)
        time.sleep(0.05)
        if self.call_count <= self.failure_count:
            raise ValueError("injected")
        return self.call_count


def test_concurrent_readers_compute_value_once():
    counter = Counter()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: counter.value, range(4))) == [1] * 4
    assert counter.call_count == 1 and not Counter.value.is_locked(counter)


def test_failure_is_raised_and_not_cached():
    counter = Counter(failure_count=1)
    with pytest.raises(ValueError, match="injected"):
        compute_properties([counter], "value")
    assert counter.value == 2


def test_instances_are_computed_in_parallel(monkeypatch):
    barrier = threading.Barrier(2, timeout=30)

    class Waiter:
        @lazy_property
        def index(self):
            return barrier.wait()

    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    waiters = [Waiter(), Waiter()]
    compute_properties(waiters, "index")
    assert {vars(waiter)["index"] for waiter in waiters} == {0, 1}


def test_parallel_meshes_of_neighbours_equal_serial_ones(completer):
    scan = simulate_scan("can")
    step = 0.4 * np.ptp(scan.partial, axis=0) * (1, 1, 0)
    objects = [scan.partial + index * step for index in range(4)]
    parallel, serial = (completer.complete(objects, scan.sensor, UP, scene=[]) for _ in range(2))
    assert parallel[1].solid.volume.neighbours
    compute_properties(parallel, "mesh", "normals")
    for actual, expected in zip(parallel, serial, strict=True):
        np.testing.assert_array_equal(vars(actual)["mesh"].vertices, expected.mesh.vertices)
        np.testing.assert_array_equal(vars(actual)["normals"], expected.normals)
