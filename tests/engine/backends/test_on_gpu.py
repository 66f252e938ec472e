"""The GPU backends, and a training step, on a real GPU."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from copy import deepcopy

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from pc_completion.backends import GPU_BACKENDS, open_backend
from pc_completion.backends.cpu import CpuBackend
from pc_completion.backends.precision import PRECISIONS
from pc_completion.backends.self_check import MAX_FEATURE_ERROR, compute_relative_error
from pc_completion.backends.tensorrt import cache
from pc_completion_training.losses.scan import compute_scan_loss
from tests.engine.backends.models import (
    MODEL_NAMES,
    TINY_CONFIGS,
    create_random_inputs,
    get_model,
    require_backend,
)

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    "backend_name", [pytest.param(name, marks=require_backend(name)) for name in GPU_BACKENDS]
)
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_backend_matches_cpu_at_any_batch_size_and_from_any_thread(backend_name, precision, model_name):
    model = get_model(model_name)
    with (
        closing(open_backend(backend_name, model, precision, 6)) as backend,
        closing(CpuBackend(model)) as cpu,
        ThreadPoolExecutor(1) as executor,
    ):
        assert backend.name == backend_name
        for batch_size in (1, 3, 6, 14):
            inputs = create_random_inputs(model, batch_size)
            outputs, expected_outputs = executor.submit(backend.infer, inputs).result(), cpu.infer(inputs)
            np.testing.assert_equal(backend.infer(inputs), outputs)
            tolerance = {"float32": 1e-4, "float16": 1e-2}[precision]
            for actual, expected in zip(outputs["completed"], expected_outputs["completed"], strict=True):
                assert np.median(KDTree(expected[:, :3]).query(actual[:, :3])[0]) < tolerance
            assert list(outputs) == list(expected_outputs)
            for name in outputs.keys() - {"completed"}:
                assert compute_relative_error(outputs[name], expected_outputs[name]) < MAX_FEATURE_ERROR


@require_backend("tensorrt")
def test_second_start_uses_cached_engine(monkeypatch):
    open_backend("tensorrt", get_model("default"), "float16", 2).close()
    monkeypatch.setattr(cache, "build_in_subprocess", lambda request: pytest.fail("built again"))
    with closing(open_backend("auto", get_model("default"), "float16", 2)) as backend:
        assert backend.name == "tensorrt"


@require_backend("cuda")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("model_name", ["default", *TINY_CONFIGS])
def test_autocast_training_step_matches_cpu_loss(model_name, dtype):
    if dtype == torch.bfloat16 and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this GPU has no bfloat16")
    model = get_model(model_name)
    clouds, network = (
        torch.from_numpy(create_random_inputs(model, 8)["partial"]),
        deepcopy(model.network).train(),
    )
    ground_truth = torch.cat([clouds, -clouds], dim=1)
    expected = compute_scan_loss(network(clouds), ground_truth, step=0).item()

    with torch.autocast("cuda", dtype):
        stages = network.cuda()(clouds.cuda())
    loss = compute_scan_loss(stages, ground_truth.cuda(), step=0)
    loss.backward()
    assert loss.item() == pytest.approx(expected, rel=0.05)
    gradients = torch.cat(
        [parameter.grad.flatten() for parameter in network.parameters() if parameter.grad is not None]
    )
    assert gradients.isfinite().all() and gradients.any()
