"""A tf2 buffer that survives backward time jumps. Import this module only where tf2_ros is installed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from rclpy.time import Time
from tf2_ros import Buffer, TransformException

from pc_completion_ros.conversions.stamps import is_time_jump, to_nanoseconds
from pc_completion_ros.tf.tree import FrameTree, convert_transform, get_frame_name


class TransformBuffer(Buffer):
    """A `TransformSource` for tf2's TransformListener.

    Args:
        on_jump_back: Called with the new stamp, in nanoseconds, when the stamps of a transform jump back.
    """

    def __init__(self, on_jump_back: Callable[[int], None] = lambda stamp: None) -> None:
        self._on_jump_back = on_jump_back
        self._latest_stamps: dict[str, int] = {}
        self._static_transforms: dict[str, tuple[Any, str]] = {}
        # The topology outlives `clear`, because it determines which transforms a lookup waits for.
        self.tree = FrameTree()
        super().__init__()

    def set_transform(self, transform: Any, authority: str) -> None:
        # A bag may loop with no /clock, and tf2 would then reject all of its transforms as too old.
        stamp, child = to_nanoseconds(transform.header.stamp), get_frame_name(transform.child_frame_id)
        if is_time_jump(stamp, self._latest_stamps.get(child, stamp)):
            self.handle_time_jump(stamp)
            self._on_jump_back(stamp)
        self._latest_stamps[child] = stamp
        self._static_transforms.pop(child, None)
        self.tree.add_edge(get_frame_name(transform.header.frame_id), child)
        super().set_transform(transform, authority)

    def set_transform_static(self, transform: Any, authority: str) -> None:
        child = get_frame_name(transform.child_frame_id)
        self._static_transforms[child] = transform, authority
        self.tree.add_edge(get_frame_name(transform.header.frame_id), child)
        super().set_transform_static(transform, authority)

    def clear(self) -> None:
        """Remove the dynamic transforms, and keep the static ones."""
        self._latest_stamps.clear()
        super().clear()
        # From Lyrical on, tf2 also erases static transforms, which their publishers do not send again.
        for transform, authority in list(self._static_transforms.values()):
            super().set_transform_static(transform, authority)

    def handle_time_jump(self, now: int) -> None:
        """Clear the buffer if it holds transforms from before a jump back to `now`, in nanoseconds."""
        if any(is_time_jump(now, stamp) for stamp in self._latest_stamps.values()):
            self.clear()

    def lookup_pose(self, frame: str, reference_frame: str, stamp: int) -> np.ndarray | None:
        """See `TransformSource.lookup_pose`."""
        try:
            stamped = self.lookup_transform_core(reference_frame, frame, Time(nanoseconds=max(stamp, 0)))
        except TransformException:
            return None
        return convert_transform(stamped.transform)
