"""Muon for the hidden weight matrices and AdamW for the rest, as the single optimiser that Fabric expects."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from pc_completion_training.trainer.devices import has_native_bfloat16

# A matrix with a smaller side is an input or output layer for coordinates, not a hidden layer.
MIN_HIDDEN_WIDTH = 32
MOMENTUM = 0.95
# Muon's published Newton-Schulz iteration (Jordan et al., 2024).
ITERATION_COUNT = 5
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315
# The typical RMS of AdamW's updates, so that one learning rate suits both.
UPDATE_RMS = 0.2


def _orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Return the (n, rows, columns) matrices with their singular values moved close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise_matrices(matrices.mT).mT
    result = matrices.bfloat16() if has_native_bfloat16(matrices.device.type) else matrices
    result = result / result.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(ITERATION_COUNT):
        gram = result @ result.mT
        result = result.baddbmm(gram.baddbmm(gram, gram, beta=CUBIC, alpha=QUINTIC), result, beta=LINEAR)
    return result


class MuonWithAdamW(torch.optim.Optimizer):
    """Muon that batches matrices of equal shape, for fewer kernel launches than `torch.optim.Muon`.

    Args:
        parameters: All trainable parameters.
        lr: The learning rate of both Muon and AdamW.
        weight_decay: The decoupled weight decay, applied to the hidden matrices only.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        hidden_matrices: list[Tensor] = []
        other_parameters: list[Tensor] = []
        for parameter in parameters:
            is_hidden = parameter.ndim == 2 and min(parameter.shape) >= MIN_HIDDEN_WIDTH
            (hidden_matrices if is_hidden else other_parameters).append(parameter)
        self._adam = torch.optim.AdamW(other_parameters, lr=lr, betas=(0.9, 0.98), weight_decay=0.0)
        super().__init__(
            [{"params": hidden_matrices, "lr": lr, "weight_decay": weight_decay}, *self._adam.param_groups],
            {},
        )

    @torch.no_grad()
    def _update_matrices(self, matrices: list[Any], learning_rate: float, weight_decay: float) -> None:
        for matrix in matrices:
            if not self.state[matrix]:
                self.state[matrix]["momentum_buffer"] = torch.zeros_like(matrix)
        gradients = [matrix.grad for matrix in matrices]
        momenta = [self.state[matrix]["momentum_buffer"] for matrix in matrices]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        updates = _orthogonalise_matrices(torch.stack(torch._foreach_lerp(gradients, momenta, MOMENTUM)))
        updates = updates.to(matrices[0].dtype, memory_format=torch.contiguous_format)
        torch._foreach_mul_(matrices, 1 - learning_rate * weight_decay)
        torch._foreach_add_(
            matrices, updates.unbind(), alpha=-learning_rate * UPDATE_RMS * max(updates.shape[1:]) ** 0.5
        )

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        muon_group, adam_group = self.param_groups
        matrices_by_shape = defaultdict(list)
        for matrix in muon_group["params"]:
            if matrix.grad is not None:
                matrices_by_shape[matrix.shape].append(matrix)
        for matrices in matrices_by_shape.values():
            self._update_matrices(matrices, muon_group["lr"], muon_group["weight_decay"])
        # `load_state_dict` replaces the `param_groups` and `state` objects, so share them on every step.
        self._adam.param_groups, self._adam.state = [adam_group], self.state
        self._adam.step()
        return loss
