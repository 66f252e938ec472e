"""`pc-completion sample-bag`: a simulated recording with ground truth."""

from pathlib import Path
from typing import Annotated

import typer

_SEGMENTER_LATENCY_SECONDS = 0.1
_BODY_FRAME = "base_link"
# The pose of an optical frame in a body frame, whose x axis is forward and z axis up (REP 103).
_OPTICAL_POSE = ((0, 0, 1, 0), (-1, 0, 0, 0), (0, -1, 0, 0), (0, 0, 0, 1))


def sample_bag(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A new bag: a directory, or an .mcap or .db3 file.")
    ],
    frames: Annotated[int, typer.Option(min=1, help="The number of clouds, at 2 Hz.")] = 20,
) -> None:
    """Write a bag of a camera circling a table: segmented clouds, TF and ground truth."""
    import numpy as np

    from pc_completion.records import pack_objects
    from pc_completion_ros.bags import INPUT_TOPIC, TRUTH_TOPIC
    from pc_completion_ros.bags.messages import (
        CLOUD_TYPE,
        TF_TYPE,
        create_header,
        encode_cloud,
        encode_transform,
    )
    from pc_completion_ros.bags.writing import add_topic, create_bag
    from pc_completion_ros.cli.scene import (
        OPTICAL_FRAME,
        WORLD_FRAME,
        create_tabletop,
        sample_outer_surface,
        simulate_sequence,
    )
    from pc_completion_ros.conversions.stamps import SECOND

    optical_pose = np.array(_OPTICAL_POSE, float)
    surfaces = [sample_outer_surface(mesh) for mesh in create_tabletop()]
    with create_bag(output) as bag:
        static_tf, tf = add_topic(bag, "/tf_static", TF_TYPE, latched=True), add_topic(bag, "/tf", TF_TYPE)
        inputs, truths = add_topic(bag, INPUT_TOPIC, CLOUD_TYPE), add_topic(bag, TRUTH_TOPIC, CLOUD_TYPE)
        for index, view in enumerate(simulate_sequence(frames)):
            stamp = view.stamp
            if index == 0:
                bag.write(static_tf, stamp, encode_transform(stamp, _BODY_FRAME, OPTICAL_FRAME, optical_pose))
            body_pose = view.camera.pose @ optical_pose.T
            bag.write(tf, stamp, encode_transform(stamp, WORLD_FRAME, _BODY_FRAME, body_pose))
            visible_labels = [label for label in np.unique(view.records["label"]).tolist() if label]
            ground_truth = pack_objects(
                visible_labels,
                [
                    view.camera.from_world(surfaces[label - 1] + view.offsets[label - 1])
                    for label in visible_labels
                ],
            )
            header = create_header(stamp, OPTICAL_FRAME)
            recording_time = stamp + round(_SEGMENTER_LATENCY_SECONDS * SECOND)
            bag.write(inputs, recording_time, encode_cloud(header, view.records))
            bag.write(truths, recording_time, encode_cloud(header, ground_truth))
    print(f"Wrote {output}")
