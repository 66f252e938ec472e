"""Model files: safetensors, with the architecture, config and input convention in the metadata."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from pc_completion.errors import CompletionError
from pc_completion.networks import build_network, get_architecture_name
from pc_completion.networks.base import Network
from pc_completion.tensor_file import open_safetensors, save_safetensors

METADATA_KEY = "pc_completion"
SHIPPED_MODELS = Path(__file__).with_name("models")

FrameKind = Literal["sensor", "benchmark"]
Padding = Literal["repeat", "zeros"]


@dataclass(frozen=True)
class InputConvention:
    """The frame and padding of the input that the weights were trained on.

    The `sensor` frame is computed from the partial cloud, the sensor and up. The `benchmark` frame is the
    complete shape's canonical frame, y up, which a scan can only approximate. `diagonal` is the typical
    bounding box diagonal of a complete shape in that frame.
    """

    frame: FrameKind = "sensor"
    padding: Padding = "repeat"
    diagonal: float = 1.0

    def __post_init__(self) -> None:
        if self.frame not in get_args(FrameKind) or self.padding not in get_args(Padding):
            raise ValueError(
                f"unknown input convention: frame '{self.frame}', padding '{self.padding}', "
                f"expected one of {get_args(FrameKind)} and one of {get_args(Padding)}"
            )


@dataclass(frozen=True)
class Model:
    """A network, its input convention, and the training recipe that produced its weights."""

    network: Network
    convention: InputConvention = InputConvention()
    recipe: dict[str, Any] = field(default_factory=dict)


def resolve_model_path(name_or_path: str | Path) -> Path:
    """Return the file of the shipped model with that name, or else `name_or_path` as an existing file."""
    shipped = {path.stem: path for path in SHIPPED_MODELS.glob("*.safetensors")}
    path = shipped.get(str(name_or_path), Path(name_or_path).expanduser())
    if not path.is_file():
        raise CompletionError(f"{path}: no such model file, and not a shipped model ({', '.join(shipped)})")
    return path


def save_model(model: Model, path: Path, *, float16: bool = False) -> None:
    """Write `model` to `path` atomically. With `float16`, the weights are rounded to halve the file size."""
    description = {
        "architecture": get_architecture_name(model.network),
        "config": asdict(model.network.config),
        "convention": asdict(model.convention),
        "recipe": model.recipe,
    }
    save_safetensors(path, METADATA_KEY, description, model.network, float16=float16)


def load_model(name_or_path: str | Path) -> Model:
    """Load a shipped model or a model file, in evaluation mode, with float32 weights on the CPU."""
    expected = "a model file; `pc-completion import` converts a paper's checkpoint to one"
    with open_safetensors(resolve_model_path(name_or_path), METADATA_KEY, expected) as (description, tensors):
        network = build_network(description["architecture"], description["config"])
        network.load_state_dict(tensors)
        return Model(network.eval(), InputConvention(**description["convention"]), description["recipe"])
