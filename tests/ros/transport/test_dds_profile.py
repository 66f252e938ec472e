from pathlib import Path
from xml.etree import ElementTree

import pytest

from pc_completion_ros.transport import dds_profile
from pc_completion_ros.transport.dds_profile import select_dds_profile

OLD_VARIABLE, NEW_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
LOCALHOST = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
SHIPPED_PROFILE = Path(__file__).parents[3] / "config" / "large_clouds.fastdds.xml"


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"ROS_DISTRO": "humble"}, {OLD_VARIABLE}),
        ({"ROS_DISTRO": "jazzy"}, {OLD_VARIABLE}),
        ({"ROS_DISTRO": "lyrical"}, {NEW_VARIABLE}),
        ({}, {OLD_VARIABLE, NEW_VARIABLE}),
        ({NEW_VARIABLE: "user.xml"}, set()),
        ({"FASTDDS_BUILTIN_TRANSPORTS": "LARGE_DATA"}, set()),
    ],
)
def test_variable_matches_distribution(environment, expected):
    select_dds_profile(result := dict(environment))
    assert {name for name, _ in result.items() - environment.items()} == expected


@pytest.mark.parametrize(
    ("environment", "max_buffer_bytes", "expected"),
    [
        (LOCALHOST, 212_992, "shared_memory"),
        ({}, 2**22, "udp_input"),
        (LOCALHOST, 2**22, "loopback_input"),
        (LOCALHOST | {"ROS_STATIC_PEERS": "robot"}, 2**22, "shared_memory"),
        (LOCALHOST | {"ROS_DISTRO": "humble"}, 2**22, "udp_input"),
        ({"ROS_LOCALHOST_ONLY": "1", "ROS_DISTRO": "humble"}, 2**22, "loopback_input"),
    ],
)
def test_profile_matches_network(environment, max_buffer_bytes, expected, tmp_path, monkeypatch):
    (path := tmp_path / "rmem_max").write_text(f"{max_buffer_bytes}\n")
    monkeypatch.setattr(dds_profile, "MAX_RECEIVE_BUFFER_PATH", path)
    select_dds_profile(result := dict(environment))
    assert (
        Path(result[OLD_VARIABLE]).name == f"{expected}.fastdds.xml" and Path(result[OLD_VARIABLE]).is_file()
    )


@pytest.mark.parametrize(
    "path", [SHIPPED_PROFILE, *Path(dds_profile.__file__).parent.glob("*.xml")], ids=lambda path: path.name
)
def test_profile_adds_no_network_transport(path):
    root = ElementTree.parse(path).getroot()
    assert root.find(".//{*}useBuiltinTransports") is None
    for transport in root.iterfind(".//{*}transport_descriptor"):
        if transport.findtext("{*}type") != "SHM":
            assert path != SHIPPED_PROFILE
            assert [address.text for address in transport.iterfind("{*}interfaceWhiteList/*")] == [
                "127.0.0.1"
            ]
