"""The completion node's parameters. Tests compare config/completion.yaml and docs/node.md with them."""

from dataclasses import Field, dataclass, field, fields
from enum import Enum
from typing import Any

from pc_completion.errors import CompletionError


class Mutability(Enum):
    """When a parameter may be set."""

    ANY_TIME = "any time"
    UNCONFIGURED = "unconfigured"
    AT_START = "at start"


@dataclass(frozen=True)
class ParameterSpec:
    """The description and constraints of one parameter.

    Attributes:
        description: The text of the ROS parameter descriptor, the parameter file and the docs.
        limits: The inclusive range of a number.
        choices: The valid values of a string. Empty allows any.
        mutability: When the parameter may be set.
    """

    description: str
    limits: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    mutability: Mutability = Mutability.ANY_TIME

    @property
    def allowed_values(self) -> str:
        """The range or choices as text, or "" if there is no constraint."""
        return f"{self.limits[0]} to {self.limits[1]}" if self.limits else ", ".join(self.choices)

    def is_valid(self, value: Any) -> bool:
        """Return whether `value` satisfies `limits` and `choices`."""
        if self.limits:
            return bool(self.limits[0] <= value <= self.limits[1])
        return not self.choices or value in self.choices


def define_parameter(default: Any, description: str, **constraints: Any) -> Any:
    """Create a field of a `ValidatedSettings` class.

    Args:
        default: The default value, which also fixes the parameter's type.
        description: See `ParameterSpec`.
        **constraints: The other attributes of `ParameterSpec`.
    """
    return field(default=default, metadata={"spec": ParameterSpec(description, **constraints)})


def get_parameter_spec(parameter: Field) -> ParameterSpec:
    """Return the spec of a field that `define_parameter` created."""
    return parameter.metadata["spec"]


@dataclass(frozen=True)
class ValidatedSettings:
    """The base of a node's parameters. Construction raises CompletionError for an invalid value."""

    def __post_init__(self) -> None:
        for parameter in fields(self):
            value, spec = getattr(self, parameter.name), get_parameter_spec(parameter)
            if type(value) is not type(parameter.default):
                raise CompletionError(
                    f"{parameter.name} is {value!r}, but must be of type {type(parameter.default).__name__}"
                )
            if not spec.is_valid(value):
                raise CompletionError(f"{parameter.name} is {value!r}; allowed: {spec.allowed_values}")


@dataclass(frozen=True)
class Settings(ValidatedSettings):
    """The completion node's parameters."""

    autostart: bool = define_parameter(
        True, "Configure and activate without a lifecycle manager.", mutability=Mutability.AT_START
    )
    build_only: bool = define_parameter(
        False, "Build and cache the engine and kernels, then exit.", mutability=Mutability.AT_START
    )
    model: str = define_parameter(
        "default", "The name of a shipped model, or a model file.", mutability=Mutability.UNCONFIGURED
    )
    backend: str = define_parameter(
        "auto",
        "The inference backend.",
        choices=("auto", "tensorrt", "cuda", "cpu"),
        mutability=Mutability.UNCONFIGURED,
    )
    precision: str = define_parameter(
        "float16",
        "The precision of the GPU backends.",
        choices=("float16", "float32"),
        mutability=Mutability.UNCONFIGURED,
    )
    max_batch: int = define_parameter(
        32, "The maximum batch size, in objects.", limits=(1, 256), mutability=Mutability.UNCONFIGURED
    )
    label_field: str = define_parameter(
        "", "The field that holds instance labels. Empty: detected by name. none: labels are ignored."
    )
    label_zero: str = define_parameter(
        "auto",
        "The meaning of label 0. auto: background in an organised cloud without label -1, else an object.",
        choices=("auto", "background", "object"),
    )
    sensor_frame: str = define_parameter("", "The frame whose origin is the sensor. Empty: detected by name.")
    gravity_frame: str = define_parameter("", "A frame whose z axis is up. Empty: detected by name.")
    fixed_frame: str = define_parameter(
        "", "The frame in which static objects do not move. Empty: detected from the TF tree."
    )
    tf_timeout: float = define_parameter(
        0.2, "Seconds after a cloud's arrival to wait for its transforms and scene.", limits=(0.0, 60.0)
    )
    max_wait: float = define_parameter(
        1.0, "Seconds a frame may stay queued once a later frame has arrived.", limits=(0.01, 3600.0)
    )
    max_queued_messages: int = define_parameter(
        1024, "The queue's capacity in messages.", limits=(1, 100_000)
    )
    max_queued_megabytes: int = define_parameter(
        256, "The capacity of the queue, and of the scene cache. One message always fits.", limits=(1, 65_536)
    )
    max_points: int = define_parameter(
        10_000_000, "A cloud with more points is refused.", limits=(1, 1_000_000_000)
    )
    max_objects: int = define_parameter(1000, "A cloud with more objects is refused.", limits=(1, 100_000))
    object_timeout: float = define_parameter(
        1.0,
        "Seconds after which a missing track ends, if it is moving or there is no scene or fixed frame.",
        limits=(0.0, 3600.0),
    )
    max_tracks: int = define_parameter(
        256, "Beyond this many tracks, the longest unseen end. Visible ones never do.", limits=(1, 100_000)
    )
    fusion: bool = define_parameter(True, "Complete each object from its earlier views too.")
    collision_shape: str = define_parameter(
        "mesh", "The geometry of MoveIt's collision objects.", choices=("mesh", "box")
    )
    diagnostics_period: float = define_parameter(
        1.0, "Seconds between diagnostics.", limits=(0.01, 60.0), mutability=Mutability.AT_START
    )
    silence_timeout: float = define_parameter(
        5.0, "Seconds without input before the diagnostics warn.", limits=(0.1, 86_400.0)
    )
    latency_limit: float = define_parameter(
        1.0, "Seconds from input to output above which the diagnostics warn.", limits=(0.001, 3600.0)
    )
    slowness_timeout: float = define_parameter(
        10.0, "Seconds of continuous excess latency before that becomes an error.", limits=(0.1, 86_400.0)
    )
