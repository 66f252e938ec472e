"""Resumes the checkpoints of release 0.1.0, whose shipped recipes and default model had no scenes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pc_completion_training.recipe import Recipe

# The key of a run's identity that release 0.1.0 did not write.
RECIPE_VERSION_KEY = "recipe_version"
RECIPE_VERSION = 2
# The keys whose values in the shipped recipes differ from those of release 0.1.0.
_CHANGED_NETWORK_KEYS = ("scene_input", "occupancy_output")
_CHANGED_DATA_KEYS = (
    "emphasis",
    "fused_share",
    "procedural_share",
    "scene_share",
    "unknown_scene_share",
    "unknown_sensor_share",
    "unknown_up_share",
)


def _restore_keys(
    section: dict[str, Any], stored: Mapping[str, Any], keys: tuple[str, ...]
) -> dict[str, Any]:
    unchanged = {key: value for key, value in section.items() if key not in keys}
    return unchanged | {key: stored[key] for key in keys if key in stored}


def migrate_recipe(
    recipe: Recipe, start_from: str | None, identity: Mapping[str, Any] | None
) -> tuple[Recipe, str | None]:
    """Give the command that started a run the meaning that it had then.

    Args:
        recipe: The recipe that the command resolves to now.
        start_from: The command's model to fine-tune, or None.
        identity: The identity in the run's checkpoint, or None if there is no progress to resume.

    Returns:
        The recipe and the initial model with which to build the task.
    """
    if identity is None or RECIPE_VERSION_KEY in identity:
        return recipe, start_from
    network = _restore_keys(recipe.network, identity["network"], _CHANGED_NETWORK_KEYS)
    recipe = replace(
        recipe, network=network, data=_restore_keys(recipe.data, identity["data"], _CHANGED_DATA_KEYS)
    )
    if start_from and identity["architecture"] == "patch-transformer":
        # `start_from` may name a shipped model that has been replaced. The checkpoint holds the weights.
        return replace(recipe, architecture=identity["architecture"], network=identity["network"]), None
    return recipe, start_from
