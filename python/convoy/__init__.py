"""Fast, checked convolution and pooling on NumPy, PyTorch and CuPy arrays (docs/python.md)."""

import importlib

from convoy._checking import Report, audit, diagnose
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

__version__ = text(lib.convoy_version())
del lib, text

__all__ = [
    "DeclinedError",
    "DeviceError",
    "Error",
    "InvalidError",
    "Layer",
    "Report",
    "audit",
    "avg_pool",
    "conv",
    "conv_transpose",
    "diagnose",
    "load_tuning",
    "max_pool",
    "set_threads",
]


def __getattr__(name: str) -> object:
    """Submodules load on first use, since two of them need large optional packages."""
    if name in ("onnx", "testing", "torch"):
        return importlib.import_module(f"convoy.{name}")
    raise AttributeError(f"module 'convoy' has no attribute {name!r}")
