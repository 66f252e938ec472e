"""Nearest neighbours as a TensorRT plugin."""

from collections.abc import Sequence
from typing import Any

from pc_completion_plugins.gpu.plugin import OperatorPlugin
from pc_completion_plugins.gpu.tensorrt_library import trt
from pc_completion_plugins.nearest_neighbours.cuda import LAUNCHER


class NearestNeighboursPlugin(OperatorPlugin):
    launcher = LAUNCHER

    def infer_output_shape(self, shapes: Sequence[Any], expressions: Any) -> list[Any]:
        query, _ = shapes
        return [query[0], query[1], expressions.constant(self.attributes["count"])]

    def infer_output_type(self, types: Sequence[Any]) -> Any:
        return trt.int32
