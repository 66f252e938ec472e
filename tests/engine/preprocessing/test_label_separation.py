import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pc_completion.errors import CompletionError
from pc_completion.preprocessing.labels import split_by_label
from tests.engine.tabletop import CAMERA_POSITION, render_tabletop, transform_to_table

POINTS, LABELS = render_tabletop()
CYLINDER = POINTS[LABELS == 2]
LARGEST_FIRST = sorted((POINTS[label == LABELS] for label in (1, 2, 3)), key=len, reverse=True)


def split_one_label(points, label=1, **options):
    return split_by_label(points, np.full(len(points), label, np.uint32), **options)


def test_binary_mask_with_several_blobs_gives_several_objects():
    mask = np.where(LABELS > 0, 255, 0).astype(np.uint8)
    segments = split_by_label(POINTS, mask, organised=True, colours=LABELS)
    assert segments.labels == [255, 256, 257]
    np.testing.assert_equal(segments.objects, LARGEST_FIRST)
    for points, colours in zip(segments.objects, segments.colours, strict=True):
        assert_array_equal(points, POINTS[colours[0] == LABELS])


def test_objects_are_separated_without_a_background():
    np.testing.assert_equal(split_one_label(POINTS[LABELS > 0]).objects, LARGEST_FIRST)


def test_objects_are_separated_in_a_map_frame():
    offset = np.array([500_000, 4_649_776, 100])
    points = transform_to_table(POINTS) + offset
    segments = split_by_label(points, np.sign(LABELS), organised=True, sensor=CAMERA_POSITION + offset)
    assert list(map(len, segments.objects)) == list(map(len, LARGEST_FIRST))


@pytest.mark.parametrize("offset", [(0, 0, 0), (3, 0, 0.02), (500_000, 4_649_776, 100)])
def test_origin_of_a_world_frame_is_not_taken_for_the_sensor(offset):
    points, labels = render_tabletop([(0.2, 0, 0.16, 0.05), (-0.15, 0, 0.08, 0.25)])
    assert split_by_label(transform_to_table(points) + offset, labels, organised=True).labels == [1, 2]
    distant_pair = transform_to_table(np.concatenate([CYLINDER, np.add(CYLINDER, (1, 0, 0))])) + offset
    assert list(map(len, split_one_label(distant_pair).objects)) == [len(CYLINDER)] * 2


def test_new_labels_are_unused_and_fit_32_bits():
    segments = split_by_label(POINTS, np.array([0, 1, 2, 1])[LABELS], organised=True, ignored_labels=[3])
    assert segments.labels == [1, 2, 4]
    assert split_one_label(POINTS[LABELS > 0], 2**32 - 2).labels == [1, 2, 2**32 - 2]


def test_separated_objects_count_towards_max_objects():
    with pytest.raises(CompletionError, match="3 objects, and max_objects is 2"):
        split_one_label(POINTS[LABELS > 0], max_objects=2)


def test_unlabelled_cloud_is_never_separated():
    assert split_by_label(POINTS[LABELS > 0], None).labels == [0]


def test_occluded_object_stays_together():
    points, labels = render_tabletop([(0.2, 0, 0.16, 0.05), (-0.15, 0, 0.08, 0.25)])
    columns = np.flatnonzero((labels == 1).any(axis=0))
    assert np.diff(columns).max() > 0.6 * np.ptp(columns)
    assert split_by_label(points, labels, organised=True).labels == [1, 2]


@pytest.mark.parametrize("missing_fraction", [0.2, 0.35, 0.5])
def test_object_with_a_missing_band_stays_together(missing_fraction):
    heights = transform_to_table(CYLINDER)[:, 2] / 0.18
    assert split_one_label(CYLINDER[np.abs(heights - 0.5) > missing_fraction / 2]).labels == [1]


def test_mask_bleed_on_the_wall_is_not_an_object():
    is_edge = np.abs(CYLINDER[:, 0]) > 0.028
    points = np.concatenate([CYLINDER, CYLINDER[is_edge] * (2.1, 2, 2)])
    assert is_edge.mean() > 0.12 and split_one_label(points).labels == [1]


def test_outlier_cluster_is_not_an_object():
    assert split_one_label(np.concatenate([CYLINDER, np.add(CYLINDER[::25], (0.6, 0, 0.5))])).labels == [1]


def test_lidar_rings_of_a_pole_stay_together():
    angles, heights = np.meshgrid(np.linspace(-1.4, 1.4, 40), [-0.6, -0.2, 0.2, 0.6])
    points = np.stack([10 - 0.15 * np.cos(angles), 0.15 * np.sin(angles), heights], axis=-1)
    assert split_one_label(points.reshape(-1, 3)).labels == [1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(20))
def test_random_clusters_are_partitioned_without_loss(seed):
    random = np.random.default_rng(seed)
    clusters = [
        random.normal(
            random.uniform(-1, 1, 3), random.choice([0, 0.01, 0.1], 3), (random.integers(1, 200), 3)
        )
        for _ in range(random.integers(1, 8))
    ]
    points = np.concatenate(clusters)
    segments = split_one_label(points, 0)
    assert segments.labels == list(range(len(segments.objects)))
    assert len(segments.objects[0]) == max(map(len, segments.objects))
    assert sorted(np.concatenate(segments.objects).tolist()) == sorted(points.tolist())


def test_real_objects_are_not_separated(shared_data):
    """These masks bleed, and shiny lids have no returns."""
    paths = sorted((shared_data / "clutter" / "scenes").glob("*.npz"))
    assert paths
    for path in paths:
        with np.load(path) as frame:
            depth, labels, intrinsics = frame["depth"], frame["labels"], frame["intrinsics"]
        rows, columns = np.indices(depth.shape)
        points = (
            np.stack([columns, rows, np.ones_like(rows)], -1) @ np.linalg.inv(intrinsics).T * depth[..., None]
        )
        segments = split_by_label(points, labels, organised=True)
        assert segments.labels == np.unique(labels[depth > 0])[1:].tolist(), path.name
        assert segments.warnings == () and "unsegmented" in split_by_label(points, None).warnings[0]
