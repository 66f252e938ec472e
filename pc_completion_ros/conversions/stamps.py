"""Timestamps as integer nanoseconds."""

from typing import Any

SECOND = 1_000_000_000
# Segmenters that publish one message per object stamp them identically or about 1 ms apart.
_MAX_INTRA_FRAME_GAP = 5_000_000


def to_nanoseconds(stamp: Any) -> int:
    """Convert a builtin_interfaces/Time."""
    return stamp.sec * SECOND + stamp.nanosec


def is_same_frame(stamp: int, previous_stamp: int) -> bool:
    """Return whether two consecutive messages are parts of one camera frame."""
    return abs(stamp - previous_stamp) <= _MAX_INTRA_FRAME_GAP


def is_time_jump(stamp: int, previous_stamp: int) -> bool:
    """Return whether time went back by more than a second, which message reordering does not explain."""
    return stamp < previous_stamp - SECOND


def create_header(stamp: int, frame_id: str) -> Any:
    """Create an rclpy std_msgs/Header from a stamp in nanoseconds."""
    # Bags are read and written without ROS, so this import cannot be at module level.
    from std_msgs.msg import Header

    header = Header(frame_id=frame_id)
    header.stamp.sec, header.stamp.nanosec = divmod(stamp, SECOND)
    return header
