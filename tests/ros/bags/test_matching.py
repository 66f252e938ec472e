from collections import Counter

import numpy as np
import pytest

from pc_completion import Completer
from pc_completion.errors import CompletionError
from pc_completion.records import pack_objects
from pc_completion_ros.bags import complete_bag, match_bag
from pc_completion_ros.cli.scene import Camera
from tests.ros.cloud_bytes import ONE, TWO
from tests.ros.recordings import INPUT, RESULT, TRUTH, write_bag

OBJECT = pack_objects([1], [ONE])


def match_recording(path, **topics):
    objects = []
    summary = match_bag(path, objects.append, lambda: pytest.fail("the bag has results"), **topics)
    return objects, summary


def test_recording_is_matched_by_stamp_and_label(tmp_path):
    both = pack_objects([1, 2], [ONE, TWO])
    entries = [
        *[(topic, stamp, both) for stamp in (10, 20, 30) for topic in (INPUT, TRUTH)],
        (RESULT, 10, pack_objects([2, 1], [TWO[:5], ONE[:6]]), 10.25),
        (RESULT, 30, pack_objects([1, 9], [ONE[:7], ONE[:8]]), 30.75),
        # The source loops, and this time the second cloud gets a result.
        (INPUT, 20, both, 40),
        (RESULT, 20, both[:0], 40.5),
    ]
    objects, summary = match_recording(write_bag(tmp_path / "live", entries))
    np.testing.assert_equal(
        [(match.stamp_ns / 1e9, match.label, match.points, match.ground_truth) for match in objects],
        [(10, 1, ONE[:6], ONE), (10, 2, TWO[:5], TWO), (30, 1, ONE[:7], ONE), (30, 9, ONE[:8], None)],
    )
    assert (summary.message_count, summary.missed_message_count, summary.missed_object_count) == (4, 1, 3)
    assert summary.latencies == [0.25, 0.75, 0.5]


def test_recording_without_ground_truth_reports_tracks_and_latency(tmp_path):
    result = pack_objects([1, 2], [ONE, TWO], track_id=("<u4", [7, 5]))
    entries = [(INPUT, 1, OBJECT), (RESULT, 1, result, 1.5), (INPUT, 2, OBJECT)]
    objects, summary = match_recording(write_bag(tmp_path / "live", entries))
    assert [(match.label, match.track_id, match.ground_truth) for match in objects] == [
        (1, 7, None),
        (2, 5, None),
    ]
    assert (summary.message_count, summary.missed_message_count, summary.latencies) == (2, 1, [0.5])


def test_bag_without_results_is_completed_first(sample):
    objects = []
    summary = match_bag(sample, objects.append, lambda: Completer(backend="cpu"))
    assert Counter(match.label for match in objects) == dict.fromkeys(range(1, 6), 4)
    assert (summary.missed_message_count, summary.missed_object_count, summary.latencies) == (0, 0, [])
    np.testing.assert_allclose(objects[0].pose, Camera.from_orbit().pose, atol=1e-9)
    for match in objects:
        true_centre = (match.ground_truth.min(axis=0) + match.ground_truth.max(axis=0)) / 2
        assert np.linalg.norm(match.box.centre - true_centre) < 0.05


def test_published_boxes_are_read_from_markers(sample, completer, tmp_path):
    expected_boxes = []
    complete_bag(
        sample,
        tmp_path / "out",
        completer,
        markers=True,
        on_response=lambda response: expected_boxes.extend(response.boxes),
    )
    objects, _ = match_recording(tmp_path / "out")
    for match, expected in zip(objects, expected_boxes, strict=True):
        for name in ("centre", "rotation", "size"):
            np.testing.assert_allclose(getattr(match.box, name), getattr(expected, name), atol=1e-6)


def test_unmatched_or_absent_ground_truth_is_rejected(tmp_path):
    path = write_bag(tmp_path / "unmatched", [(TRUTH, 1, OBJECT), (RESULT, 2, OBJECT)])
    with pytest.raises(CompletionError, match="has the stamp and label"):
        match_recording(path)
    with pytest.raises(CompletionError, match="no PointCloud2 topic /truth"):
        match_recording(path, truth_topic="/truth")
