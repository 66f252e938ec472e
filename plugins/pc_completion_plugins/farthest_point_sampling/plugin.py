"""Farthest point sampling as a TensorRT plugin."""

from collections.abc import Sequence
from typing import Any

from pc_completion_plugins.farthest_point_sampling.cuda import LAUNCHER
from pc_completion_plugins.gpu.plugin import OperatorPlugin
from pc_completion_plugins.gpu.tensorrt_library import trt


class FarthestPointSamplingPlugin(OperatorPlugin):
    launcher = LAUNCHER

    def infer_output_shape(self, shapes: Sequence[Any], expressions: Any) -> list[Any]:
        (points,) = shapes
        return [points[0], expressions.constant(self.attributes["count"])]

    def infer_output_type(self, types: Sequence[Any]) -> Any:
        return trt.int32
