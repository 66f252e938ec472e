"""The completion node for the demo. It gets the simulated camera's poses directly, so it needs no tf2."""

from typing import Any

import numpy as np

from pc_completion_ros.cli.scene import OPTICAL_FRAME, WORLD_FRAME, get_sequence_camera
from pc_completion_ros.nodes.completion import CompletionNode
from pc_completion_ros.tf.tree import FrameTree


class SimulatedTransforms:
    """A `TransformSource` for the camera of `simulate_sequence`."""

    def __init__(self) -> None:
        self.tree = FrameTree()
        self.tree.add_edge(WORLD_FRAME, OPTICAL_FRAME)

    def lookup_pose(self, frame: str, reference_frame: str, stamp: int) -> np.ndarray:
        """See `TransformSource.lookup_pose`."""
        poses = {WORLD_FRAME: np.eye(4), OPTICAL_FRAME: get_sequence_camera(stamp).pose}
        return np.linalg.solve(poses[reference_frame], poses[frame])

    def handle_time_jump(self, now: int) -> None:
        """Do nothing: the poses are a function of the stamp."""


class DemoNode(CompletionNode):
    """The completion node, with `SimulatedTransforms` in place of TF."""

    def create_transforms(self) -> Any:
        return SimulatedTransforms()
