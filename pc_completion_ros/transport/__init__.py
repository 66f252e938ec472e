"""QoS matching, message deduplication and the DDS profile."""

POLL_SECONDS = 0.25
"""The period at which the nodes poll the ROS graph and their shutdown flags."""
