"""The state of one track that the markers and the planning scene show."""

from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

if TYPE_CHECKING:
    from pc_completion import Box, Completion
    from pc_completion_ros.conversions.classes import ObjectClass

_UNIT_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
# A published shape still covers an object whose box exceeds its own by less than the larger of these.
_COVER_TOLERANCE_METRES = 0.005
_COVER_TOLERANCE_PER_DIAGONAL = 0.03


def compute_corners(box: "Box") -> np.ndarray:
    """Return the (8, 3) corners of `box`. Bits 2, 1 and 0 of the index select the upper x, y and z."""
    return (_UNIT_CORNERS * box.size) @ box.rotation.T + box.centre


def compute_inside_mask(box: "Box", points: np.ndarray, margin: float) -> np.ndarray:
    """Return which of the (n, 3) `points` lie in `box`, enlarged on every side by `margin` metres."""
    return (np.abs((points - box.centre) @ box.rotation) <= box.size / 2 + margin).all(axis=1)


@dataclass(frozen=True, eq=False)
class TrackedObject:
    """An immutable state of a track. The pipeline returns the same instance until the track changes.

    Attributes:
        track_id: A uint32 that no other live track has.
        serial: Constant for the life of the track, and never reused.
        frame_id: The frame of `completion`.
        stamp: The stamp of the view that last changed the track, in nanoseconds.
        completion: The completed shape, which has at least one point.
        object_class: The detector's latest class for it, if any.
    """

    track_id: int
    serial: int
    frame_id: str
    stamp: int
    completion: "Completion"
    object_class: "ObjectClass | None" = None
    # The publishers repeat their comparisons while they wait.
    _cover_results: "WeakKeyDictionary[TrackedObject, bool]" = field(
        default_factory=WeakKeyDictionary, repr=False
    )

    @property
    def box(self) -> "Box":
        """The oriented bounding box."""
        assert self.completion.box
        return self.completion.box

    def covers(self, other: "TrackedObject") -> bool:
        """Return whether this state's shape can stand in for a later state, `other`, for a short time."""
        if (self.serial, self.frame_id) != (other.serial, other.frame_id):
            return False
        if other not in self._cover_results:
            tolerance = _COVER_TOLERANCE_PER_DIAGONAL * float(np.linalg.norm(self.box.size))
            is_inside = compute_inside_mask(
                self.box, compute_corners(other.box), max(tolerance, _COVER_TOLERANCE_METRES)
            )
            self._cover_results[other] = bool(is_inside.all())
        return self._cover_results[other]
