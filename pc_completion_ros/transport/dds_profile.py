"""Select the Fast DDS profile of the package's nodes.

Fast DDS sends local messages through a shared-memory segment of the sender, which by default is smaller than
one cloud. Best-effort clouds then lose fragments, and reliable ones wait for retransmission. Every profile
here adds a larger segment for the node's output. The segment of a publisher cannot be changed from here, so
where the kernel permits a large socket buffer, the node also asks for its input over UDP.
"""

from collections.abc import Mapping, MutableMapping
from pathlib import Path

_FAST_DDS_2_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"
_FAST_DDS_3_VARIABLE = "FASTDDS_DEFAULT_PROFILES_FILE"
_FAST_DDS_2_DISTRIBUTIONS = ("humble", "iron", "jazzy")
# The size that the profiles request. Linux doubles it.
RECEIVE_BUFFER_BYTES = 4 * 2**20
MAX_RECEIVE_BUFFER_PATH = Path("/proc/sys/net/core/rmem_max")


def select_dds_profile(environment: MutableMapping[str, str]) -> None:
    """Set the profile variable in `environment`, unless the user has configured Fast DDS's transports."""
    if any(map(environment.get, (_FAST_DDS_2_VARIABLE, _FAST_DDS_3_VARIABLE, "FASTDDS_BUILTIN_TRANSPORTS"))):
        return
    path = str(Path(__file__).with_name(f"{_select_profile_name(environment)}.fastdds.xml"))
    # Lyrical warns about the older variable. Without a sourced distribution, the version is unknown.
    distribution = environment.get("ROS_DISTRO")
    if not distribution or distribution in _FAST_DDS_2_DISTRIBUTIONS:
        environment[_FAST_DDS_2_VARIABLE] = path
    if distribution not in _FAST_DDS_2_DISTRIBUTIONS:
        environment[_FAST_DDS_3_VARIABLE] = path


def is_large_receive_buffer_allowed() -> bool:
    """Return whether net.core.rmem_max is at least RECEIVE_BUFFER_BYTES."""
    try:
        return int(MAX_RECEIVE_BUFFER_PATH.read_text()) >= RECEIVE_BUFFER_BYTES
    except OSError:
        return False


def _select_profile_name(environment: Mapping[str, str]) -> str:
    if not is_large_receive_buffer_allowed():
        return "shared_memory"
    has_discovery_range = environment.get("ROS_DISTRO") != "humble"
    is_localhost_only = environment.get("ROS_LOCALHOST_ONLY") == "1" or (
        has_discovery_range and environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST"
    )
    if not is_localhost_only:
        return "udp_input"
    # The loopback transport takes the node's ports, at which remote peers could then not reach it.
    has_remote_peers = environment.get("ROS_STATIC_PEERS") or environment.get("ROS_DISCOVERY_SERVER")
    return "shared_memory" if has_remote_peers else "loopback_input"
