"""Imports TensorRT, or else TensorRT-RTX. Raises ImportError if neither is installed."""

import importlib
from typing import Any

from pc_completion_plugins.gpu import TENSORRT_MODULES


def _import_tensorrt() -> Any:
    for name in TENSORRT_MODULES:
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if error.name != name:
                raise
    raise ModuleNotFoundError("neither TensorRT nor TensorRT-RTX is installed", name="tensorrt")


trt = _import_tensorrt()
IS_RTX = trt.__name__ != "tensorrt"
# TensorRT keeps the first logger that it receives until the process exits.
LOGGER = trt.Logger(trt.Logger.WARNING)
