"""Runs a PyTorch model's convolutions and poolings in Convoy, for inference (docs/python.md)."""

from convoy.torch._module import Fused
from convoy.torch._optimize import Report, layers, optimize

__all__ = ["Fused", "Report", "layers", "optimize"]
