"""Types and helpers shared by the benchmark readers. A reader returns lazily loaded samples."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pc_completion.errors import CompletionError
from pc_completion.files import read_cloud
from pc_completion_plugins.farthest_point_sampling.cpu import sample_farthest_indices

# The unpadded partial cloud (N, 3) and the ground truth (M, 3), or None where there is none. Both float32.
CloudPair = tuple[np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class Sample:
    """One lazily loaded benchmark sample.

    Attributes:
        name: Identifier, unique within its subset.
        category: Class name.
        shape: Identifier shared by all views of one object.
        load: Loads the clouds in the benchmark's frame. All randomness comes from its argument.
    """

    name: str
    category: str
    shape: str
    load: Callable[[np.random.Generator], CloudPair]

    def load_with_truth(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Call `load` with `rng`, and raise `CompletionError` if the sample has no ground truth."""
        partial, ground_truth = self.load(rng)
        if ground_truth is None:
            raise CompletionError(f"sample {self.name} has no ground truth")
        return partial, ground_truth


# A benchmark's subsets by name, such as its difficulty levels.
Subsets = dict[str, list[Sample]]
DEFAULT_SUBSET = "all"


def select_one_per_shape(samples: list[Sample]) -> list[Sample]:
    """Return the last of `samples` for each distinct `Sample.shape`."""
    return list({sample.shape: sample for sample in samples}.values())


@dataclass(frozen=True)
class DatasetLayout:
    """The published directory layout of a data set.

    Attributes:
        title: Name of the data set in error messages.
        root_names: Usual names of its root directory. The user may pass the root or its parent.
        contents: Description of the files under the root.
        source: Where to download it.
    """

    title: str
    root_names: tuple[str, ...]
    contents: str
    source: str

    def create_error(self, cause: str) -> CompletionError:
        """Return an error that states `cause`, the expected layout and the download source."""
        return CompletionError(
            f"{cause}. The {self.title} directory must contain: {self.contents}. "
            f"Download it from {self.source}"
        )

    def find_path(self, directory: Path, *patterns: str) -> Path:
        """Return the first match of the glob `patterns` in `directory` or in one of its `root_names`."""
        for root in (directory, *(directory / name for name in self.root_names)):
            for pattern in patterns:
                for match in sorted(root.glob(pattern)):
                    return match
        raise self.create_error(f"{directory} has no {' or '.join(patterns)}")

    def require_files(self, paths: Iterable[Path]) -> None:
        """Raise `CompletionError` if any of `paths` is missing, so that a long run fails at its start."""
        missing_paths = [path for path in paths if not path.is_file()]
        if missing_paths:
            suffix = f", with {len(missing_paths) - 1} more" if missing_paths[1:] else ""
            raise self.create_error(f"{missing_paths[0]} is missing{suffix}")


def validate_points(points: np.ndarray, source: object) -> np.ndarray:
    """Check that an array is a non-empty, finite point cloud.

    Args:
        points: Array to check.
        source: File or sample to name in the error.

    Returns:
        (N, 3) contiguous float32 points.
    """
    if points.ndim != 2 or points.shape[1] != 3 or not len(points):
        raise CompletionError(f"{source}: points have shape {points.shape}, expected (N, 3) with N > 0")
    if non_finite_count := np.count_nonzero(~np.isfinite(points)):
        raise CompletionError(f"{source}: {non_finite_count} coordinates are not finite")
    return np.ascontiguousarray(points, np.float32)


def read_points(path: Path) -> np.ndarray:
    """Read the cloud file at `path` as (N, 3) float32 points."""
    return validate_points(read_cloud(path), path)


def downsample_farthest(points: np.ndarray, count: int) -> np.ndarray:
    """Reduce `points` (N, 3) to at most `count` by farthest point sampling. Safe in forked workers."""
    if len(points) <= count:
        return points
    return points[sample_farthest_indices(np.ascontiguousarray(points, np.float32), count)]


def downsample_random(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Reduce `points` (N, 3) to at most `count`, drawn from `rng`. A smaller cloud is returned unchanged."""
    return points if len(points) <= count else points[rng.choice(len(points), count, replace=False)]
