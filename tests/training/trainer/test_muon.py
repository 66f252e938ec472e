from copy import deepcopy

import pytest
import torch

from pc_completion_training.trainer.muon import MuonWithAdamW


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="PyTorch has had Muon since 2.9")
def test_updates_match_pytorch_muon_and_adamw():
    torch.manual_seed(0)
    initial = [torch.randn(shape) for shape in [(64, 32), (32, 64), (64, 32), (48, 48), (3, 64), (64,)]]
    actual, expected = deepcopy(initial), deepcopy(initial)
    optimisers = [
        MuonWithAdamW(actual, lr=0.01, weight_decay=0.1),
        torch.optim.Muon(expected[:4], lr=0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(expected[4:], lr=0.01, betas=(0.9, 0.98), weight_decay=0),
    ]
    for _ in range(4):
        for parameter, reference in zip(actual, expected, strict=True):
            parameter.grad = torch.randn_like(parameter)
            reference.grad = parameter.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    for parameter, reference, initial_value in zip(actual, expected, initial, strict=True):
        assert (parameter - reference).norm() < 0.03 * (reference - initial_value).norm()
