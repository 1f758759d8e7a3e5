"""Calls of convoy::graph from Python go round the dispatcher while it has nothing to do.

Converting hundreds of tensors for the dispatcher and back takes longer than all the rest of a call,
and on a GPU the host's time is often the limit.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.autograd import forward_ad

from convoy.torch._operators import GRAPH, is_cast
from convoy.torch._runner import is_plain, runner_of

__all__ = ["GRAPH"]

_ARGUMENTS = len(GRAPH._schema.arguments)
# The keys that a thread adds while no mode, transform or tracer is active.
_QUIET = {
    DispatchKeySet(DispatchKey.BackendSelect).raw_repr(),
    DispatchKeySet(DispatchKey.BackendSelect).add(DispatchKey.ADInplaceOrView).raw_repr(),
}
_thread_keys = torch._C._dispatch_tls_local_include_set
_is_profiling = torch._C._autograd._profiler_enabled
_dispatch: Callable[..., list[Tensor]] = GRAPH._op


def _is_watched(inputs: list[Tensor], sources: list[Tensor]) -> bool:
    return (
        _is_profiling()
        or _thread_keys().raw_repr() not in _QUIET
        or forward_ad._current_level >= 0
        or torch._C._is_torch_function_mode_enabled()
        or not all(map(is_plain, inputs))
        or (torch.is_grad_enabled() and torch._C._any_requires_grad(inputs, sources))
        or (torch._C._is_any_autocast_enabled() and any(map(is_cast, inputs)))
    )


def _call_from_python(*arguments: Any, **named: Any) -> list[Tensor]:
    if len(arguments) == _ARGUMENTS and not _is_watched(*arguments[:2]):
        inputs, sources, *rest = arguments
        runner = runner_of(*rest)
        known = runner.recall(sources)
        if known or all(map(is_plain, sources)):
            return runner.run(inputs, sources, known)
    return _dispatch(*arguments, **named)


GRAPH._op = _call_from_python
