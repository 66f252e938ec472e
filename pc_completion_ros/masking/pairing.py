"""Pair masks and detections with the depth and colour images of the same stamp."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from pc_completion_ros.conversions.stamps import SECOND, is_time_jump, to_nanoseconds
from pc_completion_ros.sensor_settings import MaskSettings

# These bound memory where stamps do not advance.
_MAX_IMAGE_COUNT = 600
_MAX_PENDING_MASK_COUNT = 256
MAX_QUEUED_PAIR_COUNT = 1024


class ImageBuffer:
    """The images of one topic from the last `max_mask_delay` seconds of message time."""

    def __init__(self) -> None:
        self._images: deque[tuple[int, Any]] = deque(maxlen=_MAX_IMAGE_COUNT)

    @property
    def latest_stamp(self) -> float:
        """The highest stamp in nanoseconds, or minus infinity if the buffer is empty."""
        return max((stamp for stamp, _ in self._images), default=-math.inf)

    def add(self, image: Any, settings: MaskSettings) -> None:
        """Add an image, and drop those that have expired or that precede a time jump."""
        stamp = to_nanoseconds(image.header.stamp)
        if self._images and is_time_jump(stamp, self._images[-1][0]):
            self._images.clear()
        self._images.append((stamp, image))
        while self._images[0][0] < stamp - settings.max_mask_delay * SECOND:
            self._images.popleft()

    def find_nearest(self, stamp: int, settings: MaskSettings) -> Any | None:
        """Return the image nearest to `stamp` within `max_stamp_difference`; of equals, the last added."""
        nearest = min(reversed(self._images), key=lambda entry: abs(entry[0] - stamp), default=None)
        is_near = nearest is not None and abs(nearest[0] - stamp) <= settings.max_stamp_difference * SECOND
        return nearest[1] if nearest and is_near else None


class MaskPairer:
    """Finds the depth image of each mask or detection array, whichever of them arrives first.

    message_filters would pair a mask with the first image within tolerance, not the nearest, and it stalls
    permanently once a bag loops.
    """

    def __init__(self) -> None:
        self.depth_images = ImageBuffer()
        self._pending_masks: list[Any] = []

    def add_mask(self, mask: Any) -> None:
        """Queue a mask or a detection array."""
        # Pairs are not popped until a CameraInfo has arrived.
        self._pending_masks = [*self._pending_masks[-_MAX_PENDING_MASK_COUNT:], mask]

    def pop_pairs(self, settings: MaskSettings) -> list[tuple[Any, Any | None]]:
        """Return (mask, depth image or None) for each mask that no later image could match better."""
        latest_stamp = self.depth_images.latest_stamp
        overflow_count = len(self._pending_masks) - _MAX_PENDING_MASK_COUNT
        pairs, pending_masks = [], []
        for index, mask in enumerate(self._pending_masks):
            stamp = to_nanoseconds(mask.header.stamp)
            if stamp > latest_stamp and index >= overflow_count:
                pending_masks.append(mask)
            else:
                pairs.append((mask, self.depth_images.find_nearest(stamp, settings)))
        self._pending_masks = pending_masks
        return pairs


class _QueuedPair(NamedTuple):
    mask: Any
    depth: Any
    arrival_time: float


class PairQueue:
    """The (mask, depth image) pairs that await labelling. Under overload, it drops whole frames.

    Once a pair has waited `max_wait` seconds, only the latest frame and the one in progress remain. Both
    `push` and `pop` apply this, because a backlog must also expire when no further input arrives.

    Args:
        on_drop: Called with the cause and the number of dropped pairs.
    """

    def __init__(self, on_drop: Callable[[str, int], None]) -> None:
        self._on_drop = on_drop
        self._pairs: deque[_QueuedPair] = deque()
        self._current_depth: Any = None

    @property
    def next_depth(self) -> Any | None:
        """The depth image of the next pair, or None if the queue is empty."""
        return self._pairs[0].depth if self._pairs else None

    def push(self, mask: Any, depth: Any, now: float, max_wait: float) -> None:
        """Add a pair at the monotonic time `now`."""
        self._pairs.append(_QueuedPair(mask, depth, now))
        self._drop_stale_frames(now - max_wait)
        if len(self._pairs) > MAX_QUEUED_PAIR_COUNT:
            self._pairs.popleft()
            self._on_drop(f"overload: more than {MAX_QUEUED_PAIR_COUNT} masks are queued", 1)

    def pop(self, now: float, max_wait: float) -> tuple[Any, Any] | None:
        """Remove and return the oldest pair that remains at the monotonic time `now`, or None."""
        if not self._pairs:
            return None
        self._drop_stale_frames(now - max_wait)
        mask, self._current_depth, _ = self._pairs.popleft()
        return mask, self._current_depth

    def _drop_stale_frames(self, deadline: float) -> None:
        if self._pairs[0].arrival_time >= deadline:
            return
        pairs, latest_depth = self._pairs, self._pairs[-1].depth
        self._pairs = deque(
            pair for pair in pairs if pair.depth is latest_depth or pair.depth is self._current_depth
        )
        if dropped_count := len(pairs) - len(self._pairs):
            self._on_drop("overload: masks waited longer than max_wait", dropped_count)
