"""`pc-completion build-engine`."""

from pathlib import Path
from typing import Annotated

import typer

from pc_completion_ros.cli.export import AllTensorsOption
from pc_completion_ros.cli.options import ModelOption, PrecisionOption, check_output_paths


def build_engine(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", dir_okay=False, help="The engine file.")
    ],
    model: ModelOption = "default",
    precision: PrecisionOption = "float16",
    arch: Annotated[
        int | None,
        typer.Option(metavar="NUMBER", help="A compute capability, such as 89. Default: the local GPU's."),
    ] = None,
    max_batch: Annotated[int, typer.Option(metavar="COUNT", help="The maximum batch size.")] = 32,
    all_tensors: AllTensorsOption = False,
) -> None:
    """Build a model's TensorRT engine, with the operators as plugins."""
    from pc_completion.atomic import write_atomically
    from pc_completion.backends.tensorrt.build_subprocess import BuildRequest, build_in_subprocess
    from pc_completion.model_file import load_model, resolve_model_path

    check_output_paths([resolve_model_path(model)], [output])
    with write_atomically(output) as temporary_path:
        request = BuildRequest(load_model(model), precision, max_batch, arch, all_tensors)
        temporary_path.write_bytes(build_in_subprocess(request))
    typer.echo(f"Wrote {output}")
