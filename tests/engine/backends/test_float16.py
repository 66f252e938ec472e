"""The accuracy cost of float16 for the default model, against the ground truth of simulated scans."""

from contextlib import closing

import numpy as np
import pytest
import torch

from pc_completion.backends import GPU_BACKENDS, open_backend
from pc_completion.backends.cpu import CpuBackend
from pc_completion.frame import model_input
from pc_completion_training.losses.chamfer import compute_distances
from pc_completion_training.simulation.procedural.generators import GENERATORS
from pc_completion_training.simulation.shapes import make_shape
from pc_completion_training.simulation.views import simulate_view
from tests.engine.backends.models import Float16CpuBackend, get_model, require_backend

SCAN_COUNT = 32


def simulate_scans(model):
    """Return network inputs and ground-truth surfaces, in the model frame."""
    rng, inputs, ground_truths = np.random.default_rng(1), [], []
    for generate in np.resize(GENERATORS, SCAN_COUNT):
        view = simulate_view(make_shape(generate.__name__, *generate(rng)), rng)
        point_count = model.network.config.input_points
        frame, points = model_input(view.partial, np.zeros(3), view.up, point_count, model.convention)
        inputs.append(points)
        ground_truths.append(frame.to_model(view.complete))
    return np.stack(inputs), torch.from_numpy(np.stack(ground_truths))


@pytest.mark.parametrize(
    "name",
    ["cpu", *(pytest.param(name, marks=[pytest.mark.gpu, require_backend(name)]) for name in GPU_BACKENDS)],
)
def test_float16_costs_under_one_percent_of_chamfer_distance(name):
    model = get_model("default")
    inputs, ground_truths = simulate_scans(model)

    def compute_chamfer(backend):
        with closing(backend):
            points = torch.from_numpy(backend.infer({"partial": inputs})["completed"])[..., :3]
        return compute_distances(points, ground_truths).mean(dim=1) + compute_distances(
            ground_truths, points
        ).mean(dim=1)

    float32_distances = compute_chamfer(CpuBackend(model))
    float16_distances = compute_chamfer(
        Float16CpuBackend(model) if name == "cpu" else open_backend(name, model, "float16", SCAN_COUNT)
    )
    cost = float16_distances.mean() / float32_distances.mean() - 1
    max_cost = (float16_distances / float32_distances - 1).max()
    print(f"{name}: float16 costs {cost:+.3%}, and {max_cost:+.3%} on the worst scan")
    assert cost < 0.01
