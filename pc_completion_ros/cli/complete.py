"""`pc-completion complete`: complete the objects in cloud files, a depth image or a bag."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pc_completion.errors import CompletionError
from pc_completion_ros.cli.options import (
    BackendOption,
    PrecisionOption,
    SensorOption,
    UpOption,
    check_output_paths,
    is_depth_image,
    parse_vector,
)

if TYPE_CHECKING:
    from pc_completion import Completer

InputsArgument = Annotated[
    list[Path], typer.Argument(metavar="INPUT", help="Cloud files in metres, depth images, or one bag.")
]
OutputOption = Annotated[
    Path,
    typer.Option(
        "--output",
        "-o",
        help="A cloud or mesh (STL, OBJ, GLB) file, a directory for one PLY per input, or a new bag.",
    ),
]
SegmentOption = Annotated[
    bool, typer.Option("--segment", help="Files: find the objects in an unsegmented view or LiDAR sweep.")
]
LabelFieldOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Files: the field with the instance labels, or none. Default: by name."
    ),
]
LabelZeroOption = Annotated[
    str | None,
    typer.Option(metavar="MEANING", help="Files: what label 0 is: auto (the default), background or object."),
]
IgnoreLabelOption = Annotated[
    list[int] | None,
    typer.Option(metavar="LABEL", help="Files: treat this label as background. May be repeated."),
]
NormalsOption = Annotated[bool, typer.Option("--normals", help="Files: add outward normals to the output.")]
JsonOption = Annotated[
    Path | None,
    typer.Option("--json", help="Files: also write each object's bounding box, volume and confidence."),
]
PlotOption = Annotated[Path | None, typer.Option(help="Files: also save a before-and-after image.")]
IntrinsicsOption = Annotated[
    str | None,
    typer.Option(metavar="FX,FY,CX,CY|FILE", help="Depth images: the camera intrinsics, in pixels."),
]
MaskOption = Annotated[
    Path | None, typer.Option(help="Depth images: an image of instance ids; 0 is background.")
]
ColourOption = Annotated[Path | None, typer.Option(help="Depth images: an aligned colour image.")]
DepthUnitOption = Annotated[
    float | None,
    typer.Option(metavar="METRES", help="Depth images: metres per integer step. Default: 0.001."),
]
TopicOption = Annotated[str | None, typer.Option(metavar="NAME", help="Bags: the topic of the input clouds.")]
ParamsFileOption = Annotated[Path | None, typer.Option(help="Bags: the node's parameter file.")]
OptionalModelOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|FILE",
        help="A shipped model's name, or a model file. Default: the model of --params-file, or else default.",
    ),
]
MarkersOption = Annotated[bool, typer.Option("--markers", help="Bags: also write the markers for RViz.")]


def complete(
    inputs: InputsArgument,
    output: OutputOption,
    sensor: SensorOption = None,
    up: UpOption = None,
    segment: SegmentOption = False,
    label_field: LabelFieldOption = None,
    label_zero: LabelZeroOption = None,
    ignore_label: IgnoreLabelOption = None,
    normals: NormalsOption = False,
    json_path: JsonOption = None,
    plot: PlotOption = None,
    intrinsics: IntrinsicsOption = None,
    mask: MaskOption = None,
    colour: ColourOption = None,
    depth_unit: DepthUnitOption = None,
    topic: TopicOption = None,
    params_file: ParamsFileOption = None,
    markers: MarkersOption = False,
    model: OptionalModelOption = None,
    backend: BackendOption = "auto",
    precision: PrecisionOption = "float16",
) -> None:
    """Complete the objects in cloud files, depth images or a bag."""
    from pc_completion_ros.bags import is_bag

    sensor_position, up_direction = parse_vector("--sensor", sensor), parse_vector("--up", up)
    label_options = {"--label-field": label_field, "--label-zero": label_zero, "--mask": mask}
    file_options = {"--segment": segment, "--ignore-label": ignore_label or None, **label_options}
    file_options |= {"--normals": normals, "--json": json_path, "--plot": plot}
    frame_options = {"--mask": mask, "--colour": colour}
    depth_options = {"--intrinsics": intrinsics, "--depth-unit": depth_unit, **frame_options}
    bag_options = {"--topic": topic, "--params-file": params_file, "--markers": markers}

    def create_completer() -> "Completer":
        from pc_completion import Completer

        return Completer(model=model or "default", backend=backend, precision=precision)

    if any(map(is_bag, inputs)):
        from pc_completion_ros.bags import complete_bag
        from pc_completion_ros.bags.parameter_file import read_parameter_file

        if len(inputs) > 1:
            raise CompletionError(f"a bag must be the only input, but there are {len(inputs)} inputs")
        _reject_options("a bag", {**file_options, **depth_options})
        check_output_paths(inputs, [output])
        if params_file is not None and model is None:
            model = read_parameter_file(params_file).model
        with create_completer() as completer:
            summary = complete_bag(
                inputs[0],
                output,
                completer,
                topic=topic,
                parameters=params_file,
                sensor=sensor_position,
                up=up_direction,
                markers=markers,
            )
        print(summary)
        return

    from pc_completion.preprocessing.labels import LABEL_ZERO_CHOICES
    from pc_completion_ros.cli.cloud_files import OutputOptions, complete_files
    from pc_completion_ros.cli.input_files import InputOptions

    _reject_options("cloud files", bag_options)
    if not any(map(is_depth_image, inputs)):
        _reject_options("cloud files", depth_options)
    if len(inputs) > 1:
        _reject_options("more than one input", frame_options)
    if segment:
        _reject_options("--segment", label_options)
    if label_zero not in (None, *LABEL_ZERO_CHOICES):
        raise CompletionError(
            f"--label-zero is '{label_zero}', expected one of {', '.join(LABEL_ZERO_CHOICES)}"
        )
    if depth_unit is not None and not 0 < depth_unit < math.inf:
        raise CompletionError(f"--depth-unit is {depth_unit}, expected a positive number of metres")
    input_options = InputOptions(
        sensor=sensor_position,
        up=up_direction,
        label_field=label_field,
        label_zero=label_zero or InputOptions.label_zero,
        ignored_labels=ignore_label or (),
        segment=segment,
        intrinsics=intrinsics,
        mask=mask,
        colour=colour,
        depth_unit=depth_unit or InputOptions.depth_unit,
    )
    complete_files(inputs, input_options, OutputOptions(output, normals, json_path, plot), create_completer)


def _reject_options(context: str, options: Mapping[str, object]) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise CompletionError(f"{name} does not apply to {context}")
