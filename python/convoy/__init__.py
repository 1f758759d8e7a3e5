"""Fast, checked convolution and pooling on NumPy, PyTorch and CuPy arrays (docs/python.md)."""

import importlib

from convoy._checking import Report, audit, diagnose, diagnose_gradient
from convoy._functions import avg_pool, conv, conv_transpose, max_pool
from convoy._layer import Layer
from convoy._library import (
    DeclinedError,
    DeviceError,
    Error,
    InvalidError,
    lib,
    load_tuning,
    set_threads,
    text,
)
from convoy._stream import Stream
from convoy._whole.diagnose import diagnose_model
from convoy._whole.inspector import ModelReport

__version__ = text(lib.convoy_version())
del lib, text

__all__ = [
    "DeclinedError",
    "DeviceError",
    "Error",
    "InvalidError",
    "Layer",
    "ModelReport",
    "Report",
    "Stream",
    "audit",
    "avg_pool",
    "conv",
    "conv_transpose",
    "diagnose",
    "diagnose_gradient",
    "diagnose_model",
    "load_tuning",
    "max_pool",
    "set_threads",
]


def __getattr__(name: str) -> object:
    """Submodules load on first use, since most of them need large optional packages."""
    if name in ("onnx", "onnxruntime", "testing", "torch"):
        return importlib.import_module(f"convoy.{name}")
    raise AttributeError(f"module 'convoy' has no attribute {name!r}")
