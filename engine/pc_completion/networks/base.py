"""The interface of a completion network, and its inference form."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

from torch import Tensor, nn

PARTIAL = "partial"
COMPLETED = "completed"
# Coarse predicted points that precede any sampling of predictions. The self-check compares them pointwise.
SEEDS = "seeds"

# The shape of each named tensor for one sample, without the batch dimension.
TensorShapes = dict[str, tuple[int, ...]]


ModuleType = TypeVar("ModuleType", bound=nn.Module)


def replace_modules(
    root: nn.Module, module_type: type[ModuleType], convert: Callable[[ModuleType], nn.Module]
) -> None:
    """Replace each descendant of `root` whose type is exactly `module_type` with `convert(descendant)`."""
    for parent in list(root.modules()):
        for name, child in list(parent.named_children()):
            if type(child) is module_type:
                parent.register_module(name, convert(child))


class Network(nn.Module):
    """A completion network. Export and every backend follow its `input_shapes` and `output_shapes`.

    `config` is a frozen dataclass with at least `input_points` and `output_points`.

    `forward(partial, **optional_inputs)` maps (B, input_points, 3) to a list of stages of increasing density,
    each (B, n, 3), for training. The last stage may have a fourth channel, the confidence logit.

    All named tensors are float32, whatever the dtype of the weights, and coordinates are in the model frame.
    Inputs other than `partial` are optional: a sample whose values are all zero is absent.
    """

    config: Any
    # Whether farthest point sampling runs on predicted points. Rounding can then select other points on the
    # same surface, so `completed` is comparable between backends only as a set.
    samples_predicted_points: ClassVar[bool] = False

    @property
    def input_shapes(self) -> TensorShapes:
        """The per-sample shape of each input. `partial` is first."""
        return {PARTIAL: (self.config.input_points, 3)}

    @property
    def output_shapes(self) -> TensorShapes:
        """The per-sample shape of each output. `completed` is first."""
        return {COMPLETED: (self.config.output_points, 3)}

    def compute_outputs(self, partial: Tensor, **optional_inputs: Tensor) -> dict[str, Tensor]:
        """Run the network for inference. A network with outputs other than `completed` overrides this.

        Args:
            partial: (B, input_points, 3) points.
            optional_inputs: (B, *input_shapes[name]) for each other input.

        Returns:
            (B, *output_shapes[name]) for each output.
        """
        return {COMPLETED: self(partial, **optional_inputs)[-1]}


class Inference(nn.Module):
    """A frozen copy of `network` in evaluation mode.

    With `fold`, each module's `fold` method, if it has one, merges adjacent layers into its weights.
    """

    def __init__(self, network: Network, *, fold: bool = True) -> None:
        super().__init__()
        self.network = copy.deepcopy(network)
        self.input_shapes, self.output_shapes = network.input_shapes, network.output_shapes
        self.eval().requires_grad_(False)
        if fold:
            for module in list(self.network.modules()):
                if fold_layers := getattr(module, "fold", None):
                    fold_layers()

    def compute_outputs(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Map named inputs (B, ...) to every named output (B, ...). Omitted inputs are filled with zeros."""
        partial = inputs[PARTIAL]
        zero_inputs = {
            name: partial.new_zeros((partial.shape[0], *shape))
            for name, shape in self.input_shapes.items()
            if name not in inputs
        }
        return self.network.compute_outputs(**inputs, **zero_inputs)

    def forward(self, partial: Tensor, **optional_inputs: Tensor) -> Tensor:
        """Return only `completed`, (B, output_points, 3 or 4)."""
        return self.compute_outputs({PARTIAL: partial, **optional_inputs})[COMPLETED]
