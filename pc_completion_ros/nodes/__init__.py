"""The nodes, and the parts of them that need rclpy, threads or a clock."""
