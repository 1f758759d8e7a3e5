"""enable(): Convoy's kernels behind ATen's own operators.

Autograd, autocast and the rest of the dispatcher stay PyTorch's, so every model works as it is, and
second derivatives are further convolutions. A call that Convoy does not take, or that is wrong,
goes to PyTorch's kernel, which computes it or complains.
"""

import functools
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet

from convoy import _problem
from convoy._library import DeclinedError, DeviceError, InvalidError
from convoy.torch import _aten, _passes
from convoy.torch._gradients import is_transformed, keys_of, window
from convoy.torch._layer import DTYPES, Layer, output_shape
from convoy.torch._probe import bind

aten = torch.ops.aten
_MOST_CALLS = 4096
_DEVICES = "CPU", "CUDA"
_PLAIN = [DispatchKeySet(getattr(DispatchKey, device)) for device in _DEVICES]
_REFUSALS = InvalidError, DeclinedError, DeviceError


class _Call(NamedTuple):
    layer: Layer
    keys: str
    size: Sequence[int]  # of y, with a batch
    last: bool  # the layout that PyTorch gives the results, on which a later view() may rely
    passes: dict[str, Any]  # those of a convolution, once they are planned


def _is_last(a: dict[str, Any], layer: Layer) -> bool:
    """Raises for a convolution that PyTorch refuses."""
    x, w = a["input"], a["weight"]
    names = "bias", "stride", "padding", "dilation", "transposed", "output_padding", "groups"
    backend = torch._C._select_conv_backend(x, w, *(a.get(name) for name in names))
    if layer.rank == 1:
        x, w = x.contiguous().unsqueeze(2), w.unsqueeze(2)
    return torch._C._conv_determine_backend_memory_format(x, w, backend) != torch.contiguous_format


def _describe_convolution(op: Any, a: dict[str, Any], math: str) -> _Call | None:
    x, w = a["input"], a["weight"]
    others = [t for t in a.values() if isinstance(t, Tensor)]
    if x.dim() != w.dim() or any((t.dtype, t.device) != (x.dtype, x.device) for t in others):
        return None
    layer = _aten.window(aten.convolution.default, a, x, w, x.dtype)._replace(math=math)
    if min(layer.pad) < 0 or min(*layer.stride, *layer.dilation, layer.groups) < 1:
        return None
    size = output_shape(layer, x.shape, w.shape)
    return _Call(layer, keys_of(layer), size, _is_last(a, layer), {})


def _describe_pooling(op: Any, a: dict[str, Any], math: str) -> _Call | None:
    x = a["self"]
    op = getattr(aten, op.overloadpacket.__name__.removesuffix("_backward")).default
    rank = _aten.WINDOWS[op.overloadpacket][1]
    if "grad_output" in a and a["grad_output"].dtype != x.dtype:
        return None
    if "kernel_size" not in a and "output_size" not in a:
        a = a | {"output_size": a["grad_output"].shape[-rank:]}
    meta = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
    y = op(meta, *(a[argument.name] for argument in op._schema.arguments[1:]))
    if "output_size" in a:  # it has fixed windows where the sizes divide
        kernel, rests = zip(*map(divmod, x.shape[-rank:], y.shape[-rank:]), strict=True)
        if any(rests) or x.dtype not in DTYPES:
            return None
        layer = Layer("avgpool", kernel, kernel, (0,) * rank, (0,) * rank, (1,) * rank, (0,) * rank)
    else:
        layer = _aten.window(op, a, x, None, x.dtype)
    last = y.dim() == rank + 2 and y.stride(1) == 1 and not x.is_contiguous()
    return _Call(layer, keys_of(layer), (1, *y.shape)[-rank - 2 :], last, {})


class _Takeover:
    """The registered kernels, and what they have learnt about the calls so far."""

    def __init__(self, math: str) -> None:
        self.math = math
        self.calls: dict[object, _Call | None] = {}
        self.library = torch.library.Library("aten", "IMPL")
        for op, describe, compute in _OPERATORS:
            for device in _DEVICES:
                original = torch.library.get_kernel(op, device).call_boxed
                self._register(op, device, self._kernel(op, describe, compute, original))
        # These have no kernels of their own, and would become poolings that give indices.
        for op in (aten.max_pool1d.default, aten.max_pool2d.default, aten.max_pool3d.default):
            kernel = self._max_pool(op)
            for key in (*_DEVICES, *(f"Autograd{device}" for device in _DEVICES)):
                self._register(op, key, kernel)

    def _register(self, op: Any, key: str, kernel: Callable[..., Any]) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            self.library.impl(op, kernel, key, with_keyset=True, allow_override=True)

    def _describe(self, key: object, op: Any, describe: Any, arguments: Any) -> _Call | None:
        if len(self.calls) >= _MOST_CALLS:
            self.calls.clear()
        empty = any(isinstance(a, Tensor) and a.numel() == 0 for a in arguments)
        try:
            call: _Call | None = None if empty else describe(op, bind(op, arguments, {}), self.math)
        except (_aten.Unsupported, RuntimeError, IndexError, ValueError, ZeroDivisionError):
            call = None
        self.calls[key] = call
        return call

    def _kernel(self, op: Any, describe: Any, compute: Any, original: Any) -> Callable[..., Any]:
        name, calls = str(op), self.calls
        count = sum("Tensor" in str(a.type) for a in op._schema.arguments)  # they come first

        def kernel(keyset: DispatchKeySet, *arguments: Any) -> Any:
            tensors = [t for t in arguments[:count] if t is not None]
            key = (
                name,
                _passes.settings(tensors[0]),
                str(arguments[count:]),
                *[(t.shape, t.stride(), t.dtype, t.get_device()) for t in tensors],
            )
            call = calls.get(key) or (
                None if key in calls else self._describe(key, op, describe, arguments)
            )
            if call is not None:
                try:
                    return compute(call, *arguments)
                except _REFUSALS:
                    self.calls[key] = None
            return original(keyset, *arguments)

        return kernel

    def _max_pool(self, op: Any) -> Callable[..., Any]:
        in_convoy = self._kernel(op, _describe_pooling, _max_pool, lambda _, *a: _decomposed(op, a))

        def kernel(keyset: DispatchKeySet, *arguments: Any) -> Any:
            if keyset & torch._C._after_autograd_keyset in _PLAIN and not is_transformed():
                return in_convoy(keyset, *arguments)
            return _decomposed(op, arguments)

        return kernel


def _decomposed(op: Any, arguments: Any) -> Any:
    return op._op_dk(DispatchKey.CompositeImplicitAutograd, *arguments)


def _convolution(call: _Call, x: Tensor, w: Tensor, bias: Tensor | None, *_: Any) -> Tensor:
    if not call.passes:
        call.passes["y"] = _passes.plan_forward(x, w, bias, None, call.size, call.last, call.keys)
    y: Tensor = call.passes["y"].forward(x, w, bias if bias is None else bias.float(), None)
    return y


def _convolution_backward(call: _Call, dy: Tensor, x: Tensor, w: Tensor, *rest: Any) -> Any:
    (needs_x, needs_w, needs_bias), (_, keys, _, last, passes) = rest[-1], call
    if needs_x and "dx" not in passes:
        passes["dx"] = _passes.plan_data_gradient(dy, w, x.shape, last, keys)
    if needs_w and "dw" not in passes:
        passes["dw"] = _passes.plan_weight_gradient(dy, x, w.shape, last, needs_bias, keys)
    dx = passes["dx"].data_gradient(dy, w, None) if needs_x else None
    if not needs_w:
        return dx, None, dy.sum([0, *range(2, dy.dim())]) if needs_bias else None
    dbias = dy.new_empty(dy.shape[1], dtype=torch.float32) if needs_bias else None
    dw = passes["dw"].weight_gradient(dy, x, dbias)
    return dx, dw, dbias if dbias is None else dbias.to(dy.dtype)


def _with_batch(compute: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A pooling's tensors may lack their batch."""

    @functools.wraps(compute)
    def batched(call: _Call, *arguments: Any) -> Tensor:
        tensors = [a for a in arguments if isinstance(a, Tensor)]
        if tensors[0].dim() == len(call.size):
            return compute(call, *tensors)
        return compute(call, *(t.unsqueeze(0) for t in tensors)).squeeze(0).clone()

    return batched


@_with_batch
def _average(call: _Call, x: Tensor) -> Tensor:
    return _passes.forward(x, None, None, None, call.size, call.last, call.keys)


@_with_batch
def _average_backward(call: _Call, dy: Tensor, x: Tensor) -> Tensor:
    return _passes.data_gradient(dy, None, None, x.shape, call.last, call.keys)


@_with_batch
def _max_pool(call: _Call, x: Tensor) -> Tensor:
    return window(call.layer, x, last=call.last)


_OPERATORS = [
    (aten.convolution.default, _describe_convolution, _convolution),
    (aten._convolution.default, _describe_convolution, _convolution),
    (aten.convolution_backward.default, _describe_convolution, _convolution_backward),
    *(
        (getattr(aten, name + suffix).default, _describe_pooling, compute)
        for name in ("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
        for suffix, compute in (("", _average), ("_backward", _average_backward))
    ),
]

_lock = threading.Lock()
_active: list[_Takeover] = []  # one or none


def _switch(math: str | None) -> str | None:
    """Gives the math that was in force. None stands for PyTorch's own kernels."""
    with _lock:
        before = _active[0].math if _active else None
        if before != math:
            if _active:
                _active.pop().library._destroy()
            if math is not None:
                _active.append(_Takeover(math))
        return before


class Enabled:
    """What enable() returns. As a context manager it ends by restoring what held before."""

    def __init__(self, before: str | None) -> None:
        self._before = before

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _switch(self._before)


def enable(math: str = "fp32") -> Enabled:
    """From now on the process's convolutions and poolings, and their gradients, run in Convoy."""
    _problem.parse(_problem.words({"x": (1, 1, 1), "w": (1, 1, 1), "math": str(math)}))
    return Enabled(_switch(math))


def disable() -> None:
    """Hands them back to PyTorch."""
    _switch(None)
