"""Counts the kernel launches of one forward pass on the `cuda` backend. It needs no GPU.

Each PyTorch operator that writes memory counts as one launch, although cuBLAS may split a product in two.
TensorRT fuses element-wise operators itself, so these counts do not describe its engines.
"""

from collections import Counter
from typing import Annotated, Any

import torch
import typer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pc_completion.backends.cuda import create_cuda_network
from pc_completion.model_file import Model, load_model
from pc_completion.networks import ARCHITECTURES, build_network


class LaunchCounter(TorchDispatchMode):
    """Counts operators by name, except those that only return a view of an argument."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = operator(*args, **kwargs or {})
        input_storages, output_storages = (
            {leaf.untyped_storage().data_ptr() for leaf in tree_leaves(values) if torch.is_tensor(leaf)}
            for values in (args, output)
        )
        if operator._schema.is_mutable or output_storages - input_storages:
            self.counts[operator.overloadpacket.__name__] += 1
        return output


@torch.no_grad()
def count_launches(model: Model, batch_size: int) -> Counter[str]:
    """Return the launch count of each operator in one float16 forward pass."""
    network = create_cuda_network(model, "float16")
    inputs = {name: torch.rand((batch_size, *shape)) for name, shape in network.input_shapes.items()}
    with LaunchCounter() as counter:
        network.compute_outputs(inputs)
    return counter.counts


def main(
    names: Annotated[list[str], typer.Argument(help="Model names, model files or architecture names.")],
    batch_size: int = 2,
) -> None:
    for name in names:
        model = Model(build_network(name, {})) if name in ARCHITECTURES else load_model(name)
        counts = count_launches(model, batch_size)
        breakdown = ", ".join(f"{operator} {count}" for operator, count in counts.most_common())
        typer.echo(f"{name}: {counts.total()} launches ({breakdown})")


if __name__ == "__main__":
    typer.run(main)
