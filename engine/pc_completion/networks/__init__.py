"""The registry of network architectures, keyed by the name used in model files and recipes."""

from typing import Any

from pydantic import ValidationError

from pc_completion.errors import CompletionError
from pc_completion.networks.base import Network
from pc_completion.networks.config import format_validation_error
from pc_completion.networks.cra_pcn import CraPcn, CraPcnConfig
from pc_completion.networks.patch_transformer import PatchTransformer, PatchTransformerConfig
from pc_completion.networks.shapeformer import ShapeFormer, ShapeFormerConfig

ARCHITECTURES: dict[str, tuple[type[Network], type]] = {
    "cra-pcn": (CraPcn, CraPcnConfig),
    "patch-transformer": (PatchTransformer, PatchTransformerConfig),
    "shapeformer": (ShapeFormer, ShapeFormerConfig),
}


def build_network(architecture: str, settings: dict[str, Any]) -> Network:
    """Create a network with randomly initialised weights.

    Args:
        architecture: a key of `ARCHITECTURES`.
        settings: fields of the architecture's config, as parsed from JSON or YAML.

    Raises:
        CompletionError: the architecture is unknown or a field is invalid.
    """
    if architecture not in ARCHITECTURES:
        raise CompletionError(
            f"unknown architecture '{architecture}': expected one of {', '.join(ARCHITECTURES)}"
        )
    network_type, config_type = ARCHITECTURES[architecture]
    try:
        config = config_type(**{str(name): value for name, value in dict(settings).items()})
    except ValidationError as error:
        raise CompletionError(f"bad settings for {architecture}: {format_validation_error(error)}") from error
    return network_type(config)


def get_architecture_name(network: Network) -> str:
    """Return the key of `network`'s class in `ARCHITECTURES`."""
    return next(name for name, (network_type, _) in ARCHITECTURES.items() if type(network) is network_type)
