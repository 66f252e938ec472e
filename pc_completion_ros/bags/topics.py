"""Find the PointCloud2 topics of a bag by name."""

from rosbags.interfaces import Connection
from rosbags.rosbag2 import Reader

from pc_completion.errors import CompletionError
from pc_completion_ros.bags import INPUT_TOPIC, RESULT_TOPIC, SCENE_TOPIC, TRUTH_TOPIC
from pc_completion_ros.bags.messages import CLOUD_TYPE


def list_cloud_topics(reader: Reader) -> list[str]:
    """Return the sorted names of the PointCloud2 topics."""
    return sorted({connection.topic for connection in reader.connections if connection.msgtype == CLOUD_TYPE})


def get_connections(reader: Reader, *topics: str | None) -> list[Connection]:
    """Return the connections of `topics`."""
    return [connection for connection in reader.connections if connection.topic in topics]


def find_cloud_topic(reader: Reader, name: str) -> str | None:
    """Return the topic `name`, or else the only topic that is `name` in a namespace, or else None."""
    name, topics = "/" + name.lstrip("/"), list_cloud_topics(reader)
    matches = [name] if name in topics else [topic for topic in topics if topic.endswith(name)]
    return matches[0] if len(matches) == 1 else None


def require_cloud_topic(reader: Reader, name: str) -> str:
    """Return the result of `find_cloud_topic`, or raise CompletionError if there is none."""
    if topic := find_cloud_topic(reader, name):
        return topic
    topics = ", ".join(list_cloud_topics(reader)) or "none"
    raise CompletionError(f"{reader.path} has no PointCloud2 topic {name}; name one of its topics: {topics}")


def select_input_topic(reader: Reader, requested_topic: str | None) -> str:
    """Return `requested_topic`, or else the only possible input topic, or else `segmented_objects`."""
    candidates = [
        topic
        for topic in list_cloud_topics(reader)
        if not topic.endswith(TRUTH_TOPIC) and f"{RESULT_TOPIC}/" not in f"{topic}/"
    ]
    if len(candidates) > 1:
        candidates = [topic for topic in candidates if not topic.endswith(SCENE_TOPIC)]
    return require_cloud_topic(
        reader, requested_topic or (candidates[0] if len(candidates) == 1 else INPUT_TOPIC)
    )
