"""Track id switches and bounding box jitter over a recording. Neither needs ground truth."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from pc_completion.postprocessing.bounding_box import Box

# In seconds. Messages this close together are one view, as from a segmenter that sends a message per object.
MAX_VIEW_GAP = 0.01
# An object that is absent for longer, in seconds, is a new object when it returns.
MAX_ABSENCE = 5.0
# A larger step back in time, in seconds, is a restart of the recording.
MAX_BACKWARD_STEP = 1.0
# As a fraction of the smaller bounding box's diagonal.
MAX_ASSOCIATION_DISTANCE = 0.5


class TrackState(NamedTuple):
    """One result for one object.

    Attributes:
        time: The stamp in seconds.
        frame: Name of the coordinate frame. Only states in one frame are compared.
        track_id: The published id.
        box: The published bounding box, in metres in `frame`.
        position: (3,) position in `frame` for association: the ground truth's centre, or else the box's.
        true_label: The ground truth's label, or None.
    """

    time: float
    frame: str
    track_id: int
    box: Box
    position: np.ndarray
    true_label: int | None


@dataclass
class Stability:
    """Changes between consecutive results for the same physical object, with a list entry per such step.

    Attributes:
        id_switch_count: Steps in which the track id changed.
        centre_changes: Displacements of the box's centre, in metres.
        size_changes: Largest changes among the box's sorted side lengths, in metres.
        rotation_changes: Rotation angles of the box, in degrees.
    """

    id_switch_count: int = 0
    centre_changes: list[float] = field(default_factory=list)
    size_changes: list[float] = field(default_factory=list)
    rotation_changes: list[float] = field(default_factory=list)

    def add_step(self, previous: TrackState, current: TrackState) -> None:
        """Record the change from `previous` to `current`."""
        self.id_switch_count += previous.track_id != current.track_id
        self.centre_changes.append(float(np.linalg.norm(current.box.centre - previous.box.centre)))
        self.size_changes.append(float(np.abs(np.sort(current.box.size) - np.sort(previous.box.size)).max()))
        cosine = (np.trace(previous.box.rotation.T @ current.box.rotation) - 1) / 2
        self.rotation_changes.append(float(np.degrees(np.arccos(np.clip(cosine, -1, 1)))))


def _split_sequences(states: Iterable[TrackState]) -> list[list[TrackState]]:
    """Group `states` by coordinate frame, and start a new sequence at each restart."""
    sequences: dict[str, list[list[TrackState]]] = defaultdict(list)
    for state in states:
        frame_sequences = sequences[state.frame]
        if not frame_sequences or state.time < frame_sequences[-1][-1].time - MAX_BACKWARD_STEP:
            frame_sequences.append([])
        frame_sequences[-1].append(state)
    return [sequence for frame_sequences in sequences.values() for sequence in frame_sequences]


def _split_views(states: list[TrackState]) -> Iterator[list[TrackState]]:
    view: list[TrackState] = []
    for state in sorted(states, key=lambda state: state.time):
        gap = state.time - view[-1].time if view else 0
        if gap > MAX_VIEW_GAP or (gap > 0 and any(other.track_id == state.track_id for other in view)):
            yield view
            view = []
        view.append(state)
    yield view


def _associate_states(previous: list[TrackState], current: list[TrackState]) -> dict[int, int]:
    """Map indices in `current` to indices in `previous`: by position, and what has moved, by identity."""
    if not previous:
        return {}
    distances = cdist([state.position for state in current], [state.position for state in previous])
    diagonals = ([np.linalg.norm(state.box.size) for state in states] for states in (current, previous))
    limits = MAX_ASSOCIATION_DISTANCE * np.minimum.outer(*diagonals)
    # Pairs beyond their limit all cost the same, so they cannot displace a valid pair.
    costs = np.where(distances <= limits, distances, limits.max())
    matches = {
        int(row): int(column)
        for row, column in zip(*linear_sum_assignment(costs), strict=True)
        if distances[row, column] <= limits[row, column]
    }

    def get_identity(state: TrackState) -> tuple[bool, int]:
        return (False, state.track_id) if state.true_label is None else (True, state.true_label)

    matched_indices = set(matches.values())
    unmatched = {
        get_identity(state): index for index, state in enumerate(previous) if index not in matched_indices
    }
    for index, state in enumerate(current):
        if index not in matches and get_identity(state) in unmatched:
            matches[index] = unmatched.pop(get_identity(state))
    return matches


def compute_stability(states: Iterable[TrackState]) -> Stability:
    """Follow each physical object through `states`, which are in recording order, and measure its changes."""
    stability = Stability()
    for sequence in _split_sequences(states):
        latest_states: list[TrackState] = []
        for view in _split_views(sequence):
            matches = _associate_states(latest_states, view)
            for index, previous_index in matches.items():
                stability.add_step(latest_states[previous_index], view[index])
            matched_indices = set(matches.values())
            latest_states = view + [
                state
                for index, state in enumerate(latest_states)
                if index not in matched_indices and view[0].time - state.time <= MAX_ABSENCE
            ]
    return stability
