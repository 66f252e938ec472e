"""The part of `pc-completion complete` that works on files other than bags."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pc_completion.files import check_output_format, write_completions
from pc_completion.files.summary import write_summary
from pc_completion.lazy_property import compute_properties
from pc_completion.records import compute_completion_colours
from pc_completion_ros.cli.input_files import InputFile, InputOptions, read_input_file
from pc_completion_ros.cli.options import check_output_paths

if TYPE_CHECKING:
    from pc_completion import Completer, Completion

# The colour of objects from an input without colour, in an output that has it.
DEFAULT_COLOUR = 0x808080


@dataclass(frozen=True)
class OutputOptions:
    """The command-line options that decide what is written."""

    output: Path
    normals: bool = False
    json_path: Path | None = None
    plot_path: Path | None = None


@dataclass(frozen=True)
class CompletedObject:
    source: Path
    name: str
    label: int
    completion: "Completion"
    colours: np.ndarray | None


def complete_files(
    input_paths: list[Path],
    input_options: InputOptions,
    output_options: OutputOptions,
    create_completer: Callable[[], "Completer"],
) -> None:
    """Complete each input as one scene. Every check precedes loading the model, which is slow."""
    output, json_path, plot_path = output_options.output, output_options.json_path, output_options.plot_path
    is_directory = output.is_dir() or not output.suffix
    destinations = [output / f"{path.stem}.ply" for path in input_paths] if is_directory else [output]
    check_output_format(destinations[0])
    intrinsics_path = Path(input_options.intrinsics) if input_options.intrinsics else None
    other_inputs = filter(None, (input_options.mask, input_options.colour, intrinsics_path))
    check_output_paths([*input_paths, *other_inputs], [*destinations, json_path, plot_path])
    if plot_path:
        from pc_completion.plotting import check_image_format, plot_completions

        check_image_format(plot_path)
    input_files = [read_input_file(path, input_options) for path in input_paths]
    for input_file in input_files:
        for warning in input_file.segments.warnings:
            print(f"warning: {input_file.path}: {warning}", file=sys.stderr)

    groups = _complete_inputs(input_files, input_options, create_completer)
    objects = [result for group in groups for result in group]
    completions = [result.completion for result in objects]
    compute_properties(completions, "box")
    for result in objects:
        print(f"{result.name}: {_describe_completion(result.completion)}")
    if len(destinations) < len(groups):
        # Labels from different inputs would collide, so the objects are renumbered.
        objects = [replace(result, label=index) for index, result in enumerate(objects)]
        groups = [objects]
    for destination, group in zip(destinations, groups, strict=True):
        _write_objects(destination, group, output_options.normals)
    print(f"Wrote {output}")
    if json_path:
        sources = [str(result.source) for result in objects]
        write_summary(json_path, completions, [result.label for result in objects], sources)
        print(f"Wrote {json_path}")
    if plot_path:
        plot_completions(plot_path, completions, input_options.up, [result.name for result in objects])
        print(f"Wrote {plot_path}")


def _complete_inputs(
    input_files: list[InputFile], options: InputOptions, create_completer: Callable[[], "Completer"]
) -> list[list[CompletedObject]]:
    from pc_completion.structures import Scene

    scenes = [
        Scene(file.segments.objects, file.sensor, options.up, file.segments.background)
        for file in input_files
    ]
    with create_completer() as completer:
        scene_completions = completer.complete_scenes(scenes)
    groups = []
    for file, completions in zip(input_files, scene_completions, strict=True):
        colours = compute_completion_colours(completions, file.segments.objects, file.segments.colours)
        no_colours: Sequence[np.ndarray | None] = [None] * len(completions)
        rows = zip(
            file.object_names,
            file.segments.labels,
            completions,
            colours or no_colours,
            strict=True,
        )
        groups.append([CompletedObject(file.path, *row) for row in rows])
    return groups


def _write_objects(path: Path, objects: list[CompletedObject], normals: bool) -> None:
    colours = None
    if any(result.colours is not None for result in objects):
        colours = [
            np.full(len(result.completion.points), DEFAULT_COLOUR, np.uint32)
            if result.colours is None
            else result.colours
            for result in objects
        ]
    completions, labels = [result.completion for result in objects], [result.label for result in objects]
    write_completions(path, completions, labels, normals=normals, colours=colours)


def _describe_completion(completion: "Completion") -> str:
    observed_count = np.count_nonzero(completion.observed)
    if completion.skipped or completion.box is None:
        return f"{observed_count:,} points, not completed: {completion.skipped}"
    size = " x ".join(f"{side:.3f}" for side in completion.box.size)
    inferred_count = len(completion.points) - observed_count
    return f"{observed_count:,} points observed, {inferred_count:,} inferred, box {size} m"
