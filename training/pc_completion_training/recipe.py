"""Recipes: the complete configuration of a training run, read from YAML."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import yaml
from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    create_model,
)

from pc_completion.errors import CompletionError

RECIPE_DIRECTORY = Path(str(files("pc_completion_training.configs")))
CLASSIFIER = "pointnet"
DIRECTION_FINDER = "direction-finder"
# Above every recipe's seed, so that runs with different seeds validate on the same unseen samples.
VALIDATION_SEED = 2**31

Section = TypeVar("Section")


def validate_section(section_type: type[Section], values: Mapping[str, Any], name: str) -> Section:
    """Convert a section of a recipe to a dataclass.

    Args:
        section_type: The dataclass, whose annotations give the types and ranges.
        values: The section's keys and values.
        name: The section's name, for error messages.

    Returns:
        An instance of `section_type`.

    Raises:
        CompletionError: A key is unknown or missing, or a value is invalid.
    """
    config = ConfigDict(extra="forbid", allow_inf_nan=False)
    try:
        model = create_model(name, __config__=config, section=(section_type, ...))
        return dict(model(section=values))["section"]
    except ValidationError as error:
        detail = error.errors()[0]
        key = ".".join(map(str, (name, *detail["loc"][1:])))
        cause = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "unexpected_keyword_argument":
            cause = "no such setting"
        elif detail["type"] != "missing" and detail["loc"][1:]:
            cause += f", got {detail['input']!r}"
        raise CompletionError(f"{key}: {cause}") from error


@dataclass(frozen=True)
class Recipe:
    """The keys of a recipe, which docs/training.md describes. `batch_size` is the total over processes."""

    architecture: str
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    steps: PositiveInt | None = None
    epochs: PositiveFloat | None = None
    network: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)

    optimiser: Literal["muon", "adam"] = "muon"
    weight_decay: NonNegativeFloat = 0.0
    gradient_clip: PositiveFloat | None = 1.0
    precision: Literal["32-true", "bf16-mixed", "16-mixed"] = "32-true"
    compiled: bool = False

    warmup_steps: NonNegativeInt = 0
    warmup_epochs: NonNegativeFloat = 0.0
    schedule: Literal["linear", "cosine", "exponential", "drops"] = "linear"
    # Linear schedule: the final fraction of the steps, over which the learning rate decays to 0.
    decay_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    # Exponential schedule: the number of epochs over which the learning rate decays by a factor of 10.
    tenfold_epochs: PositiveFloat = 100.0
    # Drops schedule: the epochs at which the learning rate is divided by 10.
    drop_epochs: list[PositiveFloat] = field(default_factory=list)

    validate_every: PositiveInt | None = None
    seed: Annotated[int, Field(ge=0, lt=VALIDATION_SEED)] = 0

    def __post_init__(self) -> None:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError(
                f"steps is {self.steps} and epochs is {self.epochs}, expected either steps or epochs"
            )

    def count_steps(self, steps_per_epoch: float) -> int:
        """Return the length of the run in optimiser steps."""
        return self.steps or math.ceil(round((self.epochs or 0) * steps_per_epoch, 6))

    def compute_learning_rate(self, step: int, steps_per_epoch: float) -> float:
        """Return the learning rate at the zero-based `step`, with warm-up and decay applied."""
        warmup_step_count = self.warmup_steps + self.warmup_epochs * steps_per_epoch
        progress = step / self.count_steps(steps_per_epoch)
        decay_factors = {
            "linear": (1 - progress) / self.decay_share,
            "cosine": (1 + math.cos(math.pi * progress)) / 2,
            "exponential": 0.1 ** (max(0, step - warmup_step_count) / steps_per_epoch / self.tenfold_epochs),
            "drops": 0.1 ** sum(step >= epoch * steps_per_epoch for epoch in self.drop_epochs),
        }
        return self.learning_rate * min(
            1.0, (step + 1) / (warmup_step_count + 1), decay_factors[self.schedule]
        )


def list_shipped_recipes() -> dict[str, Path]:
    """Return the file of each shipped recipe, by name."""
    return {path.stem: path for path in sorted(RECIPE_DIRECTORY.glob("*.yaml"))}


def _merge_values(base: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    # Overriding either of `steps` and `epochs` clears the other.
    cleared_lengths = {"steps": None, "epochs": None}
    merged = base | cleared_lengths if overrides.keys() & cleared_lengths else dict(base)
    if overrides.get("architecture") not in (None, base.get("architecture")):
        # The inherited section holds the config fields of another architecture.
        merged["network"] = {}
    for key, value in overrides.items():
        is_section = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if is_section else value
    return merged


def _read_values(name: str, base_directory: Path, visited_paths: tuple[Path, ...] = ()) -> dict[str, Any]:
    path = list_shipped_recipes().get(name.replace("-", "_"), base_directory / name)
    if not path.is_file():
        raise CompletionError(
            f"{name}: no such file, and not a shipped recipe ({', '.join(list_shipped_recipes())})"
        )
    if path.resolve() in visited_paths:
        raise CompletionError(f"{path} extends itself")
    try:
        values = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise CompletionError(f"{path}: not valid YAML: {error}") from error
    if not isinstance(values, dict):
        raise CompletionError(f"{path}: the top level is {type(values).__name__}, expected a mapping")
    parent_name = values.pop("extends", None)
    if not parent_name:
        return values
    parent_values = _read_values(str(parent_name), path.parent, (*visited_paths, path.resolve()))
    return _merge_values(parent_values, values)


def parse_override(text: str) -> dict[str, Any]:
    """Parse a `--set` argument.

    Args:
        text: KEY=VALUE or SECTION.KEY=VALUE, with VALUE in YAML, as in `network.heads=4`.

    Returns:
        The override, as `load_recipe` takes it: `{"network": {"heads": 4}}`.
    """
    key, equals, value = text.partition("=")
    section, dot, section_key = key.partition(".")
    if equals:
        with suppress(yaml.YAMLError):
            return {section: {section_key: yaml.safe_load(value)} if dot else yaml.safe_load(value)}
    raise CompletionError(f"--set is '{text}', expected KEY=VALUE with a YAML value, as in network.heads=4")


def load_recipe(name_or_path: str, *overrides: Mapping[str, Any]) -> Recipe:
    """Read and validate a recipe.

    Args:
        name_or_path: A shipped recipe's name or a YAML file. Its values replace those that it `extends`.
        *overrides: Values that replace the file's, in order. Sections are merged key by key.

    Returns:
        The recipe. Its `network` and `data` sections are validated when the task is built.
    """
    values = _read_values(name_or_path, Path())
    for override in overrides:
        values = _merge_values(values, override)
    return validate_section(Recipe, values, "recipe")
