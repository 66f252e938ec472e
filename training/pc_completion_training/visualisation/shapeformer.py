"""ShapeFormer's attention maps and regions, as in its paper's Figures 6 and 7."""

from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from torch import Tensor

from pc_completion.networks.base import Inference
from pc_completion.networks.shapeformer import ShapeFormer
from pc_completion_plugins.vector_attention.reference import compute_edge_weights_and_values
from pc_completion_training.visualisation.panels import Panel


def compute_importance(attention: Any, inputs: tuple[Tensor, ...]) -> Tensor:
    """Compute how strongly each support point of the batch's first cloud is attended to.

    Args:
        attention: A `VectorAttention` layer.
        inputs: The arguments of its `forward`.

    Returns:
        (support count,) sums. Each query adds its largest channel-averaged weight to that neighbour.
    """
    query_xyz, query, support_xyz, support, neighbours = inputs
    projected = attention.query(query), attention.key(support), attention.value(support)
    weights, _ = compute_edge_weights_and_values(
        query_xyz, support_xyz, *projected, neighbours, attention.position_mlp, attention.weight_mlp, True
    )
    max_weights, columns = weights[0].mean(dim=(2, 3)).max(dim=1, keepdim=True)
    support_indices = neighbours[0].gather(1, columns)[:, 0]
    return max_weights.new_zeros(support.shape[1]).index_add_(0, support_indices, max_weights[:, 0])


@torch.inference_mode()
def create_shapeformer_panels(network: ShapeFormer, partial: np.ndarray) -> list[list[Panel]]:
    """Run `network` on one cloud and visualise its attention and regions.

    Args:
        network: The network, which is not modified.
        partial: (input_points, 3) float32 input in the model frame.

    Returns:
        Three rows of panels: encoder attention, decoder attention, and the input with its regions.
    """
    folded: Any = Inference(network).network
    decoder = [level.transformer for level in (folded.coarse_level, folded.middle_level, folded.fine_level)]
    layer_inputs: dict[Any, tuple[Tensor, ...]] = {}
    for transformer in (*folded.encoder, *decoder):
        for attention in transformer.attentions:
            attention.register_forward_pre_hook(layer_inputs.__setitem__)
    stages, routings = folded.compute_stages_and_routings(torch.from_numpy(partial)[None])

    def create_attention_panel(title: str, transformer: Any) -> Panel:
        # A transformer's layers all attend to the same points.
        support = layer_inputs[transformer.attentions[0]][2][0]
        importance = torch.stack(
            [compute_importance(layer, layer_inputs[layer]) for layer in transformer.attentions]
        ).mean(dim=0)
        # The square root compresses the few large values, which would otherwise span the colour map.
        return Panel(f"{title} attention, {len(support)} points", support.numpy(), importance.sqrt().numpy())

    palette = colormaps["tab10"]
    region_panels = [
        Panel(
            f"regions, {stage.shape[1]} points",
            stage[0].numpy(),
            palette(routing.region[0].numpy() % palette.N),
        )
        for stage, routing in zip(stages[1:], routings, strict=True)
    ]
    return [
        [create_attention_panel("encoder", transformer) for transformer in folded.encoder],
        [create_attention_panel("decoder", transformer) for transformer in decoder],
        [Panel("input", partial), *region_panels],
    ]
