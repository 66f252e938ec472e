"""Per-sample scores, and their grouping and averaging."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

Metrics = dict[str, float]


@dataclass(frozen=True)
class Score:
    """The metrics of one sample.

    Attributes:
        name: The sample's name.
        metrics: Values by metric name. A metric that is undefined for the sample is absent.
        tags: Values to group by, such as the method, class or label.
    """

    name: str
    metrics: Metrics
    tags: dict[str, Any] = field(default_factory=dict)


def compute_mean_metrics(rows: Iterable[Mapping[str, float]]) -> Metrics:
    """Return each metric's mean over those of `rows` that have it."""
    columns = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            columns[name].append(value)
    return {name: fmean(values) for name, values in columns.items()}


def compute_mean_score(scores: Iterable[Score]) -> Metrics:
    """Return each metric's mean over those of `scores` that have it."""
    return compute_mean_metrics(score.metrics for score in scores)


def group_scores(scores: Iterable[Score], tag: str) -> dict[Any, list[Score]]:
    """Group `scores` by the value of `tag`, in order of first occurrence."""
    groups = defaultdict(list)
    for score in scores:
        groups[score.tags[tag]].append(score)
    return dict(groups)


def group_by_name(scores: Iterable[Score], tag: str) -> dict[str, dict[Any, Metrics]]:
    """Return the metrics of `scores` by sample name, and then by the value of `tag`."""
    index: dict[str, dict[Any, Metrics]] = {}
    for score in scores:
        index.setdefault(score.name, {})[score.tags[tag]] = score.metrics
    return index


def select_worst(scores: Iterable[Score], metric: str, count: int) -> list[Score]:
    """Return the `count` scores with the largest value of the error `metric`, in descending order."""
    return sorted(scores, key=lambda score: -score.metrics[metric])[:count]
