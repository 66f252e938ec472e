"""Write and read small bags. Needs no ROS."""

from pc_completion_ros.bags.messages import CLOUD_TYPE, TF_TYPE, decode_message, encode_cloud
from pc_completion_ros.bags.reading import open_bag
from pc_completion_ros.bags.writing import add_topic, create_bag
from tests.ros.images import create_header

INPUT, RESULT, TRUTH = "/segmented_objects", "/completed_objects", "/ground_truth"


def write_bag(path, entries):
    """Write (topic, stamp in seconds, records or serialised data[, recording time in seconds]) entries."""
    with create_bag(path) as bag:
        connections = {
            topic: add_topic(bag, topic, TF_TYPE if topic.startswith("/tf") else CLOUD_TYPE)
            for topic in sorted({entry[0] for entry in entries})
        }
        for topic, seconds, contents, *recording_time in entries:
            is_serialised = isinstance(contents, bytes | memoryview)
            data = contents if is_serialised else encode_cloud(create_header(seconds), contents)
            bag.write(connections[topic], round((recording_time or [seconds])[0] * 1e9), data)
    return path


def read_bag_messages(path):
    """Return (topic, recording time, data) for every message."""
    with open_bag(path) as reader:
        return [(connection.topic, time, bytes(data)) for connection, time, data in reader.messages()]


def read_bag_clouds(path, topic):
    return [decode_message(data) for name, _, data in read_bag_messages(path) if name == topic]
