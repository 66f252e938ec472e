"""Length units that a file's header states."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from pc_completion.errors import CompletionError
from pc_completion.files.cloud import Cloud

US_SURVEY_FOOT = 1200 / 3937
_METRIC_PREFIXES = {
    "": 1.0,
    "kilo": 1e3,
    "deci": 0.1,
    "centi": 0.01,
    "milli": 1e-3,
    "micro": 1e-6,
    "nano": 1e-9,
}
METRES_PER_UNIT = {
    **{
        f"{prefix}{stem}": scale
        for prefix, scale in _METRIC_PREFIXES.items()
        for stem in ("metre", "metres", "meter", "meters")
    },
    **{"m": 1.0, "km": 1e3, "dm": 0.1, "cm": 0.01, "mm": 1e-3, "nm": 1e-9},
    **dict.fromkeys(("um", "\u00b5m", "\u03bcm", "micron", "microns"), 1e-6),
    **dict.fromkeys(("in", "inch", "inches"), 0.0254),
    **dict.fromkeys(("ft", "foot", "feet"), 0.3048),
    **dict.fromkeys(("usft", "ftus", "us-ft", "us survey foot", "us survey feet"), US_SURVEY_FOOT),
    **dict.fromkeys(("yd", "yard", "yards"), 0.9144),
}
# "units: mm", "Unit = inches", "comment length units mm", "coordinates in mm"
_UNIT_STATEMENT = re.compile(
    r"\W*(comment |obj_info )?((length|linear|distance|coordinate)[ _])?units?(?P<operator>\s*[:=]|\W)"
    r"\W*(?P<unit>[^\W\d]+( survey \w+)?)"
    r"|.*\b(coordinates|dimensions|xyz|z|values)( are)? in (?P<trailing_unit>\w+)"
)


def get_metres_per_unit(unit: str) -> float:
    """Return the length in metres of a unit given by its lower-case name or symbol."""
    if unit not in METRES_PER_UNIT:
        raise CompletionError(
            f"the header states the unit {unit!r}, expected a length such as m, mm, in or ft"
        )
    return METRES_PER_UNIT[unit]


def find_stated_scale(header_lines: Iterable[str]) -> float:
    """Return the metres per unit that a title or comment line states, or 1 if none does."""
    for line in header_lines:
        if match := _UNIT_STATEMENT.match(line[:200].lower()):
            unit = match["unit"] or match["trailing_unit"]
            # Without a colon or an equals sign, an unknown word may be part of an ordinary sentence.
            if unit in METRES_PER_UNIT or (match["operator"] or "").endswith((":", "=")):
                return get_metres_per_unit(unit)
    return 1.0


def scale_cloud(cloud: Cloud, metres_per_unit: float | Sequence[float]) -> Cloud:
    """Convert a cloud to metres, given one scale or one per axis."""
    if np.all(np.equal(metres_per_unit, 1)):
        return cloud
    return replace(cloud, points=(cloud.points * np.asarray(metres_per_unit)).astype(cloud.points.dtype))
