"""The `pc-completion` command. Each subcommand imports what it needs when it runs, so help is fast."""

import sys
from typing import NoReturn

import typer

from pc_completion.errors import CompletionError
from pc_completion_ros.cli.benchmark import benchmark
from pc_completion_ros.cli.build_engine import build_engine
from pc_completion_ros.cli.complete import complete
from pc_completion_ros.cli.demo import demo
from pc_completion_ros.cli.draw import draw
from pc_completion_ros.cli.evaluate import evaluate
from pc_completion_ros.cli.export import export
from pc_completion_ros.cli.import_checkpoint import import_checkpoint
from pc_completion_ros.cli.sample_bag import sample_bag
from pc_completion_ros.cli.train import train

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def describe_app() -> None:
    """Complete partial point clouds: infer the full 3D shape of objects from a single view."""


app.command()(demo)
app.command()(complete)
app.command()(sample_bag)
app.command()(export)
app.command()(build_engine)
app.command()(benchmark)
app.command("import")(import_checkpoint)
app.command()(train)
app.command()(evaluate)
app.command()(draw)


def main() -> NoReturn:
    """Run the command line. An error in the input or the environment is one line and a non-zero status."""
    try:
        sys.exit(app(args=sys.argv[1:] or ["--help"], prog_name="pc-completion", standalone_mode=False))
    except typer.TyperException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except CompletionError as error:
        _exit_with_error(str(error))
    except OSError as error:
        _exit_with_error(
            f"{error.filename}: {error.strerror}" if error.filename and error.strerror else str(error)
        )
    except ModuleNotFoundError as error:
        _exit_with_error(f"the required Python package '{error.name}' is not installed: see docs/install.md")


def _exit_with_error(message: str, status: int = 1) -> NoReturn:
    print("error:", " ".join(message.splitlines()), file=sys.stderr)
    sys.exit(status)
