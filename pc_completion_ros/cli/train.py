"""`pc-completion train`."""

from pathlib import Path
from typing import Annotated

import typer


def train(
    data: Annotated[
        list[Path],
        typer.Option(
            metavar="DIR",
            help="A directory or tar archive of meshes (may be repeated), or the benchmark's directory.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The run directory.")],
    recipe: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="A shipped recipe or a YAML file.")
    ] = "default",
    start_from: Annotated[str | None, typer.Option(metavar="NAME|FILE", help="A model to fine-tune.")] = None,
    steps: Annotated[
        int | None, typer.Option(help="Override the recipe's length, in optimiser steps.")
    ] = None,
    epochs: Annotated[
        float | None, typer.Option(help="Override the recipe's length, in epochs. Needs a benchmark.")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(help="Override the batch size: the total over all processes.")
    ] = None,
    learning_rate: Annotated[float | None, typer.Option(help="Override the learning rate.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Override any recipe key, as in network.heads=4. May be repeated.",
        ),
    ] = None,
    passes: Annotated[
        int, typer.Option(min=1, help="Gradient accumulation steps per batch, to save memory.")
    ] = 1,
    workers: Annotated[
        int | None, typer.Option(min=0, help="Data loader processes. The default is up to 16 per GPU.")
    ] = None,
) -> None:
    """Train a model. Running the same command again resumes it."""
    from pc_completion_training.recipe import load_recipe, parse_override

    options = {"steps": steps, "epochs": epochs, "batch_size": batch_size, "learning_rate": learning_rate}
    overrides = {key: value for key, value in options.items() if value is not None}
    loaded_recipe = load_recipe(recipe, overrides, *map(parse_override, settings or []))

    # Importing Lightning takes seconds, so an invalid recipe is reported first.
    from pc_completion_training.trainer.loop import train_model

    print(train_model(loaded_recipe, data, output, start_from, workers, passes))
