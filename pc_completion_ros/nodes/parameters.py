"""Declare a settings class as a node's ROS parameters, and keep the two synchronised."""

from collections.abc import Callable
from dataclasses import Field, fields, replace
from typing import Generic, TypeVar

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.exceptions import ParameterException
from rclpy.node import Node
from rclpy.parameter import Parameter

from pc_completion.errors import CompletionError
from pc_completion_ros.settings import Mutability, ValidatedSettings, get_parameter_spec

SettingsT = TypeVar("SettingsT", bound=ValidatedSettings)


class Parameters(Generic[SettingsT]):
    """The validated parameters of a node.

    Args:
        node: The node on which to declare the parameters.
        settings_class: The dataclass with one field per parameter.
        is_configured: Returns whether parameters of `Mutability.UNCONFIGURED` are locked.

    Attributes:
        current: The current values. A change replaces the immutable instance, so any thread may read it.

    Raises:
        CompletionError: An initial value is invalid.
    """

    def __init__(
        self, node: Node, settings_class: type[SettingsT], is_configured: Callable[[], bool] = lambda: False
    ) -> None:
        self._is_configured = is_configured
        self._specs = {field.name: get_parameter_spec(field) for field in fields(settings_class)}
        try:
            values = {
                field.name: node.declare_parameter(field.name, field.default, _create_descriptor(field)).value
                for field in fields(settings_class)
            }
        except ParameterException as error:
            raise CompletionError(str(error)) from error
        self.current = settings_class(**values)
        node.add_on_set_parameters_callback(self._set_parameters)

    def _set_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = {
            parameter.name: parameter.value
            for parameter in parameters
            if parameter.name in self._specs and parameter.value != getattr(self.current, parameter.name)
        }
        try:
            updated_settings = replace(self.current, **changes)
        except CompletionError as error:
            return SetParametersResult(successful=False, reason=str(error))
        for name in changes:
            if self._specs[name].mutability is Mutability.UNCONFIGURED and self._is_configured():
                reason = f"{name} can only be set while unconfigured: deactivate and clean up first"
                return SetParametersResult(successful=False, reason=reason)
        self.current = updated_settings
        return SetParametersResult(successful=True)


def _create_descriptor(field: Field) -> ParameterDescriptor:
    spec = get_parameter_spec(field)
    descriptor = ParameterDescriptor(
        description=spec.description, read_only=spec.mutability is Mutability.AT_START
    )
    if spec.choices:
        descriptor.additional_constraints = f"One of {spec.allowed_values}"
    if spec.limits:
        minimum, maximum = spec.limits
        if isinstance(field.default, int):
            descriptor.integer_range = [IntegerRange(from_value=minimum, to_value=maximum, step=1)]
        else:
            descriptor.floating_point_range = [FloatingPointRange(from_value=minimum, to_value=maximum)]
    return descriptor
