"""Interpolation as a TensorRT plugin."""

from collections.abc import Sequence
from typing import Any

from pc_completion_plugins.gpu.plugin import OperatorPlugin
from pc_completion_plugins.interpolation.cuda import LAUNCHER


class InterpolationPlugin(OperatorPlugin):
    launcher = LAUNCHER

    def infer_output_shape(self, shapes: Sequence[Any], expressions: Any) -> list[Any]:
        query, _, features, _ = shapes
        return [query[0], query[1], features[2]]

    def infer_output_type(self, types: Sequence[Any]) -> Any:
        _, _, features, *_ = types
        return features
