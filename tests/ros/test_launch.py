"""The launch file under the real `ros2 launch`. The package must be built, and its workspace sourced."""

import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from rcl_interfaces.srv import GetParameters
from sensor_msgs.msg import CameraInfo, Image

from pc_completion_ros.conversions.point_cloud import unpack_records
from tests.engine.images.frames import LABELS, POINTS
from tests.ros.cloud_bytes import create_raw_cloud
from tests.ros.image_messages import (
    create_camera_info_message,
    create_depth_message,
    create_detections_message,
    create_image_message,
)
from tests.ros.images import create_image
from tests.ros.running import RunningNode, create_message, group_points_by_label

pytest.importorskip("launch_ros")
if not any(
    Path(prefix, "share", "pc_completion_ros", "launch").is_dir()
    for prefix in os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)
):
    pytest.skip("the package is not in a sourced workspace", allow_module_level=True)

DEFAULT_PARAMETER_FILE = Path(__file__).parents[2] / "config" / "completion.yaml"


class LaunchedNode(RunningNode):
    def build_command(self, program, parameters):
        arguments = [
            f"{name}:={value}" for name, value in {"namespace": self.namespace, **parameters}.items()
        ]
        return [shutil.which("ros2"), "launch", "pc_completion_ros", "completion.launch.py", *arguments]

    def __exit__(self, *exception):
        # On SIGTERM, launch would leave its processes running.
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)
        super().__exit__(*exception)

    def assert_clean_shutdown(self, process_count):
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(60) == 0
        assert self.log.count("process has finished cleanly") == process_count, self.log
        assert "leaked" not in self.log and "Traceback" not in self.log, self.log


def test_masks_with_renamed_topics_and_arguments_that_override_parameter_file(tmp_path):
    parameters = tmp_path / "parameters.yaml"
    parameters.write_text(
        DEFAULT_PARAMETER_FILE.read_text()
        .replace('gravity_frame: ""', "gravity_frame: table")
        .replace('backend: "auto"', "backend: cuda")
    )
    arguments = {"params_file": parameters, "input": "clusters", "output": "shapes"}
    with LaunchedNode(arguments | {"masks": True, "mask": "instances", "colour": "rgb"}) as node:
        node.subscribe(node.responses.append, "shapes")
        node.subscribe(print, "shapes/normals")
        node.publish_and_wait(create_message(frame="table"), node.create_publisher("clusters"))
        values = node.get_status()[1]
        assert (values["backend"], values["up"]) == ("cpu", "frame convention (table)")

        colour = create_image(np.full((*LABELS.shape, 3), 0x40), "rgb8")
        messages = {
            "rgb": create_image_message(colour, 50_000),
            "depth": create_depth_message(50_000),
            "instances": create_image_message(create_image(LABELS, "mono8"), 50_000),
            "camera_info": create_camera_info_message(),
        }
        for topic, message in messages.items():
            node.create_publisher(topic, type(message)).publish(message)
        records = unpack_records(node.wait_for_response(messages["depth"]))
        assert set(records["label"]) == {1, 2, 3} and set(records["rgb"].view("<u4")) == {0xFF404040}
        node.assert_clean_shutdown(2)


def test_cloud_argument_starts_segmenter():
    with LaunchedNode({"cloud": "points"}) as node:
        node.subscribe(node.responses.append)
        node.wait_until(lambda: "Listening on" in node.log, "the completion node")
        node.wait_for_status(lambda _, values: values["publishers"] != "none")
        cloud = create_message(create_raw_cloud(POINTS.reshape(-1, 3), height=len(POINTS)))
        response = node.publish_and_wait(cloud, node.create_publisher("points"))
        assert len(group_points_by_label(response)) == 3
        node.assert_clean_shutdown(2)


def test_detections_argument_passes_classes_to_output():
    vision_msgs = pytest.importorskip("vision_msgs.msg")
    with LaunchedNode({"detections": "boxes", "input": "clusters"}) as node:
        arrays, detections = [], create_detections_message(7)
        node.subscribe(arrays.append, "completed_objects/detections", vision_msgs.Detection3DArray)
        node.wait_until(lambda: "Listening on" in node.log, "the completion node")
        node.wait_for_status(lambda _, values: values["publishers"] != "none")
        node.create_publisher("camera_info", CameraInfo).publish(create_camera_info_message())
        node.create_publisher("depth", Image).publish(create_depth_message(7))
        node.create_publisher("boxes", type(detections)).publish(detections)
        hypotheses = [item.results[0].hypothesis for item in node.wait_until(lambda: arrays)[0].detections]
        expected = [item.results[1].hypothesis for item in detections.detections]
        assert hypotheses == expected
        node.assert_clean_shutdown(2)


def test_two_input_sources_are_rejected():
    with LaunchedNode({"cloud": "points", "masks": True}) as node:
        assert node.process.wait(node.timeout) == 1
        assert "give only one" in node.log and "process started" not in node.log


@pytest.mark.parametrize(("model", "status"), [("default", 0), ("absent.safetensors", 1)])
def test_build_only_starts_one_process_and_returns_its_status(model, status):
    with LaunchedNode({"build_only": True, "model": model, "masks": True, "rviz": True}) as node:
        assert node.process.wait(node.timeout) == status
        assert node.log.count("process started") == 1 and model in node.log


def test_rviz_starts_and_bag_plays_after_activation(tmp_path):
    """RViz and the player are stubs that print their arguments."""
    for program in (tmp_path / "lib/rviz2/rviz2", tmp_path / "bin/ros2"):
        program.parent.mkdir(parents=True)
        program.write_text(f'#!/bin/sh\necho "stub: {program.name} $*"\n')
        program.chmod(0o755)
    (index := tmp_path / "share/ament_index/resource_index/packages").mkdir(parents=True)
    (index / "rviz2").touch()
    environment = {
        name: f"{directory}{os.pathsep}{os.environ[name]}"
        for name, directory in (("PATH", tmp_path / "bin"), ("AMENT_PREFIX_PATH", tmp_path))
    }
    arguments = {
        "rviz": True,
        "fixed_frame": "odom",
        "input": "clusters",
        "bag": tmp_path,
        "autostart": False,
    }
    with LaunchedNode(arguments, environment=environment) as node:
        rviz = node.wait_until(lambda: re.search(r"stub: rviz2 -d (\S+) -f odom .*", node.log), "RViz")
        assert Path(rviz[1]).is_file() and "segmented_objects:=clusters" in rviz[0]
        assert node.call_service(GetParameters, "get_parameters", names=["use_sim_time"]).values[0].bool_value
        assert node.change_state("configure")
        node.get_status()
        assert "bag play" not in node.log
        assert node.change_state("activate")
        node.wait_until(lambda: f"stub: ros2 bag play {tmp_path} --clock" in node.log, "the player")
        # launch hangs if it is interrupted just as a process exits.
        node.wait_until(lambda: node.log.count("process has finished cleanly") == 2, "the stubs to exit")
