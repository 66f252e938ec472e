"""The two demos, which publish to a node in a child process. Import this module only where rclpy is."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from pc_completion import Completion
from pc_completion.errors import CompletionError
from pc_completion.plotting import plot_completions
from pc_completion.preprocessing.labels import MAX_LABEL
from pc_completion.records import get_positions, pack_objects
from pc_completion_ros.cli import scene
from pc_completion_ros.cli.demo_figure import Snapshot, plot_snapshots
from pc_completion_ros.cli.input_files import InputOptions, read_input_file
from pc_completion_ros.conversions.point_cloud import create_cloud_message, unpack_records
from pc_completion_ros.conversions.stamps import create_header
from pc_completion_ros.nodes.local import LocalNode
from pc_completion_training.metrics.scan import compute_scan_score

# The first start on a GPU builds an engine.
_STARTUP_TIMEOUT_SECONDS = 1800.0
_FRAME_COUNT = 24
_OBSERVED_RADIUS_METRES = 0.003
_SNAPSHOT_TITLES = {0: "", 4: "", 8: ": the bottle is hidden", _FRAME_COUNT - 1: ": the can was moved"}
_DEMO_NODE_PROGRAM = (
    "-c",
    "from pc_completion_ros.nodes.process import run_node\n"
    "run_node('pc_completion_ros.cli.demo_node:DemoNode')",
)


class _Client:
    """Publishes one cloud at a time to a node that is starting."""

    def __init__(self, node: LocalNode) -> None:
        self._node = node
        self._responses: list[tuple[Any, float]] = []
        node.subscribe(lambda response: self._responses.append((response, time.monotonic())))
        self._publisher = node.create_publisher()

    def complete(self, records: np.ndarray, stamp: int, frame: str) -> tuple[dict[int, np.ndarray], float]:
        """Return the node's output records by label, and the seconds from publishing to receiving."""
        self._responses.clear()
        message = create_cloud_message(create_header(stamp, frame), records)
        start_time = time.monotonic()
        self._publisher.publish(message)
        while not self._responses:
            status, values = self._node.get_status()
            if int(values["refused"]) or int(values["failed"]):
                raise CompletionError(f"the node published no result: {status.message}")
        response, receive_time = self._responses[0]
        output = unpack_records(response)
        objects = {label: output[output["label"] == label] for label in np.unique(output["label"]).tolist()}
        return objects, receive_time - start_time


@contextmanager
def _start_node(parameters: Mapping[str, object], **options: Any) -> Iterator[_Client]:
    print("Starting the node. The first start compiles its kernels, and takes longer.", flush=True)
    # The client checks the diagnostics while it waits for each result.
    parameters = {**parameters, "diagnostics_period": 0.05}
    with LocalNode(parameters, timeout=_STARTUP_TIMEOUT_SECONDS, **options) as node:
        client = _Client(node)
        startup_seconds = time.monotonic() - node.started_at
        _, values = node.get_status()
        print(f"Ready after {startup_seconds:.1f} s: model {values['model']}, {values['backend']} backend.")
        yield client


def _print_objects(names: Sequence[str], objects: Sequence[np.ndarray], seconds: float) -> None:
    print(f"{len(objects)} completed in {1000 * seconds:.0f} ms, from publishing to receiving:")
    for name, records in zip(names, objects, strict=True):
        confidence = records["confidence"][records["observed"] == 0]
        outcome = (
            f"{len(confidence):,} inferred, confidence {confidence.mean():.2f}"
            if len(confidence)
            else "skipped"
        )
        print(f"  {name}: {len(records) - len(confidence):,} points observed, {outcome}")


def run_file_demo(path: Path, output: Path, parameters: Mapping[str, object]) -> None:
    """Complete the objects of the cloud file `path` in the node, and save a before-and-after picture."""
    file = read_input_file(path, InputOptions())
    segments = file.segments
    background = [] if segments.background is None else [segments.background]
    records = pack_objects(segments.labels + [MAX_LABEL] * len(background), segments.objects + background)
    with _start_node(parameters) as client:
        # A file does not give the sensor's position, and neither does this frame's name.
        objects, seconds = client.complete(records, time.time_ns(), "file")
    names_by_label = dict(zip(segments.labels, file.object_names, strict=True))
    names = [names_by_label.get(label, f"{path.name}, label {label}") for label in objects]
    _print_objects(names, list(objects.values()), seconds)
    completions = [
        Completion(get_positions(rows), rows["observed"].astype(bool), rows["confidence"])
        for rows in objects.values()
    ]
    plot_completions(output, completions, None, names)


class _ShapeHistory:
    """The latest result of each simulated object, and all its observed points, in the world frame."""

    def __init__(self) -> None:
        self._surfaces = [scene.sample_outer_surface(mesh) for mesh in scene.create_tabletop()]
        self._shapes: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._observed_points: list[np.ndarray] = []
        self.track_ids: set[int] = set()

    def add_result(self, label: int, records: np.ndarray, camera: scene.Camera) -> None:
        points = camera.to_world(get_positions(records))
        self._shapes[label] = points, records["confidence"]
        self._observed_points.append(points[records["observed"] > 0])
        self.track_ids.add(int(records["track_id"][0]))

    def create_snapshot(self, title: str, view: scene.SimulatedView) -> Snapshot:
        chamfer = np.mean(
            [
                compute_scan_score(points, self._surfaces[label - 1] + view.offsets[label - 1])[0]
                for label, (points, _) in self._shapes.items()
            ]
        )
        points, confidence = map(np.concatenate, zip(*self._shapes.values(), strict=True))
        tree = KDTree(np.concatenate(self._observed_points), balanced_tree=False)
        observed = np.isfinite(tree.query(points, distance_upper_bound=_OBSERVED_RADIUS_METRES)[0])
        return Snapshot(
            title,
            view.records,
            points,
            observed,
            confidence,
            f"Chamfer distance {chamfer:.2f}% of the diagonal",
        )


def run_sequence_demo(output: Path, parameters: Mapping[str, object]) -> None:
    """Send the node the views of a camera that circles a table, and save a picture of the tracked shapes."""
    history, snapshots = _ShapeHistory(), []
    with _start_node(parameters, program=_DEMO_NODE_PROGRAM) as client:
        print(f"Publishing {_FRAME_COUNT} views of a camera that circles a table.", flush=True)
        for index, view in enumerate(scene.simulate_sequence(_FRAME_COUNT)):
            objects, seconds = client.complete(view.records, view.stamp, scene.OPTICAL_FRAME)
            # An object that an occluder splits may get further labels, which repeat its track.
            objects = {label: records for label, records in objects.items() if label in scene.NAMES}
            for label, records in objects.items():
                history.add_result(label, records, view.camera)
            if index in _SNAPSHOT_TITLES:
                snapshots.append(history.create_snapshot(f"View {index + 1}{_SNAPSHOT_TITLES[index]}", view))
                print(f"  {snapshots[-1].title}. {snapshots[-1].caption}", flush=True)
    print(f"{len(history.track_ids)} tracks for {len(scene.NAMES)} objects. In the last view:")
    _print_objects([scene.NAMES[label] for label in objects], list(objects.values()), seconds)
    plot_snapshots(output, snapshots)
