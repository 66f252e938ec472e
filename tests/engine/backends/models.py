"""A small model of each architecture, inputs for them, and a float16 backend for the CPU."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from pc_completion.backends import get_unavailable_reason
from pc_completion.backends.base import Backend
from pc_completion.backends.precision import create_inference_network
from pc_completion.model_file import Model, load_model
from pc_completion.networks import build_network
from pc_completion.networks.base import Network
from pc_completion.networks.layers import Mlp
from pc_completion_plugins.farthest_point_sampling import farthest_point_sampling
from pc_completion_plugins.indexing import gather_rows
from tests.engine.networks.released import TINY_CRA_PCN, TINY_SHAPEFORMER

TINY_CONFIGS = {"cra-pcn": {**TINY_CRA_PCN, "factors": [2]}, "shapeformer": TINY_SHAPEFORMER}
MODEL_NAMES = ("default", "multi-tensor", *TINY_CONFIGS)


@dataclass(frozen=True)
class MultiTensorConfig:
    input_points: int = 12
    output_points: int = 6


class MultiTensorNetwork(Network):
    """Has two inputs and two outputs, all of different shapes. Each output depends on both inputs."""

    def __init__(self, config):
        super().__init__()
        self.config = config
        self.context_mlp = Mlp(5, 8, 3)
        self.feature_layer = nn.Linear(3, 7)

    @property
    def input_shapes(self):
        return {**super().input_shapes, "context": (4, 5)}

    @property
    def output_shapes(self):
        return {**super().output_shapes, "features": (2, 7)}

    def forward(self, partial, context):
        samples = gather_rows(partial, farthest_point_sampling(partial, self.config.output_points))
        return [samples + self.context_mlp(context).mean(dim=1, keepdim=True).to(partial.dtype)]

    def compute_outputs(self, partial, context):
        [completed] = self(partial, context)
        features = self.feature_layer(completed[:, :2].to(self.feature_layer.weight.dtype))
        return {"completed": completed, "features": features.to(partial.dtype)}


def create_tiny_model(architecture):
    torch.manual_seed(0)
    if architecture == "multi-tensor":
        return Model(MultiTensorNetwork(MultiTensorConfig()).eval())
    return Model(build_network(architecture, TINY_CONFIGS[architecture]).eval())


@cache
def get_model(name):
    return load_model(name) if name == "default" else create_tiny_model(name)


def create_random_inputs(model, batch_size):
    rng = np.random.default_rng(batch_size)
    return {
        name: rng.random((batch_size, *shape), dtype=np.float32) - 0.5
        for name, shape in model.network.input_shapes.items()
    }


def require_backend(name):
    reason = get_unavailable_reason(name)
    return pytest.mark.skipif(bool(reason), reason=reason or "")


def assert_outputs_close(actual, expected, tolerance=1e-4):
    """Rounding can swap a neighbour, which moves a few points, so this bounds the 90th percentile error."""
    assert list(actual) == list(expected)
    for name in expected:
        assert (actual[name].shape, actual[name].dtype) == (expected[name].shape, np.float32)
        assert np.quantile(np.abs(actual[name] - expected[name]), 0.9) < tolerance


class Float16CpuBackend(Backend):
    """The network with the GPU backends' dtypes. The CPU operators still accumulate in float32."""

    name = "float16-cpu"

    def __init__(self, model):
        self._network = create_inference_network(model, "float16")
        self.input_shapes, self.output_shapes = self._network.input_shapes, self._network.output_shapes

    def _infer_into(self, inputs, outputs):
        tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
        for name, tensor in self._network.compute_outputs(tensors).items():
            outputs[name][:] = tensor.numpy()

    def close(self):
        pass
