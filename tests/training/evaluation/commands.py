"""Runs the command line in the test process."""

from typer.testing import CliRunner

from pc_completion_ros.cli import app


def run_command(*arguments):
    """Return the standard output of `pc-completion` with `arguments`. Errors propagate."""
    result = CliRunner().invoke(
        app, list(map(str, arguments)), catch_exceptions=False, env={"COLUMNS": "120"}
    )
    assert result.exit_code == 0, result.output
    return result.output
