"""Arrangements of objects for the tracking tests. Needs no ROS."""

import numpy as np

from tests.ros.cloud_bytes import create_labelled_cloud, sample_visible_side


def create_object_grid(object_count, point_count=200):
    """Return objects in rows of ten, 0.3 m apart, in front of a camera at the origin."""
    return [
        sample_visible_side(
            point_count, (0.3 * (index % 10) - 1.35, 0.3 * (index // 10) - 1.35, 3.0), seed=index
        )
        for index in range(object_count)
    ]


def combine_objects(objects, labels=None):
    """Return one unorganised cloud. By default, the labels count from 1."""
    labels = range(1, len(objects) + 1) if labels is None else labels
    return create_labelled_cloud(np.concatenate(objects), np.repeat(labels, list(map(len, objects))))
