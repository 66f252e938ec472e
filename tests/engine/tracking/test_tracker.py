"""The tracker's interface: arguments, batches, retries and invariants."""

from dataclasses import replace

import numpy as np
import pytest

from pc_completion import CompletionError
from pc_completion.tracking import Tracker, View
from tests.engine.tracking.world import BODIES, CAN, Body, get_input_ids, render_view, update_tracker


def summarise_tracks(tracks):
    return [(track.track_id, track.view_count, track.completion.points.tobytes()) for track in tracks]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"timestamp": np.nan}, "timestamp is nan"),
        ({"timestamp": None}, "timestamp is None"),
        ({"objects": None}, "objects must be a list"),
        ({"objects": [np.zeros((5, 2))]}, r"object 0 must have shape \(n, 3\)"),
        ({"labels": [1, 2]}, "labels has 2 entries"),
        ({"labels": [[1]]}, r"labels\[0\]"),
        ({"sensor": (0, 0)}, "sensor"),
        ({"up": (0, 0, 0)}, "up"),
        ({"scene": np.zeros((5, 4))}, "scene"),
        ({"scene": np.broadcast_to(np.float32(1), (20_000_000, 3))}, "scene has 20,000,000 points"),
        ({"source": []}, "source"),
    ],
)
def test_invalid_argument_is_named_and_changes_nothing(tracker, overrides, message):
    view = render_view([CAN], 0)
    expected = summarise_tracks(update_tracker(tracker, view))
    with pytest.raises(CompletionError, match=message):
        tracker.update(**vars(replace(view, **overrides)))
    assert summarise_tracks(tracker.tracks) == expected


@pytest.mark.parametrize(
    "setting", [{"object_timeout": -1}, {"object_timeout": np.nan}, {"max_tracks": 0}], ids=str
)
def test_invalid_setting_is_rejected(completer, setting):
    with pytest.raises(CompletionError, match=next(iter(setting))):
        Tracker(completer, **setting)


def test_failed_batch_changes_nothing_and_can_be_retried(tracker, monkeypatch):
    views = [render_view(BODIES[:2], step / 10, azimuth_degrees=30 * step) for step in range(3)]
    expected = summarise_tracks(tracker.update_views(views)[-1])
    tracker.clear()
    before = summarise_tracks(update_tracker(tracker, views[0]))
    complete_scenes, failures = tracker.completer.complete_scenes, iter([False, True])

    def complete_or_fail(scenes):
        if next(failures, False):
            raise RuntimeError("backend fault")
        return complete_scenes(scenes)

    monkeypatch.setattr(tracker.completer, "complete_scenes", complete_or_fail)
    with pytest.raises(RuntimeError, match="backend fault"):
        tracker.update_views(views[1:])
    assert summarise_tracks(tracker.tracks) == before
    assert summarise_tracks(tracker.update_views(views[1:])[-1]) == expected


@pytest.mark.parametrize("pose_error", [0, 1])
def test_repeated_view_is_not_fused_twice(tracker, pose_error):
    for step in range(3):
        view = render_view(
            BODIES, step, azimuth_degrees=30 * step, noise=0.001, pose_error=pose_error, seed=step
        )
        expected = summarise_tracks(update_tracker(tracker, view))
        assert summarise_tracks(update_tracker(tracker, view)) == expected


def test_parts_in_one_batch_equal_single_call(tracker):
    view = render_view(BODIES, 0)
    expected = summarise_tracks(update_tracker(tracker, view))
    tracker.clear()
    parts = [
        replace(view, objects=[points], timestamp=index / 1000) for index, points in enumerate(view.objects)
    ]
    results = tracker.update_views(parts)
    assert [get_input_ids(tracks) for tracks in results] == [[0], [1], [2]]
    assert summarise_tracks(results[-1]) == expected


def test_degenerate_inputs_get_tracks(tracker):
    line = np.linspace((1, 0, 0), (1, 1, 0), 50)
    objects = [[], np.full((9, 3), np.nan), np.zeros((9, 3)), [[3, 3, 3]], np.full((40, 3), 5.0), line]
    for timestamp in range(3):
        tracks = update_tracker(tracker, View(objects, timestamp, sensor=(3, 3, 3), scene=[]))
        assert len(tracks) == len(objects)
        assert all(track.input_completions[0].skipped for track in tracks)
    assert get_input_ids(tracks)[3:] == [3, 4, 5]
    assert len(tracker.tracks) == 3


def test_caller_may_reuse_its_buffers(tracker):
    view = render_view([CAN], 0)
    update_tracker(tracker, view)
    expected = view.objects[0].copy()
    (track,) = update_tracker(tracker, replace(view, timestamp=0.1))
    view.objects[0][:] = view.sensor[:] = view.scene[:] = 7
    (completion,) = track.input_completions
    np.testing.assert_array_equal(completion.points[completion.observed], expected)
    assert update_tracker(tracker, render_view([CAN], 0.2))[0].revision == track.revision


def test_clear_forgets_tracks_and_never_reuses_serial(tracker):
    (before,) = update_tracker(tracker, render_view([CAN], 0, labels=[5]))
    tracker.clear()
    assert not tracker.tracks
    (after,) = update_tracker(tracker, render_view([CAN], 0, labels=[5]))
    assert after.track_id == before.track_id
    assert (after.serial, after.revision) > (before.serial, before.revision)


@pytest.mark.parametrize("seed", range(4))
def test_random_scene_keeps_one_track_per_body(tracker, seed):
    """Under an orbit with noise, pose errors, shuffled inputs, random labels and missed detections."""
    rng = np.random.default_rng(seed)
    bodies = [
        Body((x, y, 0), tuple(rng.uniform(0.05, 0.11, 3)), rng.uniform(0, 180), bool(rng.integers(2)))
        for x, y in rng.permutation([(x, y) for x in (-0.08, 0.08) for y in (-0.16, 0, 0.16)])[:4]
    ]
    track_ids = {}
    for step in range(6):
        order = rng.permutation(4)
        detected_count = rng.integers(3, 5)
        view = render_view(
            [bodies[index] for index in order[:detected_count]],
            step / 10,
            occluders=[bodies[index] for index in order[detected_count:]],
            azimuth_degrees=15 * step - 30,
            noise=0.001,
            pose_error=seed % 2,
            seed=10 * seed + step,
            labels=rng.integers(3, size=detected_count),
        )
        tracks = update_tracker(tracker, view)
        for body_index, track_id in zip(order, get_input_ids(tracks), strict=False):
            assert track_ids.setdefault(body_index, track_id) == track_id
        assert sorted(track.track_id for track in tracks) == sorted(track_ids.values())


@pytest.mark.parametrize("seed", range(6))
def test_arbitrary_calls_keep_invariants(tracker, seed):
    """Overlapping clouds of any size and precision, with irregular times, sources and arguments."""
    rng, timestamp = np.random.default_rng(seed), 0.0
    tracker.max_tracks = 4
    for _ in range(12):
        timestamp += rng.choice([0, 0.001, 0.1, -0.05, 3, -5], p=[0.2, 0.2, 0.35, 0.1, 0.1, 0.05])
        objects = [
            (
                rng.normal(size=(size, 3)) * rng.choice([0, 0.01, 0.05], 3) + rng.integers(2, size=3) * 0.05
            ).astype(rng.choice([np.float32, np.float64]))
            for size in rng.choice([0, 1, 5, 19, 200], rng.integers(4))
        ]
        view = View(
            objects,
            timestamp,
            sensor=rng.normal(size=3) if rng.random() < 0.7 else None,
            scene=rng.normal(size=(rng.choice([0, 1, 3000]), 3)) if rng.random() < 0.5 else None,
            labels=rng.integers(2, size=len(objects)),
            source=rng.integers(2),
            fixed_frame=rng.random() < 0.8,
        )
        for track in update_tracker(tracker, view):
            assert np.isfinite(track.completion.points).all()
            for index, completion in zip(track.input_indices, track.input_completions, strict=True):
                assert len(completion.points) == len(completion.observed) == len(completion.confidence)
                assert set(map(tuple, completion.points[completion.observed])) <= set(
                    map(tuple, objects[index])
                )
