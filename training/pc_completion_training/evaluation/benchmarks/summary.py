"""The benchmarks' averaging protocols: by class, by subset and overall."""

from typing import Any

from pc_completion_training.datasets import Benchmark
from pc_completion_training.evaluation.scores import (
    Metrics,
    Score,
    compute_mean_metrics,
    compute_mean_score,
    group_scores,
    select_worst,
)

WORST_SAMPLE_COUNT = 10


def _compute_sample_mean(scores: list[Score]) -> Metrics:
    mean = compute_mean_score(scores)
    if "consistency" in mean:
        # KITTI's protocol averages over each car's frames first.
        car_means = map(compute_mean_score, group_scores(scores, "shape").values())
        mean["consistency"] = compute_mean_metrics(car_means)["consistency"]
    return mean


def _summarise_subset(scores: list[Score], average: str) -> dict[str, Any]:
    classes = dict(sorted(group_scores(scores, "class").items()))
    means = {name: _compute_sample_mean(members) for name, members in classes.items()}
    averages = {
        "sample_mean": _compute_sample_mean(scores),
        "class_mean": compute_mean_metrics(means.values()),
    }
    return {
        **averages[average],
        "samples": len(scores),
        **averages,
        "classes": {name: {**means[name], "samples": len(members)} for name, members in classes.items()},
    }


def summarise_scores(scores: list[Score], benchmark: Benchmark) -> dict[str, Any]:
    """Average `scores` by the protocol of `benchmark`.

    Returns:
        The overall metrics, which weight all subsets equally as the papers do, and `samples`, `sample_mean`,
        `class_mean`, `classes`, `sets` and `worst`.
    """
    subsets = {
        name: _summarise_subset(members, benchmark.average)
        for name, members in group_scores(scores, "set").items()
    }
    averages = {
        average: compute_mean_metrics(subset[average] for subset in subsets.values())
        for average in ("sample_mean", "class_mean")
    }
    return {
        **_summarise_subset(scores, benchmark.average),
        **averages[benchmark.average],
        **averages,
        "sets": subsets,
        "worst": [
            {"name": score.name, "class": score.tags["class"], "set": score.tags["set"], **score.metrics}
            for score in select_worst(scores, benchmark.headline, WORST_SAMPLE_COUNT)
        ],
    }
