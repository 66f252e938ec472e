"""Open bags and iterate over their messages. Every error names the bag and a remedy."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import yaml
from rich.console import Console
from rich.progress import track
from rosbags.interfaces import Connection
from rosbags.rosbag2 import Reader
from rosbags.rosbag2.reader import DirectoryReader
from rosbags.rosbag2.storage_mcap import McapReader, Schema
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Reader

from pc_completion.errors import CompletionError
from pc_completion_ros.bags import COMPRESSED_FILE_SUFFIXES, ROS1_BAG_SUFFIXES

RecordedMessage = tuple[Connection, int, bytes]
"""A message's connection, recording time in nanoseconds, and serialised data."""

_KNOWN_SCHEMA_ENCODINGS = ("ros2msg", "ros2idl", "omgidl")


class _SchemaTable(dict[int, Schema]):
    def __setitem__(self, key: int, schema: Schema) -> None:
        is_known = schema.encoding in _KNOWN_SCHEMA_ENCODINGS
        super().__setitem__(key, schema if is_known else schema._replace(encoding="", data=""))


class _McapReader(McapReader):
    """Treats a schema of any other encoding as absent. rosbag2 writes "unknown" for a type that it lacks."""

    def __init__(self, path: Any) -> None:
        super().__init__(path)
        self.schemas = _SchemaTable()


class _Sqlite3Reader(Sqlite3Reader):
    """Hides message definitions of an unknown encoding, like `_McapReader`."""

    def _open(self) -> None:
        import apsw

        def hide_unknown_definitions(connection: apsw.Connection) -> None:
            if connection.table_exists("main", "message_definitions"):
                connection.execute(
                    "CREATE TEMP VIEW message_definitions AS SELECT * FROM main.message_definitions "
                    "WHERE encoding IN ('ros2msg', 'ros2idl')"
                )

        # rosbags reads the definitions through a connection that it does not expose.
        apsw.connection_hooks.append(hide_unknown_definitions)
        try:
            super()._open()
        finally:
            apsw.connection_hooks.remove(hide_unknown_definitions)


class _DirectoryReader(DirectoryReader):
    STORAGE_PLUGINS = {"mcap": _McapReader, "sqlite3": _Sqlite3Reader}  # noqa: RUF012


class _Reader(Reader):
    STORAGE_PLUGINS = {"dir": _DirectoryReader, ".mcap": _McapReader, ".db3": _Sqlite3Reader}  # noqa: RUF012


@contextmanager
def open_bag(path: Path) -> Iterator[Reader]:
    """Open a rosbag2 directory, or an .mcap or .db3 file.

    Raises:
        CompletionError: `path` is not such a bag, or is damaged.
    """
    _check_bag_path(path)
    with _convert_read_errors(path):
        reader = _Reader(path)
        reader.open()
    with closing(reader):
        yield reader


def iterate_messages(
    reader: Reader, connections: Sequence[Connection], progress_label: str | None = None
) -> Iterator[RecordedMessage]:
    """Yield the messages of `connections` in recording order, with a progress bar if it has a label."""
    # rosbags reads every connection if the list is empty.
    if not connections:
        return
    messages = reader.messages(connections)
    with _convert_read_errors(Path(str(reader.path))):
        if progress_label is None:
            yield from messages
        else:
            message_count = sum(connection.msgcount for connection in connections)
            console = Console(stderr=True)
            yield from track(
                messages, progress_label, message_count, console=console, disable=not console.is_terminal
            )


def is_sqlite_bag(path: Path) -> bool:
    """Return whether the bag at `path` uses SQLite storage, and not MCAP."""
    return path.suffix == ".db3" or any(path.glob("*.db3*"))


def _check_bag_path(path: Path) -> None:
    if not path.exists():
        raise CompletionError(f"the bag {path} does not exist")
    if path.is_dir():
        if not (path / "metadata.yaml").exists():
            raise CompletionError(
                f"{path} has no metadata.yaml, so its recording was interrupted: name a file inside it, or "
                "run `ros2 bag reindex`, after `mcap recover` if an MCAP file is damaged"
            )
    elif path.name.lower().endswith(ROS1_BAG_SUFFIXES):
        raise CompletionError(
            f"{path} is a ROS 1 bag: convert it with `rosbags-convert --src {path} --dst DIRECTORY`"
        )
    elif path.name.endswith(COMPRESSED_FILE_SUFFIXES) or _has_compressed_messages(path):
        raise CompletionError(f"{path} is part of a compressed bag: name its directory, {path.parent}")


def _has_compressed_messages(path: Path) -> bool:
    """Return whether a metadata.yaml beside the file `path` lists it, and declares message compression."""
    try:
        metadata = yaml.safe_load(path.with_name("metadata.yaml").read_bytes())["rosbag2_bagfile_information"]
        file_names = [Path(name).name for name in metadata["relative_file_paths"]]
        return path.name in file_names and str(metadata["compression_mode"]).lower() == "message"
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return False


@contextmanager
def _convert_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CompletionError(f"cannot read the bag {path}: {error}") from error
    # Damaged data raises the errors of rosbags, zstd, lz4, SQLite, struct and the text decoders.
    except Exception as error:
        remedy = "`sqlite3 FILE .recover`" if is_sqlite_bag(path) else "`mcap recover`"
        raise CompletionError(
            f"cannot read the bag {path}: {str(error).rstrip('.') or type(error).__name__}. "
            f"If it is damaged, {remedy} salvages its intact messages"
        ) from error
