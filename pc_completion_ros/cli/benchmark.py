"""`pc-completion benchmark`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pc_completion.atomic import write_atomically
from pc_completion_ros.cli.options import ModelOption, PrecisionOption, check_output_paths


def benchmark(
    model: ModelOption = "default",
    backend: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Time only this backend. May be repeated.")
    ] = None,
    batch: Annotated[
        list[int] | None, typer.Option(min=1, help="A batch size instead of 1, 8 and 32. May be repeated.")
    ] = None,
    precision: PrecisionOption = "float16",
    seconds: Annotated[float, typer.Option(min=0, help="The minimum duration of one measurement.")] = 2.0,
    compiled: Annotated[bool, typer.Option(hidden=True)] = False,
    json_path: Annotated[
        Path | None, typer.Option("--json", help="Also write the results to this file.")
    ] = None,
) -> None:
    """Time a model on every available backend, against eager PyTorch."""
    check_output_paths([Path(model)], [json_path])
    if compiled:
        typer.echo("warning: --compiled has no effect: the only baseline is eager PyTorch", err=True)
    from rich.console import Console

    from pc_completion.backends import BACKENDS, get_unavailable_reason
    from pc_completion.profiling.benchmark import format_table, run_benchmark

    backends = backend or [name for name in BACKENDS if get_unavailable_reason(name) is None]
    results = run_benchmark(model, backends, batch or (1, 8, 32), precision, seconds)
    Console().print(format_table(results))
    if json_path is not None:
        with write_atomically(json_path) as temporary_path:
            temporary_path.write_text(json.dumps(results, indent=2) + "\n")
