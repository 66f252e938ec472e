"""Copy a bag, and add the node's results to it."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from pc_completion.errors import CompletionError
from pc_completion_ros.bags import INPUT_TOPIC, RESULT_TOPIC, SCENE_TOPIC
from pc_completion_ros.bags.messages import (
    CLOUD_TYPE,
    MARKERS_TYPE,
    decode_message,
    encode_cloud,
    encode_markers,
)
from pc_completion_ros.bags.parameter_file import read_parameter_file
from pc_completion_ros.bags.reading import is_sqlite_bag, iterate_messages, open_bag
from pc_completion_ros.bags.recorded_scenes import RecordedScenes
from pc_completion_ros.bags.recorded_transforms import RecordedTransforms
from pc_completion_ros.bags.topics import list_cloud_topics, select_input_topic
from pc_completion_ros.bags.writing import add_topic, copy_topic, create_bag
from pc_completion_ros.conversions.markers import MarkerEncoder
from pc_completion_ros.conversions.point_cloud import read_segments
from pc_completion_ros.conversions.stamps import SECOND
from pc_completion_ros.error_counter import ErrorCounter
from pc_completion_ros.pipeline import CompletionRequest, CompletionResponse, Pipeline
from pc_completion_ros.settings import Settings

if TYPE_CHECKING:
    from pc_completion import Completer


@dataclass
class BagSummary:
    """What `complete_bag` wrote. Its string form is the command's report."""

    destination: Path
    input_topic: str
    result_topic: str
    message_count: int = 0
    object_count: int = 0
    viewpoint_sources: Counter[str] = field(default_factory=Counter)
    errors: ErrorCounter = field(default_factory=ErrorCounter)
    notes: list[str] = field(default_factory=list)

    def is_output_topic(self, topic: str) -> bool:
        """Return whether `topic` is the result topic or below it."""
        return f"{topic}/".startswith(f"{self.result_topic}/")

    def add_response(self, response: CompletionResponse) -> None:
        """Count one result message."""
        viewpoint = response.request.viewpoint
        self.message_count += 1
        self.object_count += len(response.labels)
        self.viewpoint_sources[f"sensor: {viewpoint.sensor_source}; up: {viewpoint.up_source}"] += 1
        for category, cause in response.warnings:
            self.errors.add(category, cause)

    def __str__(self) -> str:
        counts = {**self.viewpoint_sources, **self.errors.counts}
        return "\n".join(
            [
                f"Wrote {self.destination}: {self.message_count} messages on {self.result_topic}, "
                f"{self.object_count} objects",
                *(f"  {count} x {description}" for description, count in counts.items()),
                *(f"  {note}" for note in self.notes),
            ]
        )


def complete_bag(
    source: Path,
    destination: Path,
    completer: "Completer",
    *,
    topic: str | None = None,
    parameters: Path | None = None,
    sensor: ArrayLike | None = None,
    up: ArrayLike | None = None,
    markers: bool = False,
    on_response: Callable[[CompletionResponse], None] = lambda response: None,
) -> BagSummary:
    """Copy a bag, and add the result that the node would publish for each input cloud.

    Args:
        source: The input bag.
        destination: A new directory, or a new .mcap or .db3 file.
        completer: Completes the objects.
        topic: The input topic. None: the only candidate, or else `segmented_objects`.
        parameters: The node's parameter file.
        sensor: (3,) sensor position in each cloud's frame, in metres. Overrides TF.
        up: (3,) up direction in each cloud's frame. Overrides TF.
        markers: Whether to add the changes to the markers after each result.
        on_response: Called with the response to each cloud.

    Raises:
        CompletionError: A bag cannot be read or written, or every input message is malformed.
    """
    settings = read_parameter_file(parameters) if parameters else Settings()
    with ExitStack() as stack:
        reader = stack.enter_context(open_bag(source))
        topic = select_input_topic(reader, topic)
        namespace = topic.removesuffix(INPUT_TOPIC) if topic.endswith(INPUT_TOPIC) else ""
        summary = BagSummary(destination, topic, namespace + RESULT_TOPIC)
        if summary.is_output_topic(topic):
            raise CompletionError(f"{topic} is an output topic, so it cannot be the input")
        transforms = RecordedTransforms(stack.enter_context(open_bag(source)), settings)
        scenes, scene_topic = None, namespace + SCENE_TOPIC
        if scene_topic != topic and scene_topic in list_cloud_topics(reader):
            scenes = RecordedScenes(stack.enter_context(open_bag(source)), scene_topic, transforms, settings)

        def read_request(data: bytes, recording_time: int) -> CompletionRequest:
            cloud, scene = decode_message(data), None
            viewpoint = transforms.find_viewpoint(cloud.header, recording_time)
            if sensor is not None:
                viewpoint.sensor, viewpoint.sensor_source = np.asarray(sensor, float), "given"
            if up is not None:
                viewpoint.up, viewpoint.up_source = np.asarray(up, float), "given"
            segments = read_segments(cloud, settings, viewpoint.sensor)
            try:
                if scenes is not None:
                    scene = scenes.find_scene(cloud.header, viewpoint.sensor, recording_time)
            except CompletionError as error:
                summary.errors.add("missing scenes", f"{scene_topic}: {error}")
            return CompletionRequest(cloud.header, segments, viewpoint, recording_time / SECOND, scene=scene)

        writer = stack.enter_context(create_bag(destination, is_sqlite_bag(source)))
        connections = [item for item in reader.connections if not summary.is_output_topic(item.topic)]
        if len(connections) < len(reader.connections):
            summary.notes.append(f"the earlier results under {summary.result_topic} were not copied")
        copies = {connection.id: copy_topic(writer, connection) for connection in connections}
        results = add_topic(writer, summary.result_topic, CLOUD_TYPE)
        marker_arrays = (
            add_topic(writer, f"{summary.result_topic}/markers", MARKERS_TYPE) if markers else None
        )

        pipeline, marker_encoder, last_error = Pipeline(completer), MarkerEncoder(), None
        for connection, recording_time, data in iterate_messages(reader, connections, "Completing"):
            writer.write(copies[connection.id], recording_time, data)
            if connection.topic != topic:
                continue
            try:
                request = read_request(data, recording_time)
            except CompletionError as error:
                summary.errors.add("refused", last_error := str(error))
                continue
            [response] = pipeline.process([request], settings)
            writer.write(results, recording_time, encode_cloud(request.header, response.pack_records()))
            if marker_arrays and (changes := marker_encoder.encode(pipeline.objects)):
                writer.write(marker_arrays, recording_time, encode_markers(changes))
            summary.add_response(response)
            on_response(response)
        if last_error and not summary.message_count:
            raise CompletionError(f"every message on {topic} in {source} was refused: {last_error}")
    return summary
