"""The running mask node."""

import numpy as np
import pytest
from rclpy.duration import Duration
from scipy.spatial import ConvexHull
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from pc_completion.records import get_positions
from pc_completion_ros.conversions.classes import ObjectClass, read_classes
from pc_completion_ros.conversions.point_cloud import read_segments, unpack_records
from pc_completion_ros.nodes.local import LocalNode
from pc_completion_ros.settings import Settings
from tests.engine.images.frames import DEPTH, LABELS, POINTS, compute_iou
from tests.ros.image_messages import (
    CLASS_NAMES,
    create_camera_info_message,
    create_depth_message,
    create_detections_message,
    create_image_message,
)
from tests.ros.images import create_image, create_png_image
from tests.ros.running import create_stamped_header


class RunningMaskNode(LocalNode):
    def __init__(self, max_wait=3600.0):
        super().__init__({"max_wait": max_wait}, program=("-m", "pc_completion_ros.mask_node"))
        self.clouds = []

    def connect(self):
        self.subscribe(self.clouds.append, "segmented_objects")
        self.camera_publisher = self.create_publisher("camera_info", CameraInfo, reliable=False)

    def wait_for_cloud(self, seconds, condition=lambda labels: True):
        def find_clouds():
            self.camera_publisher.publish(create_camera_info_message())
            header = create_stamped_header(seconds)
            return [cloud for cloud in self.clouds if cloud.header == header and condition(get_labels(cloud))]

        return self.wait_until(find_clouds, f"a cloud at {seconds} s")[0]

    def create_typed_publisher(self, topic, message_type):
        """Create a publisher of any type, once the node has subscribed with the topic's default type."""
        self.wait_until(lambda: self.client.count_subscribers(f"{self.namespace}/{topic}"))
        return self.create_publisher(topic, message_type)


def get_labels(cloud):
    return unpack_records(cloud)["label"].reshape(cloud.height, cloud.width)


@pytest.fixture
def mask_node():
    with RunningMaskNode() as node:
        node.connect()
        yield node


def test_late_mask_gives_organised_cloud_with_background(mask_node):
    depths, masks = mask_node.create_publisher("depth", Image), mask_node.create_publisher("mask", Image)
    for index in range(12):
        depth = create_image(DEPTH * (1 if index == 5 else 2), "32FC1", padding=6)
        depths.publish(create_image_message(depth, 5 + index / 30))
    mask = create_image(LABELS, "mono8")
    masks.publish(create_image_message(mask, 1))
    malformed_mask = create_image_message(mask, 5)
    malformed_mask.encoding = "yuv422"
    masks.publish(malformed_mask)
    masks.publish(create_image_message(mask, 5 + 5 / 30))

    cloud = mask_node.wait_for_cloud(5 + 5 / 30)
    np.testing.assert_array_equal(get_labels(cloud), LABELS)
    np.testing.assert_allclose(get_positions(unpack_records(cloud)), POINTS.reshape(-1, 3), atol=1e-6)
    segments = read_segments(cloud, Settings())
    assert (segments.labels, len(segments.background)) == ([1, 2, 3], np.count_nonzero(LABELS == 0))
    for message in ("the mask is yuv422", "no depth image has the mask's stamp"):
        mask_node.wait_until(lambda message=message: message in mask_node.log, message)
    mask_node.process.terminate()
    assert mask_node.process.wait(60) == 0


def test_compressed_depth_with_colour_and_one_mask_per_object(mask_node):
    depths = mask_node.create_typed_publisher("depth", CompressedImage)
    masks, colours = mask_node.create_publisher("mask", Image), mask_node.create_publisher("colour", Image)
    colours.publish(create_image_message(create_image(LABELS[..., None] * (1, 0, 2), "rgb8"), 7))
    depth = create_png_image(np.rint(1000 * DEPTH).astype(np.uint16), "16UC1; compressedDepth png", bytes(12))
    depths.publish(create_image_message(depth, 7))
    for label in (1, 2, 3):
        masks.publish(create_image_message(create_image(255 * (label == LABELS), "mono8"), 7))

    cloud = mask_node.wait_for_cloud(7, lambda labels: labels.max() == 257)
    np.testing.assert_array_equal(get_labels(cloud), np.array([0, 255, 256, 257])[LABELS])
    segments = read_segments(cloud, Settings())
    assert [set(values.tolist()) for values in segments.colours] == [{0x010002}, {0x020004}, {0x030006}]
    np.testing.assert_allclose(segments.objects[0], POINTS[LABELS == 1], atol=1e-3)


def test_backlog_expires_without_further_input():
    with RunningMaskNode(max_wait=0.001) as node:
        node.connect()
        depths, masks = node.create_publisher("depth", Image), node.create_publisher("mask", Image)
        stamps = [5 + index / 30 for index in range(20)]
        for seconds in stamps:
            depths.publish(create_depth_message(seconds))
            masks.publish(create_image_message(create_image(LABELS, "mono8"), seconds))
        for publisher in (depths, masks):
            assert publisher.wait_for_all_acked(Duration(seconds=node.timeout))
        # The first CameraInfo releases all the pairs at once.
        node.wait_for_cloud(stamps[-1])
        assert len(node.clouds) < len(stamps) / 2
        assert "overload: masks waited longer than max_wait" in node.log


def create_yolo_message(seconds):
    """Create polygons at twice the depth image's resolution, with tracker ids from 11."""
    from yolo_msgs.msg import Detection, DetectionArray, Mask, Point2D

    message = DetectionArray(header=create_stamped_header(seconds))
    for label, name in enumerate(CLASS_NAMES, 1):
        pixels = np.argwhere(label == LABELS)
        contour = pixels[ConvexHull(pixels).vertices]
        polygon = [Point2D(x=2 * column + 0.5, y=2 * row + 0.5) for row, column in contour.tolist()]
        mask = Mask(width=2 * LABELS.shape[1], height=2 * LABELS.shape[0], data=polygon)
        message.detections.append(Detection(class_name=name, score=0.75, id=str(10 + label), mask=mask))
    return message


@pytest.mark.parametrize(
    ("package", "create_message", "first_label"),
    [("vision_msgs", create_detections_message, 1), ("yolo_msgs", create_yolo_message, 11)],
)
def test_detections_become_objects_with_classes(request, package, create_message, first_label):
    pytest.importorskip(package)
    vision_msgs = pytest.importorskip("vision_msgs.msg")
    node, class_messages, detections = request.getfixturevalue("mask_node"), [], create_message(9)
    node.subscribe(class_messages.append, "segmented_objects/classes", vision_msgs.Detection2DArray)
    node.create_typed_publisher("detections", type(detections)).publish(detections)
    node.create_publisher("depth", Image).publish(create_depth_message(9))

    labels = get_labels(node.wait_for_cloud(9))
    assert min(compute_iou(labels == first_label + index, index + 1 == LABELS) for index in range(3)) > 0.9
    [classes] = node.wait_until(lambda: class_messages)
    assert classes.header == detections.header
    assert read_classes(classes) == {
        label: ObjectClass(name, 0.75) for label, name in enumerate(CLASS_NAMES, first_label)
    }
