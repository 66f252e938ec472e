"""Class names and scores, which accompany a labelled cloud as a vision_msgs/Detection2DArray."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

CLASSES_TOPIC_SUFFIX = "/classes"
"""Appended to the name of the cloud's topic."""


@dataclass(frozen=True)
class ObjectClass:
    """A detector's class name for one object, and its score."""

    name: str
    score: float


def get_best_class(detection: Any) -> ObjectClass | None:
    """Return the hypothesis of a vision_msgs/Detection2D with the highest score, or None if it has none."""
    best = max((result.hypothesis for result in detection.results), key=lambda h: h.score, default=None)
    return None if best is None else ObjectClass(best.class_id, best.score)


def read_classes(message: Any) -> dict[int, ObjectClass]:
    """Return the class of each label in a Detection2DArray whose detection ids are labels."""
    return {
        int(detection.id): object_class
        for detection in message.detections
        if detection.id.isdecimal()
        and len(detection.id) <= 10
        and (object_class := get_best_class(detection))
    }


def create_classes_message(header: Any, classes: Mapping[int, ObjectClass]) -> Any:
    """Create the Detection2DArray for the cloud with `header`. Requires vision_msgs."""
    from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesis, ObjectHypothesisWithPose

    detections = [
        Detection2D(
            header=header,
            id=str(label),
            results=[
                ObjectHypothesisWithPose(hypothesis=ObjectHypothesis(class_id=item.name, score=item.score))
            ],
        )
        for label, item in classes.items()
    ]
    return Detection2DArray(header=header, detections=detections)
