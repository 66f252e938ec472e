"""config/completion.yaml and the table in docs/node.md match the settings classes."""

import json
from dataclasses import fields
from pathlib import Path

import yaml

from pc_completion.backends import BACKENDS
from pc_completion_ros.sensor_settings import MaskSettings, SegmenterSettings
from pc_completion_ros.settings import Settings, get_parameter_spec

ROOT = Path(__file__).parents[2]
PARAMETER_FILE = ROOT / "config" / "completion.yaml"
SETTINGS_CLASSES = {
    "pc_completion": Settings,
    "pc_completion_masks": MaskSettings,
    "pc_completion_segmenter": SegmenterSettings,
}


def format_parameter_file():
    lines = []
    for node_name, settings_class in SETTINGS_CLASSES.items():
        lines += [f"/**/{node_name}:", "  ros__parameters:"]
        for field in fields(settings_class):
            spec = get_parameter_spec(field)
            constraint = f" ({spec.allowed_values})" if spec.allowed_values else ""
            lines += [
                f"    # {spec.description}{constraint}",
                f"    {field.name}: {json.dumps(field.default)}",
            ]
    return "\n".join(lines) + "\n"


def format_parameter_table(settings_class):
    lines = ["| parameter | default | allowed | set | |", "|---|---|---|---|---|"]
    for field in fields(settings_class):
        spec = get_parameter_spec(field)
        name, default = f"`{field.name}`", f"`{json.dumps(field.default)}`"
        cells = name, default, spec.allowed_values, spec.mutability.value, spec.description
        lines.append(f"| {' | '.join(cells)} |")
    return "\n" + "\n".join(lines) + "\n\n"


def test_parameter_file_holds_defaults():
    text = PARAMETER_FILE.read_text()
    assert text == format_parameter_file()
    for node_name, settings_class in SETTINGS_CLASSES.items():
        values = yaml.safe_load(text)[f"/**/{node_name}"]["ros__parameters"]
        assert settings_class(**values) == settings_class()


def test_docs_contain_parameter_table():
    table = format_parameter_table(Settings)
    assert table in (ROOT / "docs" / "node.md").read_text() + "\n", f"expected:{table}"


def test_backend_choices_match_library():
    [backend] = [field for field in fields(Settings) if field.name == "backend"]
    assert set(get_parameter_spec(backend).choices) == {"auto", *BACKENDS}
