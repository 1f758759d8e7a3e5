"""Runs ONNX models in ONNX Runtime, with Convoy as an execution provider (docs/onnx.md)."""

import os
import re
import threading
from pathlib import Path
from typing import Any

from convoy._library import DeviceError

__all__ = ["get_ep_name", "get_library_path", "session"]

_OLDEST = (1, 23)
_registering = threading.Lock()


def get_library_path() -> str:
    """The plug-in, for `onnxruntime.register_execution_provider_library`."""
    return str(Path(__file__).parents[1] / "lib" / "convoy" / "convoy_onnxruntime.so")


def get_ep_name() -> str:
    return "ConvoyExecutionProvider"


def _runtime() -> Any:
    """ONNX Runtime, with the plug-in registered."""
    import onnxruntime

    if tuple(map(int, re.findall(r"\d+", onnxruntime.__version__)[:2])) < _OLDEST:
        raise DeviceError(
            f"the plug-in needs ONNX Runtime {_OLDEST[0]}.{_OLDEST[1]} or later, and this is "
            f"{onnxruntime.__version__}: pip install --upgrade onnxruntime"
        )
    with _registering:
        if all(device.ep_name != get_ep_name() for device in onnxruntime.get_ep_devices()):
            onnxruntime.register_execution_provider_library(get_ep_name(), get_library_path())
    return onnxruntime


def session(
    path: str | os.PathLike[str] | bytes,
    options: Any = None,
    *,
    math: str = "fp32",
    claim: str = "faster",
    report: str | os.PathLike[str] | None = None,
) -> Any:
    """An `onnxruntime.InferenceSession` in which Convoy runs what it can, and the CPU the rest.

    `path` is a file, or a serialised model. `options` is an `onnxruntime.SessionOptions`, which
    stays as it is. The keywords are the provider's own options.
    """
    runtime = _runtime()
    own = {"threads": options.intra_op_num_threads if options else 0, "math": math, "claim": claim}
    if report is not None:
        own["report"] = os.fspath(report)
    providers = [(get_ep_name(), own), "CPUExecutionProvider"]
    # With its fallback, ONNX Runtime would print an error and go on without the plug-in.
    return runtime.InferenceSession(path, options, providers=providers, enable_fallback=0)
