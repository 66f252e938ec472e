"""Options that several commands share."""

import math
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Annotated

import typer

from pc_completion.errors import CompletionError

Vector = tuple[float, float, float]
DEPTH_IMAGE_SUFFIXES = (".png", ".tif", ".tiff")

ModelOption = Annotated[
    str, typer.Option(metavar="NAME|FILE", help="A shipped model's name, or a model file.")
]
BackendOption = Annotated[
    str, typer.Option(metavar="NAME", help="The inference backend: auto, tensorrt, cuda or cpu.")
]
PrecisionOption = Annotated[
    str, typer.Option(metavar="TYPE", help="The precision on a GPU: float16 or float32.")
]
SensorOption = Annotated[
    str | None,
    typer.Option(metavar="X,Y,Z", help="The sensor's position in the cloud's frame. Default: estimated."),
]
UpOption = Annotated[
    str | None,
    typer.Option(metavar="X,Y,Z", help="The up direction in the cloud's frame. Default: estimated."),
]


def parse_vector(option: str, text: str | None) -> Vector | None:
    """Parse `text`, the X,Y,Z value of an option such as "--up". None stays None."""
    if text is None:
        return None
    try:
        x, y, z = map(float, text.split(","))
    except ValueError:
        x = y = z = math.nan
    if not all(map(math.isfinite, (x, y, z))):
        raise CompletionError(f"{option} is '{text}', expected three finite numbers such as 0,0,1")
    return x, y, z


def is_depth_image(path: Path) -> bool:
    return path.suffix.lower() in DEPTH_IMAGE_SUFFIXES


def check_output_paths(inputs: Iterable[Path], outputs: Iterable[Path | None]) -> None:
    """Check that no output is an input or another output, even through a link. None entries are ignored."""
    sources = {_get_file_identity(source): source for source in inputs if source.exists()}
    output_identities = set()
    for output in filter(None, outputs):
        identity = _get_file_identity(output)
        if identity in sources:
            raise CompletionError(f"writing {output} would overwrite the input {sources[identity]}")
        if identity in output_identities:
            raise CompletionError(f"two outputs would both be written to {output}")
        output_identities.add(identity)


def _get_file_identity(path: Path) -> Hashable:
    # Resolving comes first: "new/../scan.ply" does not exist until writing has created the directory.
    path = path.resolve()
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path
