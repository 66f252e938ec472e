"""A TensorRT IPluginV3 that wraps a launcher. Subclasses define the output's shape and type."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from pc_completion_plugins.gpu.driver import DriverStream
from pc_completion_plugins.gpu.kernel import Buffer, Launcher, OutputPointers
from pc_completion_plugins.gpu.tensorrt_library import trt
from pc_completion_plugins.gpu.tensors import PLUGIN_NAMESPACE, PLUGIN_VERSION

DTYPE_NAMES = {trt.float32: "float", trt.float16: "half", trt.int32: "int"}

# TensorRT deletes a plugin's C++ object itself, so Python must never garbage-collect a plugin.
_plugins: list["OperatorPlugin"] = []


class PluginFields:
    """Integer attributes as a PluginFieldCollection, which keeps the referenced arrays alive.

    `collection` has the C++ type: TensorRT 10.3 would convert a list to a temporary and keep a pointer to it.
    """

    def __init__(self, attributes: dict[str, int]) -> None:
        self._fields = [
            trt.PluginField(name, np.array([value], dtype=np.int32), trt.PluginFieldType.INT32)
            for name, value in attributes.items()
        ]
        self.collection = trt.PluginFieldCollection_(trt.PluginFieldCollection(self._fields))


class OperatorPlugin(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    launcher: ClassVar[Launcher]

    def __init__(self, attributes: dict[str, int]) -> None:
        trt.IPluginV3.__init__(self)
        trt.IPluginV3OneCore.__init__(self)
        trt.IPluginV3OneBuild.__init__(self)
        trt.IPluginV3OneRuntime.__init__(self)
        self.plugin_name = self.launcher.name
        self.plugin_version = PLUGIN_VERSION
        self.plugin_namespace = PLUGIN_NAMESPACE
        self.num_outputs = 1
        self.attributes = attributes
        self._fields = PluginFields(attributes)
        _plugins.append(self)

    def infer_output_shape(self, shapes: Sequence[Any], expressions: Any) -> list[Any]:
        """Return the output's dimensions, from the inputs' symbolic `shapes`."""
        raise NotImplementedError

    def infer_output_type(self, types: Sequence[Any]) -> Any:
        """Return the output's TensorRT data type, from the inputs' `types`."""
        raise NotImplementedError

    def get_output_shapes(self, inputs: Sequence[Any], shape_inputs: Any, expressions: Any) -> list[Any]:
        return [trt.DimsExprs(self.infer_output_shape(inputs, expressions))]

    def get_output_data_types(self, input_types: Sequence[Any]) -> list[Any]:
        return [self.infer_output_type(input_types)]

    def supports_format_combination(self, position: int, in_out: Sequence[Any], input_count: int) -> bool:
        # Entries beyond `position` are uninitialised.
        descriptions = [tensor.desc for tensor in in_out[: position + 1]]
        types = [description.type for description in descriptions]
        if descriptions[position].format != trt.TensorFormat.LINEAR:
            return False
        if position == input_count:
            return bool(types[position] == self.infer_output_type(types))
        return self.launcher.supports_dtypes([DTYPE_NAMES.get(dtype, "") for dtype in types])

    def get_workspace_size(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> int:
        return self.launcher.compute_workspace_bytes(tuple(inputs[0].max))

    def enqueue(
        self,
        input_descriptions: Sequence[Any],
        output_descriptions: Sequence[Any],
        inputs: Sequence[int],
        outputs: Sequence[int],
        workspace: int,
        stream: int,
    ) -> None:
        buffers = [
            Buffer(address, tuple(description.dims), DTYPE_NAMES[description.type])
            for address, description in zip(inputs, input_descriptions, strict=True)
        ]
        self.launcher.launch(
            DriverStream.from_handle(stream),
            OutputPointers(outputs[0], workspace),
            *buffers,
            **self.attributes,
        )

    def get_fields_to_serialize(self) -> Any:
        return self._fields.collection

    def get_capability_interface(self, capability: Any) -> "OperatorPlugin":
        return self

    def clone(self) -> "OperatorPlugin":
        return type(self)(self.attributes)

    def attach_to_context(self, context: Any) -> "OperatorPlugin":
        return self.clone()

    def configure_plugin(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """The bindings require this method and the next two. `enqueue` needs no stored state."""

    def on_shape_change(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        pass

    def set_tactic(self, tactic: int) -> None:
        pass


class PluginCreator(trt.IPluginCreatorV3One):
    """Creates a plugin from an ONNX node's attributes, or from those serialised in an engine."""

    def __init__(self, plugin_type: type[OperatorPlugin]) -> None:
        trt.IPluginCreatorV3One.__init__(self)
        self._plugin_type = plugin_type
        self._fields = PluginFields(dict.fromkeys(plugin_type.launcher.attributes, 0))
        self.name = plugin_type.launcher.name
        self.plugin_version = PLUGIN_VERSION
        self.plugin_namespace = PLUGIN_NAMESPACE
        self.field_names = self._fields.collection

    def create_plugin(self, name: str, fields: Any, phase: Any) -> OperatorPlugin:
        fields_by_name = {field.name: field for field in fields or ()}
        return self._plugin_type(
            {key: int(fields_by_name[key].data[0]) for key in self._plugin_type.launcher.attributes}
        )
