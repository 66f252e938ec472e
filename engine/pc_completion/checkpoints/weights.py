"""Copies a checkpoint's tensors into layers, validating names, shapes and values."""

from typing import Any

import torch
from torch import Tensor, nn

from pc_completion.errors import CompletionError
from pc_completion.networks.layers import Mlp, SetAbstraction


class WeightLoader:
    """Consumes each of a checkpoint's tensors once, so that unused tensors reveal a different network."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self._tensors = dict(tensors)

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def _get_tensor(self, name: str) -> Tensor:
        if name not in self:
            raise CompletionError(f"tensor {name} is missing")
        return self._tensors[name]

    def get_size(self, name: str, axis: int) -> int:
        """Return the size of tensor `name` along `axis`, without consuming it."""
        shape = tuple(self._get_tensor(name).shape)
        if len(shape) <= axis:
            raise CompletionError(f"tensor {name} has shape {shape}, expected at least {axis + 1} dimensions")
        return shape[axis]

    def pop_tensor(self, name: str, *shape: int) -> Tensor:
        """Consume tensor `name` and return it as `shape`, ignoring a convolution's dimensions of size 1."""
        tensor = self._get_tensor(name)
        if list(tensor.squeeze().shape) != [size for size in shape if size != 1]:
            raise CompletionError(f"tensor {name} has shape {tuple(tensor.shape)}, expected {shape}")
        if not tensor.isfinite().all():
            raise CompletionError(f"tensor {name} has non-finite values")
        return self._tensors.pop(name).reshape(shape)

    def discard_tensors(self, prefix: str) -> None:
        """Consume every tensor whose name starts with `prefix`."""
        self._tensors = {
            name: tensor for name, tensor in self._tensors.items() if not name.startswith(prefix)
        }

    def check_all_consumed(self) -> None:
        """Raise a CompletionError if any tensor is unused."""
        if self._tensors:
            raise CompletionError(
                f"{len(self._tensors)} tensors are unexpected, such as {next(iter(self._tensors))}"
            )

    def load_layer(self, layer: nn.Module, prefix: str) -> None:
        """Fill a linear or batch-norm `layer` from the tensors under `prefix`."""
        for name, target in layer.state_dict().items():
            target.copy_(self.pop_tensor(f"{prefix}.{name}", *target.shape))

    def load_mlp(self, mlp: Mlp, prefix: str, first_index: int = 0) -> None:
        """Fill `mlp` from an `nn.Sequential`, whose indices also count its ReLU and batch-norm modules."""
        for index, layer in enumerate(mlp.layers):
            self.load_layer(layer, f"{prefix}.{first_index + index * (3 if mlp.norms else 2)}")
        for index, norm in enumerate(mlp.norms):
            self.load_layer(norm, f"{prefix}.{first_index + index * 3 + 1}")

    def load_concat_linear(self, parts: Any, output_widths: dict[str, int]) -> None:
        """Stack the stored layers named in `output_widths` by rows, and split the columns over `parts`."""
        input_widths = [part.in_features for part in parts]
        layers = output_widths.items()
        weights = [self.pop_tensor(f"{name}.weight", width, sum(input_widths)) for name, width in layers]
        for part, columns in zip(parts, torch.cat(weights).split(input_widths, dim=1), strict=True):
            part.weight.copy_(columns)
        parts[-1].bias.copy_(torch.cat([self.pop_tensor(f"{name}.bias", width) for name, width in layers]))

    def load_set_abstraction(self, grouping: SetAbstraction, first_prefix: str, second_prefix: str) -> None:
        """Fill both linear layers of `grouping`."""
        self.load_layer(grouping.first, first_prefix)
        self.load_layer(grouping.second, second_prefix)
