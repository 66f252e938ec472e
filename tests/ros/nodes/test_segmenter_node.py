"""The running segmenter node."""

import numpy as np

from pc_completion_ros.conversions.point_cloud import read_segments
from pc_completion_ros.nodes.local import LocalNode
from pc_completion_ros.settings import Settings
from tests.engine.images.frames import LABELS, POINTS
from tests.ros.cloud_bytes import EMPTY, MALFORMED, XYZ, create_raw_cloud
from tests.ros.running import create_message


def test_objects_background_and_colours_are_published():
    with LocalNode(program=("-m", "pc_completion_ros.segmenter_node"), timeout=300) as node:
        clouds = []
        node.subscribe(clouds.append, "segmented_objects")
        publisher = node.create_publisher("cloud")

        def segment_cloud(raw_cloud):
            clouds.clear()
            publisher.publish(message := create_message(raw_cloud))
            [cloud] = node.wait_until(lambda: clouds, "a segmented cloud")
            assert (cloud.header, cloud.width) == (message.header, message.width)
            return read_segments(cloud, Settings())

        publisher.publish(create_message(MALFORMED["short buffer"][0]))
        node.wait_until(lambda: "the buffer is too short" in node.log, "the rejection")
        assert segment_cloud(EMPTY["no points"]).labels == []
        for height in (len(POINTS), 1):
            fields = (*XYZ, ("rgba", 12, "u4"))
            segments = segment_cloud(
                create_raw_cloud(POINTS.reshape(-1, 3), fields, height=height, rgba=LABELS.ravel())
            )
            # Each point's colour is its true label.
            assert sorted(np.median(colours) for colours in segments.colours) == [1, 2, 3]
            assert len(segments.background) + sum(map(len, segments.objects)) == LABELS.size

        burst = [create_message(create_raw_cloud(POINTS.reshape(-1, 3)[::4], XYZ)) for _ in range(20)]

        def publish_burst():
            for message in burst:
                publisher.publish(message)
            node.wait_until(lambda: clouds and clouds[-1].header == burst[-1].header, "the latest cloud")
            clouds.clear()
            return "Dropped (1 so far): overload" in node.log

        node.wait_until(publish_burst, "a dropped cloud")
        node.process.terminate()
        assert node.process.wait(60) == 0
