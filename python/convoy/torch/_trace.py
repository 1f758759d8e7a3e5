"""Traces a module with torch.fx, and gives up wherever the graph could differ from the code."""

import contextlib
import functools
import inspect
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx, nn

from convoy.torch import _patterns
from convoy.torch._questions import is_library, refusing_questions
from convoy.torch._state import Snapshot, identical

Opaque = dict[nn.Module, str]  # modules that cannot be traced, and why


class _Proxy(fx.Proxy):
    """fx records `a += b` as `a = a + b`, which other names for `a` would not see. It also lets
    isinstance() say that a symbol is no tensor."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        caller = sys._getframe(1)
        asks = "isinstance" in caller.f_code.co_names
        if asks and (not is_library(caller) or caller.f_code.co_name == "is_tensor"):
            raise fx.proxy.TraceError("forward() asks for the type of a value")
        return type(self)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    setattr(_Proxy, f"__i{_name}__", functools.partialmethod(_patterns.in_place, name=f"i{_name}"))


class _Tracer(fx.Tracer):
    """Keeps the opaque modules whole, and notes the innermost that fails."""

    proxy_buffer_attributes = True

    def __init__(self, opaque: Opaque | None = None) -> None:
        super().__init__()
        self.opaque = {} if opaque is None else opaque
        self.culprit: nn.Module | None = None

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def create_node(self, *arguments: Any, **named: Any) -> fx.Node:
        if torch._C._is_any_autocast_enabled() or not torch.is_grad_enabled():
            raise fx.proxy.TraceError("forward() turns autocast on or gradients off")
        return super().create_node(*arguments, **named)

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        whole = m in self.opaque or _patterns.has_hooks(m)
        return whole or super().is_leaf_module(m, module_qualified_name)

    def call_module(self, m: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        try:
            return super().call_module(m, forward, args, kwargs)
        except Exception:
            # A module made inside forward(), such as a slice, is another one in the next trace.
            if self.culprit is None and m in self.root.modules():
                self.culprit = m
            raise

    def create_arg(self, a: Any) -> Any:
        """Noise, or the start of a sum, is new on each call, but a graph would keep the first."""
        if issubclass(type(a), dict) and type(a) not in (
            dict,
            fx.immutable_collections.immutable_dict,
        ):
            raise fx.proxy.TraceError(f"a trace would turn its {type(a).__name__} into a dict")
        made: Any = super().create_arg(a)
        if isinstance(a, Tensor) and str(made.target).startswith("_tensor_constant"):
            raise fx.proxy.TraceError("forward() makes a tensor that a trace would fix")
        return made


def _contents(holder: Any) -> list[object]:
    return [*holder, *holder.values()] if isinstance(holder, dict) else list(holder)


@contextlib.contextmanager
def _watching_state(root: nn.Module, tracer: _Tracer) -> Iterator[None]:
    """A graph leaves out what forward() stores in a module. This undoes it, and fails the trace."""
    state = Snapshot(root)
    holders = [(owner, holder, holder.copy()) for owner, holder in state.holders]
    # Parameters and buffers are symbols in a trace, so writes to them are recorded and not made.
    symbols = {id(t) for t in (*root.parameters(), *root.buffers())}
    tensors = [(o, t, t._version, t.clone()) for o, t in state.tensors if id(t) not in symbols]
    seeds = random.getstate(), torch.get_rng_state()
    changed = []
    try:
        yield
    finally:
        for owner, holder, old in holders:
            if not identical(_contents(holder), _contents(old)):
                changed.append(owner)
                holder.clear()
                (holder.update if isinstance(holder, dict | set) else holder.extend)(old)
        for owner, tensor, version, old in tensors:
            if tensor._version != version:
                changed.append(owner)
                tensor.detach().copy_(old)
    if changed:
        tracer.culprit = changed[-1]
        raise fx.proxy.TraceError("forward() changes its attributes")
    if seeds[0] != random.getstate() or not torch.equal(seeds[1], torch.get_rng_state()):
        raise fx.proxy.TraceError("forward() draws random numbers")


def _signature_problem(module: nn.Module) -> str | None:
    """A trace takes every argument for a tensor, and would fix the outcome of `is None`."""
    for parameter in inspect.signature(module.forward).parameters.values():
        if (
            parameter.default is not parameter.empty
            or parameter.kind is not parameter.POSITIONAL_OR_KEYWORD
        ):
            return f"forward() has the optional argument {parameter.name}"
    return "it has hooks" if _patterns.has_hooks(module) else None


def trace(module: nn.Module, opaque: Opaque) -> fx.GraphModule | None:
    """None where the module itself is opaque. Adds to `opaque` the modules that fail."""
    if problem := _signature_problem(module):
        opaque.setdefault(module, problem)
    while module not in opaque:
        tracer = _Tracer(opaque)
        try:
            with _watching_state(module, tracer), refusing_questions():
                graph = tracer.trace(module)
            graph._tracer_cls = None  # unpickling then needs no tracer of ours
            return fx.GraphModule(module, graph)
        except Exception as error:  # a forward() may raise anything when it meets a symbol
            culprit = (
                module if tracer.culprit is None or tracer.culprit in opaque else tracer.culprit
            )
            opaque[culprit] = str(error).partition("\n")[0] or type(error).__name__
    return None
