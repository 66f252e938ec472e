"""Boxes, labels and meshes for RViz, as plain data that both the node and bags encode. Needs no ROS."""

import colorsys
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pc_completion_ros.tracked_object import TrackedObject, compute_corners

# RViz and MoveIt reject a shape of zero thickness.
MIN_SIZE_METRES = 0.001
# A triangle takes 72 bytes in a marker.
MAX_MARKER_FACE_COUNT = 900
_BOXES, _LABELS, _MESHES = "boxes", "labels", "meshes"
# Steps of the golden ratio keep the hues of consecutive ids far apart.
_HUE_STEP = 0.618034
# The outward-facing triangles of the corners from `compute_corners`.
_BOX_FACES = np.array(
    [
        [0, 1, 3, 0, 3, 2],
        [4, 6, 7, 4, 7, 5],
        [0, 4, 5, 0, 5, 1],
        [2, 3, 7, 2, 7, 6],
        [0, 2, 6, 0, 6, 4],
        [1, 5, 7, 1, 7, 3],
    ]
).reshape(-1, 3)


class MarkerAction(IntEnum):
    """The values of visualization_msgs/Marker.action that are used."""

    ADD = 0
    DELETE = 2
    DELETE_ALL = 3


class MarkerType(IntEnum):
    """The values of visualization_msgs/Marker.type that are used."""

    CUBE = 1
    TEXT_VIEW_FACING = 9
    TRIANGLE_LIST = 11


@dataclass(frozen=True, eq=False)
class MarkerSpec:
    """The contents of one frame-locked visualization_msgs/Marker.

    Attributes:
        stamp: In nanoseconds.
        position: (3,) in `frame_id`, in metres.
        orientation: (4,) quaternion in the order x, y, z, w.
        scale: (3,) scale.
        colour: Red, green, blue and alpha, from 0 to 1.
        vertices: (v, 3) in the marker's own frame. The marker's points are `vertices[faces.ravel()]`.
        faces: (f, 3) vertex indices.
    """

    namespace: str = ""
    marker_id: int = 0
    action: MarkerAction = MarkerAction.ADD
    marker_type: MarkerType = MarkerType.CUBE
    frame_id: str = ""
    stamp: int = 0
    position: np.ndarray = field(default_factory=lambda: np.zeros(3))
    orientation: np.ndarray = field(default_factory=lambda: np.array([0.0, 0.0, 0.0, 1.0]))
    scale: np.ndarray = field(default_factory=lambda: np.ones(3))
    colour: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    text: str = ""
    vertices: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    faces: np.ndarray = field(default_factory=lambda: np.empty((0, 3), int))


class MarkerEncoder:
    """Encodes the changes to a set of tracked objects. A new encoder starts from an empty display."""

    def __init__(self) -> None:
        self._displayed: dict[int, TrackedObject] = {}
        self._ids_with_mesh_marker: set[int] = set()
        self._ids_with_pending_mesh: set[int] = set()

    def encode(self, objects: Mapping[int, TrackedObject]) -> list[MarkerSpec]:
        """Return the markers that update the display to `objects`, meshes included."""
        markers = [marker for tracked in self.list_outdated(objects) for marker in self.encode_mesh(tracked)]
        return markers + self.encode_boxes(objects)

    def encode_boxes(self, objects: Mapping[int, TrackedObject]) -> list[MarkerSpec]:
        """Return the boxes of the new and moved objects, and the deletions. This computes no mesh."""
        markers = []
        for track_id, tracked in objects.items():
            displayed = self._displayed.get(track_id)
            if displayed is tracked or (displayed and displayed.covers(tracked)):
                continue
            markers += _create_box_markers(tracked)
            if track_id in self._ids_with_mesh_marker:
                markers.append(_create_mesh_marker(tracked, compute_corners(tracked.box), _BOX_FACES))
            self._displayed[track_id] = tracked
            self._ids_with_pending_mesh.add(track_id)
        for track_id in self._displayed.keys() - objects.keys():
            del self._displayed[track_id]
            self._ids_with_mesh_marker.discard(track_id)
            self._ids_with_pending_mesh.discard(track_id)
            markers += [
                MarkerSpec(namespace, _to_marker_id(track_id), MarkerAction.DELETE)
                for namespace in (_BOXES, _LABELS, _MESHES)
            ]
        return markers

    def list_outdated(self, objects: Mapping[int, TrackedObject]) -> list[TrackedObject]:
        """Return the objects whose current mesh is not displayed."""
        return [
            tracked
            for track_id, tracked in objects.items()
            if self._displayed.get(track_id) is not tracked or track_id in self._ids_with_pending_mesh
        ]

    def encode_mesh(self, tracked: TrackedObject) -> list[MarkerSpec]:
        """Return all markers of one object. If meshing raises, the object is not attempted again."""
        self._displayed[tracked.track_id] = tracked
        self._ids_with_pending_mesh.discard(tracked.track_id)
        markers, mesh = _create_box_markers(tracked), tracked.completion.simplify_mesh(MAX_MARKER_FACE_COUNT)
        if mesh is not None and len(mesh.faces):
            self._ids_with_mesh_marker.add(tracked.track_id)
            markers.append(_create_mesh_marker(tracked, mesh.vertices, mesh.faces))
        elif tracked.track_id in self._ids_with_mesh_marker:
            markers.append(_create_mesh_marker(tracked, compute_corners(tracked.box), _BOX_FACES))
        return markers


def _to_marker_id(track_id: int) -> int:
    """Reinterpret a uint32 as an int32."""
    return (track_id + 2**31) % 2**32 - 2**31


def _create_marker(
    tracked: TrackedObject, namespace: str, marker_type: MarkerType, alpha: float, **fields: Any
) -> MarkerSpec:
    fields.setdefault("position", tracked.box.centre)
    return MarkerSpec(
        namespace,
        _to_marker_id(tracked.track_id),
        MarkerAction.ADD,
        marker_type,
        tracked.frame_id,
        tracked.stamp,
        orientation=Rotation.from_matrix(tracked.box.rotation).as_quat(),
        colour=(*colorsys.hsv_to_rgb(tracked.track_id * _HUE_STEP % 1, 0.6, 1.0), alpha),
        **fields,
    )


def _create_box_markers(tracked: TrackedObject) -> list[MarkerSpec]:
    box, object_class = tracked.box, tracked.object_class
    text_height = max(float(np.linalg.norm(box.size)) / 8, 0.02)
    up = box.rotation[:, 2] if tracked.completion.up is None else tracked.completion.up
    text = str(tracked.track_id)
    if object_class:
        text += f" {object_class.name} {object_class.score:.2f}"
    return [
        _create_marker(tracked, _BOXES, MarkerType.CUBE, 0.15, scale=np.maximum(box.size, MIN_SIZE_METRES)),
        _create_marker(
            tracked,
            _LABELS,
            MarkerType.TEXT_VIEW_FACING,
            1.0,
            position=box.centre + up * (np.abs(up @ box.rotation) @ box.size / 2 + text_height),
            scale=np.array([0.0, 0.0, text_height]),
            text=text,
        ),
    ]


def _create_mesh_marker(tracked: TrackedObject, vertices: np.ndarray, faces: np.ndarray) -> MarkerSpec:
    # In the box's frame, vertices keep their precision in RViz's float32.
    local_vertices = (vertices - tracked.box.centre) @ tracked.box.rotation
    return _create_marker(
        tracked, _MESHES, MarkerType.TRIANGLE_LIST, 0.5, vertices=local_vertices, faces=faces
    )
