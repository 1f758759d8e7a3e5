"""Calls of convoy::layer that go round the dispatcher while it has nothing to do.

Converting the arguments for the dispatcher and back takes longer than all the rest of a call, and
on a GPU the host's time is often the limit.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._C import DispatchKey, DispatchKeySet
from torch.autograd import forward_ad

from convoy.torch._kernels import run_layer
from convoy.torch._layer import Layer, Operands
from convoy.torch._operators import LAYER, is_cast, split_arguments
from convoy.torch._probe import value

_TENSORS = len(Operands._fields)
_ARGUMENTS = _TENSORS + len(Layer._fields)
# The keys that a thread adds while no mode, transform or tracer is active.
_QUIET = {
    DispatchKeySet(DispatchKey.BackendSelect).raw_repr(),
    DispatchKeySet(DispatchKey.BackendSelect).add(DispatchKey.ADInplaceOrView).raw_repr(),
}
_thread_keys = torch._C._dispatch_tls_local_include_set
_is_profiling = torch._C._autograd._profiler_enabled
_dispatch: Callable[..., Tensor] = LAYER._op


def _is_watched(tensors: tuple[Any, ...]) -> bool:
    return (
        _is_profiling()
        or _thread_keys().raw_repr() not in _QUIET
        or forward_ad._current_level >= 0
        or (torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors))
    )


def _are_plain(tensors: tuple[Any, ...]) -> bool:
    for t in tensors:
        if t is not None and (type(t) not in (Tensor, nn.Parameter) or t.is_neg()):
            return False
    x = tensors[0]
    return (
        x.layout is torch.strided
        and (x.is_cuda or x.is_cpu)
        and not torch._C._is_torch_function_mode_enabled()
        and not (torch._C._is_any_autocast_enabled() and is_cast(x))
    )


def _call_from_python(*arguments: Any, **named: Any) -> Tensor:
    """What Inductor's code and an exported module reach when they call the operator."""
    tensors = arguments[:_TENSORS]
    if len(arguments) != _ARGUMENTS or _is_watched(tensors) or not _are_plain(tensors):
        return _dispatch(*arguments, **named)
    return run_layer(*split_arguments(arguments))


LAYER._op = _call_from_python


def specialize(node: fx.Node) -> None:
    """For a call in a graph that runs as it stands, whose guards vouch for the tensors."""
    if any(value(tensor).is_neg() for tensor in node.all_input_nodes):
        return
    layer = split_arguments(node.args)[0]

    def convoy_layer(*tensors: Any) -> Tensor:
        if _is_watched(tensors):
            return _dispatch(*tensors, *layer)
        return run_layer(layer, tuple.__new__(Operands, tensors))

    node.target, node.args = convoy_layer, node.args[:_TENSORS]
