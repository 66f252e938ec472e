"""Shared infrastructure for the CUDA kernels and TensorRT plugins. Importing it requires no GPU."""

# In order of preference. The last is the RTX bindings module, used if its wrapper package is absent.
TENSORRT_MODULES = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings")
