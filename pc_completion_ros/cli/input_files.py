"""Read an input of `pc-completion complete`, a cloud file or a depth image, and split it into objects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pc_completion.errors import CompletionError
from pc_completion.files import Cloud, read_cloud_fields
from pc_completion.preprocessing.labels import LABEL_FIELDS, Segments, split_by_label
from pc_completion_ros.cli.options import Vector, is_depth_image

SEGMENT_LABEL_NAME = "object"


@dataclass(frozen=True)
class InputOptions:
    """The command-line options that decide how an input is read."""

    sensor: Vector | None = None
    up: Vector | None = None
    label_field: str | None = None
    label_zero: str = "auto"
    ignored_labels: Sequence[int] = ()
    segment: bool = False
    intrinsics: str | None = None
    mask: Path | None = None
    colour: Path | None = None
    depth_unit: float = 0.001


@dataclass(frozen=True)
class InputFile:
    """One input's objects and background, and its sensor's position if that is known."""

    path: Path
    segments: Segments
    sensor: Vector | None

    @property
    def object_names(self) -> list[str]:
        if self.segments.label_field is None:
            return [self.path.name]
        return [f"{self.path.name}, {self.segments.label_field} {label}" for label in self.segments.labels]


def read_input_file(path: Path, options: InputOptions) -> InputFile:
    """Read a cloud file or a depth image, and split it by the label rules that the node uses."""
    field_names = _get_label_field_names(options)
    warnings: tuple[str, ...] = ()
    if is_depth_image(path):
        cloud, warnings = _read_depth_image(path, options)
        options = replace(options, sensor=options.sensor or (0.0, 0.0, 0.0))
    else:
        cloud = read_cloud_fields(path, [*field_names, "rgb"], keep_invalid=True)
    label_field = next((name for name in field_names if name in cloud.fields), None)
    if label_field is None and field_names and options.label_field:
        raise CompletionError(f"{path} has no numeric field named {options.label_field}")
    if options.segment:
        segments = _segment_cloud(path, cloud, options)
    else:
        try:
            segments = _split_cloud(cloud, cloud.fields.get(label_field or ""), label_field, options)
            if not segments.objects:
                raise CompletionError("every point is noise or background")
        except CompletionError as error:
            raise CompletionError(
                f"cannot split {path} by the field {label_field}: {error}. "
                "With --label-field none, the file is one object"
            ) from error
    return InputFile(path, replace(segments, warnings=(*warnings, *segments.warnings)), options.sensor)


def _get_label_field_names(options: InputOptions) -> Sequence[str]:
    if options.segment or options.label_field == "none":
        return ()
    return (options.label_field.lower(),) if options.label_field else LABEL_FIELDS


def _read_depth_image(path: Path, options: InputOptions) -> tuple[Cloud, tuple[str, ...]]:
    from pc_completion.files.depth_frames import read_camera_model, read_depth_frame
    from pc_completion.images.camera import CameraModel

    if options.intrinsics is None:
        raise CompletionError(f"the depth image {path} needs --intrinsics: FX,FY,CX,CY in pixels, or a file")
    if "," in options.intrinsics and not Path(options.intrinsics).exists():
        try:
            fx, fy, cx, cy = map(float, options.intrinsics.split(","))
        except ValueError as error:
            raise CompletionError(
                f"--intrinsics is '{options.intrinsics}', expected FX,FY,CX,CY or a file"
            ) from error
        camera = CameraModel((fx, fy), (cx, cy))
    else:
        camera = read_camera_model(Path(options.intrinsics))
    frame = read_depth_frame(path, camera, options.mask, options.colour, options.depth_unit)
    return frame.cloud, frame.warnings


def _segment_cloud(path: Path, cloud: Cloud, options: InputOptions) -> Segments:
    from pc_completion.segmentation import segment_objects

    labels = segment_objects(cloud.points, sensor=options.sensor, up=options.up)
    segments = _split_cloud(cloud, labels, SEGMENT_LABEL_NAME, replace(options, label_zero="background"))
    if not segments.objects:
        raise CompletionError(f"--segment found no object in {path}: expected a view of objects on a surface")
    return segments


def _split_cloud(
    cloud: Cloud, labels: np.ndarray | None, label_field: str | None, options: InputOptions
) -> Segments:
    return split_by_label(
        cloud.points,
        labels,
        organised=cloud.organised,
        label_field=label_field,
        label_zero=options.label_zero,
        ignored_labels=options.ignored_labels,
        colours=cloud.fields.get("rgb"),
        sensor=options.sensor,
    )
