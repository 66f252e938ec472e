"""`pc-completion import`: converts a paper's released checkpoint to a model file."""

from pathlib import Path
from typing import Annotated

import typer

from pc_completion_ros.cli.options import check_output_paths


def import_checkpoint(
    checkpoint: Annotated[Path, typer.Argument(help="A checkpoint in the format of either paper's authors.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write (.safetensors).")],
) -> None:
    """Convert a CRA-PCN or ShapeFormer checkpoint to a model file, without running code from it."""
    from pc_completion import checkpoints
    from pc_completion.model_file import save_model
    from pc_completion.networks import get_architecture_name

    check_output_paths([checkpoint], [output])
    model = checkpoints.import_checkpoint(checkpoint)
    save_model(model, output)
    parameter_count = sum(parameter.numel() for parameter in model.network.parameters())
    typer.echo(f"Wrote {output}: {get_architecture_name(model.network)}, {parameter_count:,} parameters")
