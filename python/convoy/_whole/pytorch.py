"""Watches a PyTorch model's ATen calls, so that functional layers count too."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.modules import module as modules
from torch.utils._python_dispatch import TorchDispatchMode

from convoy import _problem
from convoy._whole.inspector import Call, Inspector

_Arguments = dict[str, Any]


class _Inexpressible(Exception):
    pass


def _named(operator: Any, args: Any, kwargs: _Arguments) -> _Arguments:
    schema = operator._schema.arguments
    given = {a.name: value for a, value in zip(schema, args, strict=False)}
    return {a.name: a.default_value for a in schema} | given | kwargs


def _dense(tensor: Any) -> Any:
    return None if tensor is None else tensor.detach().to_dense()


def _convolution(_: str, given: _Arguments, y: Any) -> Call:
    keys = _problem.conv_keys(given["stride"], given["padding"], given["dilation"], given["groups"])
    if given["transposed"]:
        keys |= {"op": "transposed", "output_padding": given["output_padding"]}
    return Call(keys, _dense(given["input"]), y, _dense(given["weight"]), _dense(given["bias"]))


def _batched(name: str, x: Any, y: Any) -> tuple[Any, Any]:
    rank = 3 if "3d" in name else 2
    return (x[None], y[None]) if x.dim() == rank + 1 else (x, y)


def _pooling(name: str, given: _Arguments, y: Any) -> Call:
    if given.get("divisor_override") is not None:
        raise _Inexpressible("Convoy has no divisor_override")
    op = "maxpool" if "max" in name else "avgpool"
    keys = _problem.pool_keys(
        op, given["kernel_size"], given["stride"], given["padding"], given["ceil_mode"]
    )
    keys |= {"dilation": given.get("dilation", 1), "count_pad": given.get("count_include_pad")}
    return Call(keys, *_batched(name, _dense(given["self"]), y))


def _adaptive_pooling(name: str, given: _Arguments, y: Any) -> Call:
    x, y = _batched(name, _dense(given["self"]), y)
    sizes = list(zip(x.shape[2:], y.shape[2:], strict=True))
    if any(outputs == 0 or inputs % outputs for inputs, outputs in sizes):
        raise _Inexpressible("its windows differ in size")
    kernel = [inputs // outputs for inputs, outputs in sizes]
    op = "maxpool" if "max" in name else "avgpool"
    return Call(_problem.pool_keys(op, kernel, None, 0, False), x, y)


_READERS: dict[str, Callable[[str, _Arguments, Any], Call]] = {
    "convolution": _convolution,
    "_convolution": _convolution,
    **{f"max_pool{rank}d_with_indices": _pooling for rank in (2, 3)},
    **{f"avg_pool{rank}d": _pooling for rank in (2, 3)},
    **{f"adaptive_max_pool{rank}d": _adaptive_pooling for rank in (2, 3)},
    **{f"_adaptive_avg_pool{rank}d": _adaptive_pooling for rank in (2, 3)},
}


class _Watcher(TorchDispatchMode):
    def __init__(self, inspector: Inspector, running: list[str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._inspector, self._running = inspector, running
        self._calls: collections.Counter[str] = collections.Counter()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: _Arguments | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if self._inspector.done or not ("pool" in name or "conv" in name.replace("convert", "")):
            return func(*args, **kwargs)
        read = _READERS.get(name) if func.namespace == "aten" else None
        if read is None:
            with self:  # under inference_mode, conv2d and the like arrive whole
                result = func.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        result = func(*args, **kwargs)
        label = self._label(name)
        try:
            if read is None:
                raise _Inexpressible(f"Convoy does not know {func}")
            y = _dense(result[0] if isinstance(result, tuple) else result)
            self._inspector.check(label, read(name, _named(func, args, kwargs), y))
        except _Inexpressible as why:
            self._inspector.skip(label, str(why))
        return result

    def _label(self, operator: str) -> str:
        """The module that made the call, and which of its calls this is."""
        label = self._running[-1] if self._running and self._running[-1] else operator
        self._calls[label] += 1
        return label if self._calls[label] == 1 else f"{label} (call {self._calls[label]})"


@contextlib.contextmanager
def _running_modules(model: Any) -> Iterator[list[str]]:
    """The names of the modules that this thread is in. Scripted modules take only global hooks."""
    is_module = isinstance(model, torch.nn.Module)
    names = {id(module): name for name, module in model.named_modules()} if is_module else {}
    running: list[str] = []
    thread = threading.get_ident()

    def enter(module: Any, *_: object) -> None:
        if threading.get_ident() == thread:
            running.append(names.get(id(module), type(module).__name__))

    def leave(*_: object) -> None:
        if threading.get_ident() == thread:
            running.pop()

    with (
        modules.register_module_forward_pre_hook(enter),
        modules.register_module_forward_hook(leave, always_call=True),
    ):
        yield running


def inspect(model: Any, args: tuple[Any, ...], kwargs: _Arguments, inspector: Inspector) -> None:
    parts = model.modules() if isinstance(model, torch.nn.Module) else [model]
    if any(hasattr(part, "_torchdynamo_orig_callable") for part in parts):
        inspector.skip("torch.compile's kernels", "the model ran eagerly, to show its layers")
    with (
        torch.no_grad(),
        torch.compiler.set_stance("force_eager"),
        _running_modules(model) as running,
        _Watcher(inspector, running),
    ):
        model(*args, **kwargs)
