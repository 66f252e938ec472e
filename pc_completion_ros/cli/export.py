"""`pc-completion export`."""

from pathlib import Path
from typing import Annotated

import typer

from pc_completion_ros.cli.options import ModelOption, PrecisionOption, check_output_paths

AllTensorsOption = Annotated[
    bool,
    typer.Option(
        "--all-tensors", help="Expose every input and output of the network, not only partial and completed."
    ),
]


def export(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", dir_okay=False, help="The ONNX file.")
    ],
    model: ModelOption = "default",
    precision: PrecisionOption = "float32",
    all_tensors: AllTensorsOption = False,
) -> None:
    """Export a model as ONNX, with its operators as custom nodes."""
    from pc_completion.atomic import write_atomically
    from pc_completion.backends.onnx_export import export_onnx
    from pc_completion.model_file import load_model, resolve_model_path

    check_output_paths([resolve_model_path(model)], [output])
    with write_atomically(output) as temporary_path:
        onnx_model = export_onnx(load_model(model), precision, all_tensors=all_tensors)
        temporary_path.write_bytes(onnx_model.SerializeToString())
    typer.echo(f"Wrote {output}")
