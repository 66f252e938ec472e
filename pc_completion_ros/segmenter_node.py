"""The executable `segmenter_node`."""

from typing import NoReturn

from pc_completion_ros.nodes.process import run_node


def main() -> NoReturn:
    run_node("pc_completion_ros.nodes.segmenting:SegmenterNode")


if __name__ == "__main__":
    main()
