"""Tells a moving object from a static one that was moved once."""

from dataclasses import dataclass, field, replace

import numpy as np

from pc_completion.tracking.samples import Samples
from pc_completion.tracking.views import ValidView

# In tolerances: the accumulated displacement that counts as one motion event.
MIN_EVENT_DISPLACEMENT = 2.0
MIN_MOVING_EVENT_COUNT = 2
# An object that is observed without a motion event for this long is static again.
REST_SECONDS = 0.5


@dataclass(frozen=True, eq=False)
class MotionState:
    """The recent motion of one track.

    Attributes:
        timestamp: The time of the latest motion event, or of the track's creation, in seconds.
        sensor: (3,) position of the sensor at that time, or None.
        drift: (3,) displacement accumulated since then, in metres.
        velocity: (3,) velocity at that event, in metres per second.
        event_count: The number of motion events since the object was last at rest.
    """

    timestamp: float
    sensor: np.ndarray | None
    drift: np.ndarray = field(default_factory=lambda: np.zeros(3))
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(3))
    event_count: int = 0

    @property
    def is_moving(self) -> bool:
        """Whether the object moved repeatedly, with no rest in between."""
        return self.event_count >= MIN_MOVING_EVENT_COUNT

    def predict_offset(self, timestamp: float) -> np.ndarray:
        """Return the (3,) displacement expected at `timestamp`, at constant velocity."""
        elapsed_seconds = timestamp - self.timestamp
        if not self.is_moving or not 0 < elapsed_seconds <= REST_SECONDS:
            return np.zeros(3)
        return self.velocity * elapsed_seconds - self.drift

    def update(self, offset: np.ndarray, samples: Samples, view: ValidView) -> "MotionState":
        """Add an observation.

        Args:
            offset: (3,) displacement of the object since the previous observation, in metres.
            samples: The object in `view`.
            view: The observing view.

        Returns:
            The new state.
        """
        drift, elapsed_seconds = self.drift + offset, view.timestamp - self.timestamp
        threshold = max(
            MIN_EVENT_DISPLACEMENT * view.compute_tolerance(samples),
            view.compute_max_pose_error(samples, self.sensor),
        )
        if np.linalg.norm(drift) > threshold:
            velocity = drift / elapsed_seconds if elapsed_seconds > 0 else self.velocity
            return MotionState(view.timestamp, view.sensor, np.zeros(3), velocity, self.event_count + 1)
        return replace(
            self, drift=drift, event_count=0 if elapsed_seconds > REST_SECONDS else self.event_count
        )
