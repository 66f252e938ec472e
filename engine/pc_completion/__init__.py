"""Point-cloud completion, free of ROS."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pc_completion.errors import CompletionError

if TYPE_CHECKING:
    from pc_completion.completer import Completer
    from pc_completion.lazy_property import compute_properties
    from pc_completion.postprocessing.bounding_box import Box
    from pc_completion.postprocessing.completion import Completion
    from pc_completion.postprocessing.meshing import Mesh
    from pc_completion.segmentation import segment_objects
    from pc_completion.structures import Scene
    from pc_completion.tracking import Track, Tracker, View

__all__ = [
    "Box",
    "Completer",
    "Completion",
    "CompletionError",
    "Mesh",
    "Scene",
    "Track",
    "Tracker",
    "View",
    "compute_properties",
    "segment_objects",
]

_MODULES = {
    "Box": "postprocessing.bounding_box",
    "Completer": "completer",
    "Completion": "postprocessing.completion",
    "Mesh": "postprocessing.meshing",
    "Scene": "structures",
    "Track": "tracking",
    "Tracker": "tracking",
    "View": "tracking",
    "compute_properties": "lazy_property",
    "segment_objects": "segmentation",
}


def __getattr__(name: str) -> Any:
    """Import lazily, so that the command line's help does not wait for PyTorch."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
