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


def _select_in_options(runtime: Any, options: Any, own: dict[str, str]) -> None:
    """ONNX Runtime 1.23 and 1.24 cannot select a plug-in by its name."""
    prefix = f"ep.{get_ep_name().lower()}."
    try:
        options.get_session_config_entry(prefix + "threads")
    except RuntimeError:  # no earlier call has selected it
        devices = [device for device in runtime.get_ep_devices() if device.ep_name == get_ep_name()]
        options.add_provider_for_devices(devices, own)
    else:
        for key, value in own.items():
            options.add_session_config_entry(prefix + key, value)


def session(
    path: str | os.PathLike[str] | bytes,
    options: Any = None,
    *,
    math: str = "fp32",
    claim: str = "faster",
    report: str | os.PathLike[str] | None = None,
) -> Any:
    """An `onnxruntime.InferenceSession` in which Convoy runs what it can, and the CPU the rest.

    `path` is a file, or a serialised model. `options` is an `onnxruntime.SessionOptions`. The
    keywords are the provider's own options.
    """
    runtime, name = _runtime(), get_ep_name()
    options = options or runtime.SessionOptions()
    threads = str(options.intra_op_num_threads)
    own = {"threads": threads, "math": math, "claim": claim, "report": os.fspath(report or "")}
    providers = None
    if name in runtime.get_available_providers():
        providers = [(name, own), "CPUExecutionProvider"]
    else:
        _select_in_options(runtime, options, own)
    # With its fallback, ONNX Runtime would print an error and go on without the plug-in.
    return runtime.InferenceSession(path, options, providers, enable_fallback=0)
