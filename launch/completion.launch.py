"""Start the completion node, and optionally the segmenter or the mask node, RViz and a bag player."""

from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction, RegisterEventHandler
from launch.conditions import IfCondition
from launch.events.process import ProcessExited
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import LifecycleNode, Node
from launch_ros.event_handlers import OnStateTransition
from launch_ros.parameter_descriptions import ParameterValue

from launch import Action, LaunchContext, LaunchDescription

PACKAGE = "pc_completion_ros"
# Argument: (type, description). An empty argument does not override the parameter file.
PARAMETER_ARGUMENTS = {
    "model": (str, "A model's name or file."),
    "backend": (str, "auto, tensorrt, cuda or cpu."),
    "sensor_frame": (str, "The frame whose origin is the sensor."),
    "gravity_frame": (str, "A frame whose z axis is up."),
    "autostart": (bool, "With false, a lifecycle manager starts the node."),
    "build_only": (bool, "With true, only build the engine, and exit."),
}
# Argument: (the nodes' topic name, which is also the default, description).
TOPIC_ARGUMENTS = {
    "input": ("segmented_objects", "The segmented clouds."),
    "scene": ("scene", "The full view, for a segmenter that publishes only the objects."),
    "output": (
        "completed_objects",
        "The completed clouds, and the prefix of markers, normals and detections.",
    ),
    "collision_objects": ("collision_object", "The obstacles for MoveIt."),
    "depth": ("depth", "The mask node's depth image."),
    "camera_info": ("camera_info", "The depth image's CameraInfo."),
    "mask": ("mask", "The mask node's instance mask."),
}
# Argument, which is also the nodes' topic name: description. These topics are unused by default.
OPTIONAL_TOPIC_ARGUMENTS = {
    "cloud": "An unsegmented PointCloud2. Starts the segmenter.",
    "detections": "A detector's boxes or polygons. Starts the mask node.",
    "colour": "A colour image for the mask node, aligned with the depth image.",
}
# Argument: (default, description).
OTHER_ARGUMENTS = {
    "namespace": ("", "The nodes' namespace."),
    "params_file": ("", "A parameter file, such as a copy of config/completion.yaml."),
    "use_sim_time": ("", "Use /clock. Default: true if a bag is played."),
    "masks": ("false", "Start the mask node, which makes the input from a depth image and a mask."),
    "rviz": ("false", "Start RViz."),
    "fixed_frame": ("base_link", "RViz's fixed frame."),
    "bag": ("", "A bag to play once the node is active."),
}
# Lets the player's publishers and the nodes discover each other.
PLAYER_DELAY_SECONDS = 2


def generate_launch_description() -> LaunchDescription:
    arguments = {
        **{name: ("", description) for name, (_, description) in PARAMETER_ARGUMENTS.items()},
        **TOPIC_ARGUMENTS,
        **{name: ("", description) for name, description in OPTIONAL_TOPIC_ARGUMENTS.items()},
        **OTHER_ARGUMENTS,
    }
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in arguments.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=create_actions)])


def check_build_status(event: ProcessExited, context: LaunchContext) -> None:
    # launch exits with 0 regardless of its processes' statuses, unless a handler raises.
    if event.returncode:
        raise RuntimeError(f"the build failed with status {event.returncode}")


def create_actions(context: LaunchContext) -> list[Action]:
    """Create the nodes and processes that the arguments select."""
    arguments = context.launch_configurations

    def get_override(name: str, value_type: type) -> dict[str, ParameterValue]:
        value = ParameterValue(LaunchConfiguration(name), value_type=value_type)
        return {name: value} if arguments[name] else {}

    def get_path(name: str) -> Path | None:
        path = Path(arguments[name]).expanduser() if arguments[name] else None
        # launch_ros would only warn of a missing parameter file, and run with the defaults.
        if path is not None and not path.exists():
            raise FileNotFoundError(f"{name} is {path}, which does not exist")
        return path

    def is_true(name: str) -> bool:
        return bool(arguments[name]) and IfCondition(arguments[name]).evaluate(context)

    parameter_file, bag = get_path("params_file"), get_path("bag")
    clock = get_override("use_sim_time", bool) or ({"use_sim_time": True} if bag else {})
    overrides = {
        name: get_override(name, value_type) for name, (value_type, _) in PARAMETER_ARGUMENTS.items()
    }
    remappings = [
        *((topic, arguments[name]) for name, (topic, _) in TOPIC_ARGUMENTS.items()),
        *((name, arguments[name] or f"~/{name}") for name in OPTIONAL_TOPIC_ARGUMENTS),
        ("completed_objects/markers", f"{arguments['output']}/markers"),
    ]
    options = {"namespace": arguments["namespace"], "remappings": remappings, "output": "screen"}

    def list_parameters(*override_names: str) -> list[object]:
        return list(filter(None, [parameter_file, clock, *(overrides[name] for name in override_names)]))

    build_only = any(value.evaluate(context) for value in overrides["build_only"].values())
    completion_node = LifecycleNode(
        package=PACKAGE,
        executable="completion_node",
        name="pc_completion",
        parameters=list_parameters(*overrides),
        on_exit=check_build_status if build_only else None,
        **options,
    )
    actions: list[Action] = [completion_node]
    if build_only:
        return actions
    uses_mask_node = is_true("masks") or bool(arguments["detections"])
    if arguments["cloud"] and uses_mask_node:
        raise ValueError("cloud and masks or detections would both produce the input: give only one")
    if uses_mask_node:
        actions.append(Node(package=PACKAGE, executable="mask_node", parameters=list_parameters(), **options))
    if arguments["cloud"]:
        parameters = list_parameters("sensor_frame", "gravity_frame")
        actions.append(Node(package=PACKAGE, executable="segmenter_node", parameters=parameters, **options))
    if is_true("rviz"):
        configuration = Path(get_package_share_directory(PACKAGE), "config", "completion.rviz")
        rviz_arguments = ["-d", str(configuration), "-f", arguments["fixed_frame"]]
        parameters = [clock] if clock else []
        actions.append(
            Node(
                package="rviz2",
                executable="rviz2",
                arguments=rviz_arguments,
                parameters=parameters,
                **options,
            )
        )
    if bag is not None:
        command = ["ros2", "bag", "play", str(bag), "--clock", "--delay", str(PLAYER_DELAY_SECONDS)]
        on_active = OnStateTransition(
            target_lifecycle_node=completion_node,
            goal_state="active",
            entities=[ExecuteProcess(cmd=command, output="screen")],
            handle_once=True,
        )
        actions.insert(0, RegisterEventHandler(on_active))
    return actions
