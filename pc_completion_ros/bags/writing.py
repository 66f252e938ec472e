"""Create bags atomically, and add topics to them."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from rosbags.interfaces import (
    Connection,
    ConnectionExtRosbag2,
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import StoragePlugin, Writer

from pc_completion.atomic import reserve_temporary_path
from pc_completion.errors import CompletionError
from pc_completion_ros.bags import BAG_FILE_SUFFIXES
from pc_completion_ros.bags.messages import TYPESTORE

# The newest format that every release of Humble's rosbag2 can parse. Later distributions read it too.
_BAG_VERSION: Final = 8
# Bags from before Iron hold no type hashes, but rosbags needs one to write a topic.
_UNKNOWN_TYPE_HASH = "RIHS01_" + "0" * 64


@contextmanager
def create_bag(path: Path, sqlite: bool = True) -> Iterator[Writer]:
    """Yield a writer whose bag appears at `path` only if the block succeeds.

    Args:
        path: A new directory, or a new .mcap or .db3 file.
        sqlite: Whether a directory uses SQLite storage, which stock Humble can play, and not MCAP.

    Raises:
        CompletionError: `path` exists, or cannot be written.
    """
    if path.exists():
        raise CompletionError(f"{path} exists already, and a bag is never overwritten")
    is_single_file = path.suffix in BAG_FILE_SUFFIXES
    sqlite = path.suffix == ".db3" if is_single_file else sqlite
    try:
        with reserve_temporary_path(path) as temporary_directory:
            bag_directory = temporary_directory / (path.stem if is_single_file else path.name)
            storage_plugin = StoragePlugin.SQLITE3 if sqlite else StoragePlugin.MCAP
            writer = Writer(bag_directory, version=_BAG_VERSION, storage_plugin=storage_plugin)
            # rosbags writes null for empty custom data, and rosbag2 requires a map.
            writer.set_custom_data("written_by", "pc_completion_ros")
            with writer:
                yield writer
            (bag_directory / path.name if is_single_file else bag_directory).rename(path)
    except (OSError, sqlite3.Error) as error:
        raise CompletionError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from error


def add_topic(writer: Writer, topic: str, message_type: str, latched: bool = False) -> Connection:
    """Add a reliable topic of a type in `TYPESTORE`. A latched topic is transient-local."""
    unlimited = QosTime(0, 0)
    qos = Qos(
        history=QosHistory.KEEP_LAST,
        depth=10,
        reliability=QosReliability.RELIABLE,
        durability=QosDurability.TRANSIENT_LOCAL if latched else QosDurability.VOLATILE,
        deadline=unlimited,
        lifespan=unlimited,
        liveliness=QosLiveliness.AUTOMATIC,
        liveliness_lease_duration=unlimited,
        avoid_ros_namespace_conventions=False,
    )
    return writer.add_connection(topic, message_type, typestore=TYPESTORE, offered_qos_profiles=[qos])


def copy_topic(writer: Writer, source: Connection) -> Connection:
    """Return the connection of `writer` that equals `source`, a connection of another bag. Add it if new."""
    assert isinstance(source.ext, ConnectionExtRosbag2)
    key = source.topic, source.msgtype, source.ext
    for connection in writer.connections:
        if (connection.topic, connection.msgtype, connection.ext) == key:
            return connection
    definition, type_hash = source.msgdef.data, source.digest
    if source.msgtype in TYPESTORE.types:
        definition = definition or TYPESTORE.generate_msgdef(source.msgtype, ros_version=2)[0]
        type_hash = type_hash or TYPESTORE.hash_rihs01(source.msgtype)
    return writer.add_connection(
        source.topic,
        source.msgtype,
        msgdef=definition,
        rihs01=type_hash or _UNKNOWN_TYPE_HASH,
        serialization_format=source.ext.serialization_format,
        offered_qos_profiles=source.ext.offered_qos_profiles,
    )
