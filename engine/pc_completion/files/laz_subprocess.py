"""Decompress LAZ points in a child process with limits on its memory and CPU time.

lazrs trusts the sizes in the compressed data. With corrupt ones it fills gigabytes, panics or aborts its
process. The child runs this file as a script, so the file imports nothing from the package.
"""

import resource
import signal
import subprocess
import sys
from pathlib import Path

# The child's address space may exceed twice the file size by this much.
MEMORY_MARGIN_BYTES = 1 << 28
BATCH_BYTES = 1 << 22
BATCH_TIMEOUT_CPU_SECONDS = 10.0


def decompress_points(
    path: Path, data_offset: int, point_count: int, point_size: int, laszip_record: bytes
) -> bytes:
    """Return `point_count` records of `point_size` bytes from the compressed data at byte `data_offset`.

    Raises:
        ValueError: The data is truncated or corrupt, or `laszip_record` does not describe it.
    """
    command = [sys.executable, __file__, *map(str, (path, data_offset, point_count, point_size))]
    result = subprocess.run(command, input=laszip_record, capture_output=True)
    if result.returncode < 0:
        raise ValueError("the LAZ decoder exceeded its memory or time limit")
    if result.returncode:
        raise ValueError(result.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    return result.stdout


def _write_points(path: Path, data_offset: int, point_count: int, point_size: int) -> None:
    """Read the LASzip record from stdin, and write the decompressed records to stdout."""
    import lazrs

    _reduce_resource_limit(resource.RLIMIT_AS, 2 * path.stat().st_size + MEMORY_MARGIN_BYTES)
    _reduce_resource_limit(resource.RLIMIT_CORE, 0)
    signal.setitimer(signal.ITIMER_PROF, BATCH_TIMEOUT_CPU_SECONDS)
    laszip_record = sys.stdin.buffer.read()
    if (item_size := lazrs.LazVlr(laszip_record).item_size()) != point_size:
        sys.exit(f"the LASzip record describes points of {item_size} bytes, expected {point_size}")
    batch_size = BATCH_BYTES // point_size
    with path.open("rb") as file:
        file.seek(data_offset)
        decompressor = lazrs.LasZipDecompressor(file, laszip_record)
        for start in range(0, point_count, batch_size):
            batch = bytearray(min(batch_size, point_count - start) * point_size)
            decompressor.decompress_many(batch)
            sys.stdout.buffer.write(batch)
            signal.setitimer(signal.ITIMER_PROF, BATCH_TIMEOUT_CPU_SECONDS)


def _reduce_resource_limit(resource_id: int, limit: int) -> None:
    soft_limit, hard_limit = resource.getrlimit(resource_id)
    if soft_limit == resource.RLIM_INFINITY or limit < soft_limit:
        resource.setrlimit(resource_id, (limit, hard_limit))


if __name__ == "__main__":
    _write_points(Path(sys.argv[1]), *map(int, sys.argv[2:]))
