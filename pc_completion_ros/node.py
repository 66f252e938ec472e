"""The executable `completion_node`."""

from typing import NoReturn

from pc_completion_ros.nodes.process import run_node


def main() -> NoReturn:
    """Run the completion node until SIGINT or SIGTERM."""
    run_node("pc_completion_ros.nodes.completion:CompletionNode")


if __name__ == "__main__":
    main()
