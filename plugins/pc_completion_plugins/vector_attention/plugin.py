"""Vector attention as a TensorRT plugin."""

from collections.abc import Sequence
from typing import Any

from pc_completion_plugins.gpu.plugin import OperatorPlugin
from pc_completion_plugins.vector_attention.cuda import LAUNCHER


class VectorAttentionPlugin(OperatorPlugin):
    launcher = LAUNCHER

    def infer_output_shape(self, shapes: Sequence[Any], expressions: Any) -> list[Any]:
        query_xyz, *_, last_bias = shapes
        return [query_xyz[0], query_xyz[1], last_bias[0]]

    def infer_output_type(self, types: Sequence[Any]) -> Any:
        _, _, q, *_ = types
        return q
