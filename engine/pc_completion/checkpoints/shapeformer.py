"""Maps the tensor names in the ShapeFormer authors' checkpoints to this package's layers."""

from typing import Any

from pc_completion.checkpoints.weights import WeightLoader
from pc_completion.errors import CompletionError
from pc_completion.networks.shapeformer import ShapeFormer, ShapeFormerConfig

SIGNATURE_KEY = "decoder.g_pc3.weight"

# No tensor determines the neighbour count, so only the two published configs are recognised.
PUBLISHED_CONFIGS = (
    ShapeFormerConfig(skip_origin=True),
    ShapeFormerConfig(input_points=1024, ratio=4, neighbours=32, skip_origin=True),
)


def _load_attention(loader: WeightLoader, attention: Any, prefix: str, output_widths: dict[str, int]) -> None:
    for name, layer in (("q", attention.query), ("k", attention.key), ("v", attention.value)):
        loader.load_layer(layer, f"{prefix}.{name}")
    loader.load_mlp(attention.position_mlp, f"{prefix}.pos_fc")
    loader.load_mlp(attention.weight_mlp, f"{prefix}.attn_fc")
    loader.load_concat_linear(
        [attention.output], {f"{prefix}.{name}": rows for name, rows in output_widths.items()}
    )
    # The authors subtract the query from the neighbour, and the operator does the reverse.
    offsets_weight = attention.position_mlp.layers[0].weight
    for parameter in (*attention.query.parameters(), *attention.key.parameters(), offsets_weight):
        parameter.neg_()


def _load_local_transformer(loader: WeightLoader, transformer: Any, prefix: str) -> None:
    loader.load_set_abstraction(transformer.group, f"{prefix}.0.fc.0", f"{prefix}.0.fc.2")
    for layer, attention in enumerate(transformer.attentions):
        loader.load_layer(transformer.narrowings[layer], f"{prefix}.{layer + 1}.pre_fc")
        _load_attention(
            loader, attention, f"{prefix}.{layer + 1}", {"post_fc": attention.output.out_features}
        )


def _load_skip_transformer(loader: WeightLoader, transformer: Any, prefix: str) -> None:
    loader.load_set_abstraction(transformer.group, f"{prefix}.0.fc.0", f"{prefix}.0.fc.2")
    for layer, attention in enumerate(transformer.attentions):
        loader.load_layer(transformer.narrowings[layer], f"{prefix}.{layer + 1}.pre_fc1")
        loader.load_layer(transformer.encoder_narrowings[layer], f"{prefix}.{layer + 1}.pre_fc2")
        output_widths = {"post_fc1": transformer.width}
        if attention.output.out_features > transformer.width:
            output_widths["post_fc2"] = attention.output.out_features - transformer.width
        _load_attention(loader, attention, f"{prefix}.{layer + 1}", output_widths)


def _load_fine_level(loader: WeightLoader, level: Any, number: int) -> None:
    loader.load_mlp(level.shape_mlp, f"decoder.g_pc{number}1")
    loader.load_layer(level.grouping.router, f"decoder.reg{number}.occ")
    loader.load_mlp(level.grouping.region_mlps[0], f"decoder.reg{number}.reg_fc")
    for block, prefix in (
        (level.folding, f"decoder.g_pc{number}2"),
        (level.grouping, f"decoder.post_fc{number}"),
    ):
        loader.load_concat_linear(block.join.parts, {f"{prefix}.0": level.transformer.width})
        loader.load_mlp(block.offset, prefix, first_index=2)


def load_network(loader: WeightLoader) -> tuple[ShapeFormer, float]:
    """Return the network, and the typical bounding box diagonal of its training shapes in the model frame."""
    configs = {config.coarse_points * 3: config for config in PUBLISHED_CONFIGS}
    row_count = loader.get_size(SIGNATURE_KEY, 0)
    if row_count not in configs:
        raise CompletionError(
            f"tensor {SIGNATURE_KEY} has {row_count} rows, expected one of {list(configs)} "
            "(the paper's ShapeFormer and the released one)"
        )
    network = ShapeFormer(configs[row_count])
    for level in range(3):
        _load_local_transformer(loader, network.encoder[level], f"encoder.blocks.{level}")
        loader.load_layer(network.shape_layers[level], f"decoder.g_fc{level + 1}.0")
    for number, decoder in ((3, network.coarse_level), (2, network.middle_level), (1, network.fine_level)):
        loader.load_mlp(decoder.embed, f"decoder.pre_fc{number}")
        _load_skip_transformer(loader, decoder.transformer, f"decoder.dec{number}")
    loader.load_layer(network.coarse_level.sketch, "decoder.g_pc3")
    loader.load_layer(network.coarse_level.position, "decoder.post_fc3")
    _load_fine_level(loader, network.middle_level, 2)
    _load_fine_level(loader, network.fine_level, 1)
    return network, 1.0
