"""Offline completion of bags, and matching of their results to ground truth. Needs no ROS."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pc_completion_ros.bags.completing import complete_bag
    from pc_completion_ros.bags.matching import match_bag

__all__ = ["complete_bag", "is_bag", "match_bag"]

BAG_FILE_SUFFIXES = (".mcap", ".db3")
ROS1_BAG_SUFFIXES = (".bag", ".bag.active")
COMPRESSED_FILE_SUFFIXES = (".mcap.zstd", ".db3.zstd")
INPUT_TOPIC, RESULT_TOPIC, TRUTH_TOPIC = "/segmented_objects", "/completed_objects", "/ground_truth"
SCENE_TOPIC = "/scene"


def is_bag(path: Path) -> bool:
    """Return whether `path` is a bag's directory or one of its files, readable or not."""
    if path.is_dir():
        return (path / "metadata.yaml").is_file() or any(
            child.suffix in BAG_FILE_SUFFIXES for child in path.iterdir() if child.is_file()
        )
    return path.name.lower().endswith((*BAG_FILE_SUFFIXES, *ROS1_BAG_SUFFIXES, *COMPRESSED_FILE_SUFFIXES))


def __getattr__(name: str) -> Any:
    # rosbags is slow to import, and `is_bag` is called for every input.
    modules = {"complete_bag": "completing", "match_bag": "matching"}
    if name not in modules:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{modules[name]}"), name)
