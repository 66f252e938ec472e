"""Registers every operator's plugin with TensorRT."""

from functools import cache

from pc_completion_plugins.farthest_point_sampling.plugin import FarthestPointSamplingPlugin
from pc_completion_plugins.gpu.kernel import GpuError
from pc_completion_plugins.gpu.plugin import PluginCreator
from pc_completion_plugins.gpu.tensorrt_library import trt
from pc_completion_plugins.interpolation.plugin import InterpolationPlugin
from pc_completion_plugins.nearest_neighbours.plugin import NearestNeighboursPlugin
from pc_completion_plugins.vector_attention.plugin import VectorAttentionPlugin

PLUGINS = FarthestPointSamplingPlugin, NearestNeighboursPlugin, InterpolationPlugin, VectorAttentionPlugin


@cache
def register_plugins() -> dict[str, PluginCreator]:
    """Register the plugins. Call this before parsing an exported model or deserialising its engine.

    Returns:
        The plugin creators by plugin name.
    """
    creators = {plugin.launcher.name: PluginCreator(plugin) for plugin in PLUGINS}
    for name, creator in creators.items():
        if not trt.get_plugin_registry().register_creator(creator, creator.plugin_namespace):
            raise GpuError(f"cannot register plugin {name}: TensorRT's registry already contains that name")
    return creators
