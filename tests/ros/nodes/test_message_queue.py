from collections import Counter
from types import SimpleNamespace

import pytest

from pc_completion_ros.nodes import message_queue
from pc_completion_ros.nodes.message_queue import MessageQueue
from pc_completion_ros.settings import Settings
from tests.ros.pipeline_requests import create_header

OBJECT_COUNT = 8


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(message_queue, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_slowly_arriving_frame_is_not_split(clock):
    queue = MessageQueue(Settings, lambda cause: None)
    for seconds, clock.now in [(0, 0.0), *((5, 1 + index / 2) for index in range(OBJECT_COUNT))]:
        queue.put(SimpleNamespace(header=create_header(seconds), data=b""))
    assert [message.cloud.header.stamp.sec for message in iter(queue.take, None)] == [5] * OBJECT_COUNT


def test_sustained_overload_skips_to_newest_frame_until_queue_is_empty(clock):
    """Frames arrive at 30 Hz, and each takes three periods to process."""
    queue, waits = MessageQueue(Settings, lambda cause: None), []
    for index in range(300):
        clock.now = index / 30
        queue.put(SimpleNamespace(header=create_header(clock.now), data=b""))
        if index % 3 == 2:
            assert queue.wait(0)
            waits.append(clock.now - queue.take().arrival_time)
    assert 0.9 < max(waits) <= 1 and max(waits[20:]) == 0

    assert queue.wait(0) == 0
    for seconds in range(20, 25):
        queue.put(SimpleNamespace(header=create_header(seconds), data=b""))
    assert len(list(iter(queue.take, None))) == 5


def test_take_stops_at_the_end_of_a_frame(clock):
    queue = MessageQueue(Settings, lambda cause: None)
    for seconds in (1, 1.001, 2):
        queue.put(SimpleNamespace(header=create_header(seconds), data=b""))
    frame = queue.take().frame
    assert queue.take(frame).frame is frame
    assert queue.take(frame) is None
    assert queue.take().cloud.header.stamp.sec == 2


def test_constant_stamps_leave_no_backlog(clock):
    queue = MessageQueue(Settings, lambda cause: None)
    for index in range(100):
        clock.now = index / 10
        queue.put(SimpleNamespace(header=create_header(0), data=b""))
    assert clock.now - queue.take().arrival_time <= 1.1


@pytest.mark.parametrize(
    "settings",
    [
        Settings(),
        Settings(max_queued_messages=20),
        Settings(max_queued_messages=50),
        Settings(max_queued_megabytes=2),
    ],
)
@pytest.mark.parametrize("cameras", [["left"], ["left", "right"]])
def test_overload_starves_no_object(settings, cameras, clock):
    """Frames of one message per object arrive at 10 Hz, about four times as fast as they are taken."""
    drop_causes, taken_counts = [], Counter()
    queue = MessageQueue(lambda: settings, drop_causes.append)

    def take():
        if message := queue.take():
            taken_counts[message.cloud.key] += 1
        return message

    for frame_index in range(100):
        for index in range(OBJECT_COUNT):
            clock.now = frame_index / 10 + index / 100
            for camera in cameras:
                header = create_header(frame_index / 10 + index / 1000, camera)
                queue.put(SimpleNamespace(header=header, data=bytes(10**5), key=(camera, frame_index)))
            if index % 5 == 0:
                take()
    while take():
        pass
    assert set(taken_counts.values()) == {OBJECT_COUNT}
    assert taken_counts.total() + len(drop_causes) == 100 * OBJECT_COUNT * len(cameras)
    for camera in cameras:
        assert sum(key[0] == camera for key in taken_counts) >= 5
