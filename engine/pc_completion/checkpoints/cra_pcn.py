"""Maps the tensor names in the CRA-PCN authors' checkpoints to this package's layers."""

from itertools import count, takewhile
from typing import Any

from pc_completion.checkpoints.weights import WeightLoader
from pc_completion.networks.concat_linear import ResidualMlp
from pc_completion.networks.cra_pcn import CraPcn, CraPcnConfig

SIGNATURE_KEY = "seed_generator.uptrans.conv_key.weight"

# ShapeNet-55 fits each shape into the unit ball; PCN and MVP shapes have a diagonal of about 1.
SHAPENET55_FACTORS = (1, 4, 4)
UNIT_BALL_DIAGONAL = 2.0


def _load_residual(loader: WeightLoader, mlp: ResidualMlp, prefix: str) -> None:
    output_widths = {
        f"{prefix}.conv_1": mlp.second.in_features,
        f"{prefix}.conv_shortcut": mlp.second.out_features,
    }
    loader.load_concat_linear(mlp.first.parts, output_widths)
    loader.load_layer(mlp.second, f"{prefix}.conv_2")


def _load_transposed(loader: WeightLoader, layer: Any, name: str, child_count: int) -> None:
    """Fill a linear `layer` from a transposed convolution, stored as (in, out, child)."""
    stored = loader.pop_tensor(name, layer.in_features, layer.out_features // child_count, child_count)
    layer.weight.copy_(stored.permute(2, 1, 0).flatten(0, 1))


def _load_attention(loader: WeightLoader, attention: Any, prefix: str, child_count: int = 1) -> None:
    for name in ("query", "key", "value"):
        loader.load_layer(getattr(attention, name), f"{prefix}.conv_{name}")
    loader.load_layer(attention.output, f"{prefix}.conv_end")
    loader.load_mlp(attention.position_mlp, f"{prefix}.pos_mlp")
    if child_count == 1:
        loader.load_mlp(attention.weight_mlp, f"{prefix}.attn_mlp")
        return
    first, last = attention.weight_mlp.layers
    loader.load_layer(first, f"{prefix}.attn_mlp.0")
    loader.load_layer(attention.weight_mlp.norms[0], f"{prefix}.attn_mlp.1")
    _load_transposed(loader, last, f"{prefix}.attn_mlp.3.weight", child_count)
    last.bias.copy_(
        loader.pop_tensor(f"{prefix}.attn_mlp.3.bias", last.out_features // child_count).repeat(child_count)
    )


def _load_transformer(loader: WeightLoader, transformer: Any, prefix: str) -> None:
    for scale, attention in enumerate(transformer.attentions):
        _load_attention(loader, attention, f"{prefix}.attn_lists.{scale}")
    for name, fusions in (("q", transformer.query_fusions), ("s", transformer.support_fusions)):
        for scale, fusion in enumerate(fusions):
            _load_residual(loader, fusion.mlp, f"{prefix}.{name}_mlp_lists.{scale}")


def _load_encoder(loader: WeightLoader, encoder: Any) -> None:
    layers = [[f"encoder.sa_module_{level}.mlp_conv.{index}" for index in (0, 1)] for level in (1, 2, 3)]
    for grouping, (first, second) in zip((encoder.group_points, encoder.group_patches), layers, strict=False):
        loader.load_set_abstraction(grouping, f"{first}.conv", f"{second}.conv")
    loader.load_concat_linear(
        encoder.shape_first.parts, {f"{layers[2][0]}.conv": encoder.shape_second.in_features}
    )
    loader.load_layer(encoder.shape_second, f"{layers[2][1]}.conv")
    for level in layers:
        for layer in level:
            loader.discard_tensors(f"{layer}.bn.")  # The authors' network never applies these.
    _load_transformer(loader, encoder.point_transformer, "encoder.crt_1")
    _load_transformer(loader, encoder.patch_transformer, "encoder.crt_2")
    loader.load_layer(encoder.narrow, "encoder.conv_21")
    loader.load_layer(encoder.widen, "encoder.conv_22")


def _load_seed_generator(loader: WeightLoader, generator: Any) -> None:
    _load_attention(loader, generator.attention, "seed_generator.uptrans", generator.config.seeds_per_patch)
    loader.load_layer(generator.shortcut, "seed_generator.uptrans.residual_layer")
    for number, mlp in enumerate((generator.first, generator.second, generator.third), start=1):
        _load_residual(loader, mlp, f"seed_generator.mlp_{number}")
    loader.load_mlp(generator.position, "seed_generator.mlp_4")


def _load_block(loader: WeightLoader, block: Any, prefix: str) -> None:
    loader.load_mlp(block.embed, f"{prefix}.pn.mlp_1.mlp")
    loader.load_concat_linear(
        block.join.parts, {f"{prefix}.pn.mlp_2.mlp.0": block.describe.layers[0].in_features}
    )
    loader.load_mlp(block.describe, f"{prefix}.pn.mlp_2.mlp", first_index=2)
    for kind, transformer in zip(block.kinds, block.transformers, strict=True):
        _load_transformer(loader, transformer, f"{prefix}.{kind}_crt")
    deconvolution = block.deconvolution
    loader.load_mlp(deconvolution.narrow, f"{prefix}.deconv.decrease_dim.mlp")
    _load_transposed(loader, deconvolution.split, f"{prefix}.deconv.ps.weight", deconvolution.factor)
    _load_residual(loader, deconvolution.mix, f"{prefix}.deconv.mlp_res")
    loader.load_mlp(deconvolution.offset, f"{prefix}.deconv.xyz_mlp.mlp")


def load_network(loader: WeightLoader) -> tuple[CraPcn, float]:
    """Return the network, and the typical bounding box diagonal of its training shapes in the model frame."""
    splits = takewhile(loader.__contains__, (f"decoder.ub{block}.deconv.ps.weight" for block in count()))
    factors = tuple(loader.get_size(name, 2) for name in splits)
    network = CraPcn(CraPcnConfig(factors=factors, skip_origin=True))
    _load_encoder(loader, network.encoder)
    _load_seed_generator(loader, network.seed_generator)
    for index, block in enumerate(network.blocks):
        _load_block(loader, block, f"decoder.ub{index}")
    return network, UNIT_BALL_DIAGONAL if factors == SHAPENET55_FACTORS else 1.0
