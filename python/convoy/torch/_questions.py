"""Fails a trace at a question that a symbol cannot intercept, such as `skip is None`."""

import contextlib
import dis
import functools
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from torch import fx

_ASKING_OPERATIONS = ("IS_OP", "_NONE", "CONTAINS_OP", "MATCH_")
_ASKING_BUILTINS = ("type", "hasattr", "callable", "str")
_MODES = {"is_grad_enabled", "is_inference_mode_enabled"}
_EXPRESSION_ENDS = ("JUMP", "STORE_", "POP_TOP", "RETURN_", "FOR_ITER", "RESUME")


def is_library(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package in ("torch", "convoy") or package in sys.stdlib_module_names


@functools.lru_cache(maxsize=1024)
def _questioned(code: CodeType) -> dict[int, set[str]]:
    """By line, the variables of the expressions that start there and ask such a question."""
    lines = {at: line for start, end, line in code.co_lines() for at in range(start, end, 2)}
    found: dict[int, set[str]] = {}
    names: list[str] = []
    first, asks = 0, False
    for step in dis.get_instructions(code):
        first = first or lines.get(step.offset) or 0
        asks |= any(part in step.opname for part in _ASKING_OPERATIONS)
        asks |= step.opname == "LOAD_GLOBAL" and step.argval in _ASKING_BUILTINS
        loaded = []
        if "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF":
            loaded = list(step.argval) if isinstance(step.argval, tuple) else [step.argval]
        if not any(part in step.opname for part in _EXPRESSION_ENDS):
            names += loaded
            continue
        if asks:
            found.setdefault(first, set()).update(names)
        first, asks, names = 0, False, loaded[1:]  # STORE_FAST_LOAD_FAST starts the next one
    return found


def _holds_symbol(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, dict | list | tuple):
        return any(map(_holds_symbol, value.values() if issubclass(kind, dict) else value))
    return issubclass(kind, fx.Proxy)


def _on_line(frame: FrameType, event: str, _: object) -> Any:
    if event == "line":
        for name in sorted(_questioned(frame.f_code).get(frame.f_lineno, ())):
            if name not in frame.f_locals or _holds_symbol(frame.f_locals[name]):
                raise fx.proxy.TraceError(f"{frame.f_code.co_name}() asks what {name} is")
    return _on_line


def _on_call(frame: FrameType, event: str, _: object) -> Any:
    if is_library(frame):
        return None
    if modes := _MODES.intersection(frame.f_code.co_names):
        raise fx.proxy.TraceError(f"{frame.f_code.co_name}() calls {min(modes)}()")
    return _on_line


@contextlib.contextmanager
def refusing_questions() -> Iterator[None]:
    debugger = sys.gettrace()
    sys.settrace(_on_call)
    try:
        yield
    finally:
        sys.settrace(debugger)
