"""Match a bag's results to its inputs by stamp, and to its ground truth by stamp and label."""

import tempfile
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pc_completion.errors import CompletionError
from pc_completion.preprocessing.labels import select_label_field
from pc_completion_ros.bags import INPUT_TOPIC, RESULT_TOPIC, TRUTH_TOPIC
from pc_completion_ros.bags.completing import complete_bag
from pc_completion_ros.bags.messages import CLOUD_TYPE, MARKERS_TYPE, decode_message
from pc_completion_ros.bags.reading import iterate_messages, open_bag
from pc_completion_ros.bags.recorded_boxes import RecordedBoxes
from pc_completion_ros.bags.recorded_transforms import RecordedTransforms
from pc_completion_ros.bags.topics import find_cloud_topic, get_connections, require_cloud_topic
from pc_completion_ros.conversions.point_cloud import CloudReader, is_empty, read_segments
from pc_completion_ros.conversions.stamps import SECOND, is_time_jump, to_nanoseconds
from pc_completion_ros.pipeline import CompletionResponse
from pc_completion_ros.settings import Settings
from pc_completion_ros.tf.tree import get_frame_name
from pc_completion_ros.tf.viewpoint import Viewpoint

if TYPE_CHECKING:
    from pc_completion import Box, Completer

# The node may have run with higher limits, and its results are larger than its input.
_UNLIMITED_SETTINGS = Settings(max_points=1_000_000_000, max_objects=100_000)

ObjectKey = tuple[int, int]
"""An object's stamp in nanoseconds, and its label."""


@dataclass(frozen=True)
class MatchedObject:
    """One object of one result message. Geometry is in metres in the frame `frame_id`.

    Attributes:
        stamp_ns: The message's stamp.
        label: The object's label.
        points: (N, 3) completed points.
        frame_id: The message's frame.
        track_id: The object's track, or None if the message has no such field.
        pose: (4, 4) matrix from `frame_id` to the fixed frame, or None if TF does not give it.
        up: (3,) up direction, or None if TF does not give it.
        box: The bounding box of the track, or None for a recorded result without markers.
        ground_truth: (M, 3) true surface points, or None if the bag has none for this object.
    """

    stamp_ns: int
    label: int
    points: np.ndarray
    frame_id: str
    track_id: int | None = None
    pose: np.ndarray | None = None
    up: np.ndarray | None = None
    box: "Box | None" = None
    ground_truth: np.ndarray | None = None


@dataclass
class MatchSummary:
    """The counts of one bag.

    Attributes:
        message_count: The input messages, or else the distinct stamps of the ground truth or the results.
        missed_message_count: Those without a result.
        missed_object_count: The ground-truth objects without a result.
        latencies: Seconds from each input to its result, by recording time. Empty for offline results.
        notes: Remarks on how the results were computed.
    """

    message_count: int
    missed_message_count: int
    missed_object_count: int
    latencies: list[float]
    notes: list[str] = field(default_factory=list)


def match_bag(
    path: Path,
    on_object: Callable[[MatchedObject], None],
    create_completer: Callable[[], "Completer"],
    truth_topic: str = TRUTH_TOPIC,
    result_topic: str = RESULT_TOPIC,
    input_topic: str | None = None,
) -> MatchSummary:
    """Report each result object of a bag with its ground truth. A bag without results is completed first.

    Args:
        path: The bag.
        on_object: Called once per result object. Objects without ground truth may come last.
        create_completer: Called only if the bag has no results.
        truth_topic: The true shapes. The default topic may be absent.
        result_topic: The completed objects. The default topic may be absent.
        input_topic: The segmented objects. None: `segmented_objects`, if the bag has it.

    Raises:
        CompletionError: A named topic is absent, or no result matches the ground truth.
    """
    with open_bag(path) as reader:

        def resolve_topic(name: str | None, default_name: str) -> str | None:
            if name is None or name == default_name:
                return find_cloud_topic(reader, default_name)
            return require_cloud_topic(reader, name)

        truth = resolve_topic(truth_topic, TRUTH_TOPIC)
        result, source = resolve_topic(result_topic, RESULT_TOPIC), resolve_topic(input_topic, INPUT_TOPIC)
    if result is not None:
        return _match_topics(path, on_object, truth, result, source, {})

    boxes: dict[ObjectKey, Box | None] = {}

    def record_boxes(response: CompletionResponse) -> None:
        stamp = to_nanoseconds(response.request.header.stamp)
        for label, box in zip(response.labels, response.boxes, strict=True):
            # A stamp and label that repeat cannot be told apart.
            boxes[stamp, label] = None if (stamp, label) in boxes else box

    with tempfile.TemporaryDirectory() as temporary_directory:
        completed_path = Path(temporary_directory, "completed")
        with closing(create_completer()) as completer:
            completed = complete_bag(
                path, completed_path, completer, topic=input_topic, on_response=record_boxes
            )
        summary = _match_topics(
            completed_path, on_object, truth, completed.result_topic, completed.input_topic, boxes
        )
    summary.notes += [*completed.viewpoint_sources, *completed.notes]
    return summary


class _LatencyMeter:
    """Pairs each result with the oldest unanswered input of its stamp."""

    def __init__(self) -> None:
        self.latencies: list[float] = []
        self._input_times: dict[int, deque[int]] = {}
        self._stamps_since_jump: set[int] = set()
        self._previous_stamp = 0

    def add_input(self, stamp: int, recording_time: int) -> None:
        if is_time_jump(stamp, self._previous_stamp):
            self._stamps_since_jump.clear()
        # After a loop, a result must not be timed from an unanswered input of the previous pass.
        if stamp not in self._stamps_since_jump:
            self._input_times[stamp] = deque()
        self._stamps_since_jump.add(stamp)
        self._input_times[stamp].append(recording_time)
        self._previous_stamp = stamp

    def add_result(self, stamp: int, recording_time: int) -> None:
        if self._input_times.get(stamp):
            self.latencies.append((recording_time - self._input_times[stamp].popleft()) / SECOND)


class _TruthMatcher:
    """Pairs results with ground truth, whichever is recorded first."""

    def __init__(self, on_object: Callable[[MatchedObject], None]) -> None:
        self._on_object = on_object
        self.results: dict[ObjectKey, deque[MatchedObject]] = defaultdict(deque)
        self.truths: dict[ObjectKey, deque[MatchedObject]] = defaultdict(deque)
        self.match_count = 0

    def add(self, new_object: MatchedObject, is_truth: bool) -> None:
        key = new_object.stamp_ns, new_object.label
        (self.truths if is_truth else self.results)[key].append(new_object)
        if self.results.get(key) and self.truths.get(key):
            result, truth = self.results[key].popleft(), self.truths[key].popleft()
            if result.frame_id != truth.frame_id:
                raise CompletionError(
                    f"the results are in the frame {result.frame_id} and the ground truth in "
                    f"{truth.frame_id}, expected one frame"
                )
            self.match_count += 1
            self._on_object(replace(result, ground_truth=truth.points))


def _match_topics(
    path: Path,
    on_object: Callable[[MatchedObject], None],
    truth_topic: str | None,
    result_topic: str,
    input_topic: str | None,
    boxes: Mapping[ObjectKey, "Box | None"],
) -> MatchSummary:
    topics = [topic for topic in (input_topic, result_topic, truth_topic) if topic]
    if len(set(topics)) < len(topics):
        raise CompletionError(
            f"the input, the results and the ground truth are {', '.join(topics)}, expected different topics"
        )
    stamps: dict[str | None, Counter[int]] = defaultdict(Counter)
    latency_meter, matcher = _LatencyMeter(), _TruthMatcher(on_object)
    recorded_boxes = RecordedBoxes()
    # The markers of a result follow it, so its objects wait until the next result.
    pending_results: list[tuple[MatchedObject, Viewpoint]] = []

    def flush_results() -> None:
        for result, viewpoint in pending_results:
            box = boxes.get((result.stamp_ns, result.label))
            box = box or recorded_boxes.find_box(result.track_id, result.frame_id, viewpoint)
            result = replace(result, pose=viewpoint.fixed_pose, up=viewpoint.up, box=box)
            if truth_topic:
                matcher.add(result, is_truth=False)
            else:
                on_object(result)
        pending_results.clear()

    with open_bag(path) as reader, open_bag(path) as tf_reader:
        transforms = RecordedTransforms(tf_reader, Settings())
        connections = get_connections(reader, *topics, f"{result_topic}/markers")
        for connection, recording_time, data in iterate_messages(reader, connections, "Scoring"):
            try:
                message = decode_message(data, CLOUD_TYPE if connection.topic in topics else MARKERS_TYPE)
            except CompletionError:
                # It has no stamp to match by, so its counterpart counts as missed.
                continue
            if connection.topic not in topics:
                recorded_boxes.add_markers(message)
                continue
            stamp = to_nanoseconds(message.header.stamp)
            stamps[connection.topic][stamp] += 1
            if connection.topic == input_topic:
                latency_meter.add_input(stamp, recording_time)
            elif connection.topic == truth_topic:
                for truth in _read_objects(message):
                    matcher.add(truth, is_truth=True)
            else:
                flush_results()
                latency_meter.add_result(stamp, recording_time)
                viewpoint = transforms.find_viewpoint(message.header, recording_time)
                pending_results += [(result, viewpoint) for result in _read_objects(message)]
        flush_results()

    if truth_topic and not matcher.match_count:
        raise CompletionError(f"no object on {result_topic} has the stamp and label of one on {truth_topic}")
    for results in matcher.results.values():
        for result in results:
            on_object(result)
    expected_stamps = stamps[input_topic] or Counter(set(stamps[truth_topic or result_topic]))
    return MatchSummary(
        message_count=expected_stamps.total(),
        missed_message_count=(expected_stamps - stamps[result_topic]).total(),
        missed_object_count=sum(map(len, matcher.truths.values())),
        # An offline result has the recording time of its input.
        latencies=latency_meter.latencies if any(latency_meter.latencies) else [],
    )


def _read_objects(cloud: Any) -> Iterator[MatchedObject]:
    """Yield the objects of a result or ground-truth cloud."""
    if is_empty(cloud):
        return
    stamp, frame = to_nanoseconds(cloud.header.stamp), get_frame_name(cloud.header.frame_id)
    reader = CloudReader(cloud, _UNLIMITED_SETTINGS.max_points)
    if "track_id" in reader.field_names and (label_field := select_label_field(reader.field_names)):
        # The node's own layout: every point is valid, and belongs to an object.
        points = reader.read_positions().reshape(-1, 3)
        labels, track_ids = (reader.get_field(name).ravel() for name in (label_field, "track_id"))
        for label in np.unique(labels).tolist():
            indices = np.flatnonzero(labels == label)
            yield MatchedObject(stamp, label, points[indices], frame, int(track_ids[indices[0]]))
    else:
        segments = read_segments(cloud, _UNLIMITED_SETTINGS)
        for label, points in zip(segments.labels, segments.objects, strict=True):
            yield MatchedObject(stamp, label, points, frame)
