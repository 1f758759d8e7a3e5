"""Runs a PyTorch model's convolutions and poolings in Convoy (docs/pytorch.md)."""

from convoy.torch._backend import backend, report
from convoy.torch._enable import disable, enable
from convoy.torch._optimize import graphs, layers, optimize
from convoy.torch._report import Report
from convoy.torch._stream import stream

__all__ = [
    "Report",
    "backend",
    "disable",
    "enable",
    "graphs",
    "layers",
    "optimize",
    "report",
    "stream",
]
