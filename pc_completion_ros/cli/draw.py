"""`pc-completion draw`: ShapeFormer's attention maps and regions for one cloud."""

from pathlib import Path
from typing import Annotated

import typer

from pc_completion.errors import CompletionError
from pc_completion_ros.cli.options import SensorOption, UpOption, check_output_paths, parse_vector


def draw(
    cloud: Annotated[Path, typer.Argument(help="A cloud file of one object.")],
    model: Annotated[Path, typer.Option(metavar="FILE", help="A ShapeFormer model file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The image file to write.")],
    placed: Annotated[
        bool, typer.Option("--placed", help="Skip preprocessing: the cloud is already in the model frame.")
    ] = False,
    sensor: SensorOption = None,
    up: UpOption = None,
) -> None:
    """Draw a ShapeFormer model's attention maps, and the regions that it routes points to."""
    import numpy as np

    from pc_completion.files import read_cloud
    from pc_completion.model_file import load_model
    from pc_completion.networks import get_architecture_name
    from pc_completion.networks.shapeformer import ShapeFormer
    from pc_completion.plotting import check_image_format
    from pc_completion.preprocessing.normalisation import pad_points
    from pc_completion.preprocessing.pipeline import preprocess
    from pc_completion.structures import Scene
    from pc_completion_training.datasets.samples import downsample_farthest
    from pc_completion_training.visualisation.panels import save_panels
    from pc_completion_training.visualisation.shapeformer import create_shapeformer_panels

    sensor_position, up_direction = parse_vector("--sensor", sensor), parse_vector("--up", up)
    check_output_paths([cloud, model], [output])
    check_image_format(output)
    loaded_model, points = load_model(model), read_cloud(cloud)
    network, convention = loaded_model.network, loaded_model.convention
    if not isinstance(network, ShapeFormer):
        raise CompletionError(
            f"{model}: the architecture is {get_architecture_name(network)}, expected shapeformer"
        )
    point_count = network.config.input_points
    if placed:
        if np.linalg.matrix_rank(points - points[0]) < 2:
            raise CompletionError(f"{cloud}: the points lie on a line, expected a surface")
        partial = pad_points(downsample_farthest(points, point_count), point_count, convention.padding)
    else:
        batch = preprocess([Scene([points], sensor_position, up_direction)], point_count, convention)
        if skip_reason := batch.scenes[0].objects[0].observation.skipped:
            raise CompletionError(f"{cloud}: {skip_reason}")
        partial = batch.inputs["partial"][0]
    save_panels(output, create_shapeformer_panels(network, partial.astype(np.float32)), convention.frame)
    print(f"Wrote {output}")
