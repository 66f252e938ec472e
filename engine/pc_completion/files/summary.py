"""The pose, size, volume and confidence of completed objects, as JSON."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial.transform import Rotation

from pc_completion.files.writing import write_file
from pc_completion.lazy_property import compute_properties

if TYPE_CHECKING:
    from pc_completion.postprocessing.completion import Completion


def summarise_completion(completion: "Completion") -> dict[str, Any]:
    """Return a completion's JSON values, in its frame and in metres. What it does not have is None."""
    inferred_confidence = completion.confidence[~completion.observed]
    summary: dict[str, Any] = dict.fromkeys(("position", "orientation", "size", "volume", "confidence"))
    if (box := completion.box) is not None:
        quaternion = Rotation.from_matrix(box.rotation).as_quat()
        summary["position"] = box.centre.tolist()
        summary["orientation"] = dict(zip("xyzw", quaternion.tolist(), strict=True))
        summary["size"] = box.size.tolist()
    if (mesh := completion.mesh) is not None:
        # Signed tetrahedra about a nearby apex, which keeps the precision in map coordinates.
        corners = (mesh.vertices - mesh.vertices.mean(axis=0, dtype=np.float64))[mesh.faces]
        summary["volume"] = float(np.linalg.det(corners).sum() / 6)
    if len(inferred_confidence):
        summary["confidence"] = float(inferred_confidence.mean())
    return summary | {
        "observed_point_count": len(completion.points) - len(inferred_confidence),
        "inferred_point_count": len(inferred_confidence),
        "skipped": completion.skipped,
    }


def write_summary(
    path: Path, completions: Sequence["Completion"], labels: Sequence[int], sources: Sequence[str]
) -> None:
    """Write `{"objects": [...]}` atomically, with each completion's source file, label and summary."""
    compute_properties(completions, "box", "mesh")
    objects = [
        {"source": source, "label": label, **summarise_completion(completion)}
        for completion, label, source in zip(completions, labels, sources, strict=True)
    ]
    write_file(path, json.dumps({"objects": objects}, indent=2).encode() + b"\n")
