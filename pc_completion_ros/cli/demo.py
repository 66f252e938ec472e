"""`pc-completion demo`: send clouds to the running node, and draw its results."""

from pathlib import Path
from typing import Annotated

import typer

from pc_completion_ros.cli.options import BackendOption, ModelOption, check_output_paths


def demo(
    cloud: Annotated[
        Path | None,
        typer.Argument(help="A cloud file, in metres. Default: a simulated camera that circles a table."),
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to save.")] = Path("demo.png"),
    model: ModelOption = "default",
    backend: BackendOption = "auto",
) -> None:
    """Start the node, send it a moving camera's views or your cloud, and save a picture of the results."""
    from pc_completion.plotting import check_image_format
    from pc_completion_ros.nodes.process import require_ros

    require_ros()
    check_image_format(output)
    check_output_paths([cloud] if cloud else [], [output])

    from pc_completion_ros.cli.demo_client import run_file_demo, run_sequence_demo

    parameters = {"model": model, "backend": backend}
    if cloud is None:
        run_sequence_demo(output, parameters)
    else:
        run_file_demo(cloud, output, parameters)
    print(f"Wrote {output}")
