"""Read the completion node's settings from a ROS parameter file."""

from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from pc_completion.errors import CompletionError
from pc_completion_ros.settings import Settings

_NODE_NAME = "pc_completion"
# Parameters that rclpy declares. YAML may nest them or join them with dots.
_BUILTIN_PARAMETERS = ("use_sim_time", "qos_overrides", "start_type_description_service")
_MIN_MISSPELLING_SIMILARITY = 0.8


def read_parameter_file(path: Path) -> Settings:
    """Read the sections of `path` that apply to the node pc_completion, in any namespace.

    Raises:
        CompletionError: The file is not YAML, has no such section, or has an unknown key or an invalid value.
    """
    try:
        sections = _find_sections(yaml.safe_load(path.read_bytes()), "")
    except yaml.YAMLError as error:
        raise CompletionError(f"{path} is not YAML: {error}") from error
    sections = [(node, values) for node, values in sections if node in (_NODE_NAME, "*", "**")]
    if not sections:
        raise CompletionError(f"{path} has no ros__parameters for the node {_NODE_NAME}")
    names, settings = [setting.name for setting in fields(Settings)], {}
    for node, values in sections:
        for key, value in values.items():
            if key in names:
                settings[key] = value
            elif str(key).partition(".")[0] not in _BUILTIN_PARAMETERS:
                suggestions = get_close_matches(str(key), names, 1, _MIN_MISSPELLING_SIMILARITY)
                # A wildcard section also holds the parameters of other nodes.
                if suggestions or node == _NODE_NAME:
                    hint = f"; did you mean {suggestions[0]}?" if suggestions else ""
                    raise CompletionError(f"{path}: {key} is not a parameter of {_NODE_NAME}{hint}")
    try:
        return Settings(**settings)
    except CompletionError as error:
        raise CompletionError(f"{path}: {error}") from error


def _find_sections(tree: Any, key: str) -> list[tuple[str, dict[str, Any]]]:
    """Return the node name, without namespace, and the values of each `ros__parameters` map in `tree`."""
    if not isinstance(tree, dict):
        return []
    if isinstance(tree.get("ros__parameters"), dict):
        return [(key.rpartition("/")[2], tree["ros__parameters"])]
    return [section for name, subtree in tree.items() for section in _find_sections(subtree, str(name))]
