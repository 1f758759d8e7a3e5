"""Runs the pass on the parts of a graph that come from optimized modules, whoever traces them:
Convoy itself, the user's torch.compile(), or torch.export. It changes no setting."""

import collections
from collections.abc import Callable
from typing import Any

import torch
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, get_proxy_mode

from convoy.torch import _guards
from convoy.torch._fuse import Options, fuse, fuse_module
from convoy.torch._report import Scope

# Dynamo unrolls loops. Past these, capturing a loop's body once is quicker by far.
_MOST_VISITS = 16
_MOST_NODES = 10_000


class TooLong(Exception):
    """Ends a capture of Convoy's own."""


def traced_object(context: Any, name: str) -> Any:
    """The object behind a local variable of the frame in which comptime() was called."""
    return context.get_local(name)._i_will_not_complain_if_bc_breaks_VariableTracker().value


class Claims:
    """Which nodes of a graph under construction come from optimized modules."""

    def __init__(self, graph: fx.Graph, limited: bool) -> None:
        self.graph, self.limited = graph, limited
        self.open: list[tuple[Options, Scope]] = []
        self.nodes: dict[fx.Node, tuple[Options, Scope] | None] = {}
        self.visits: collections.Counter[int] = collections.Counter()

    def _mark(self) -> None:
        for node in reversed(self.graph.nodes):
            if node in self.nodes:
                break
            self.nodes[node] = self.open[-1] if self.open else None

    def enter(self, options: Options, scope: Callable[[], Scope], module: nn.Module) -> None:
        self._mark()
        self.visits[id(module)] += 1
        if self.limited and self.visits[id(module)] > _MOST_VISITS and module._modules:
            raise TooLong(f"it calls one module over {_MOST_VISITS} times")
        inherited = self.open and self.open[-1][0] is options
        self.open.append(self.open[-1] if inherited else (options, scope()))

    def leave(self) -> None:
        self._mark()
        del self.open[-1:]

    def by_name(self) -> Callable[[fx.Node], tuple[Options, Scope] | None]:
        """Names outlast the copies that are made of a graph."""
        self._mark()
        claims = {node.name: claim for node, claim in self.nodes.items()}
        return lambda node: claims.get(node.name)


def _after_each_node(graph: fx.Graph, action: Callable[[fx.Node], None]) -> None:
    create = graph.create_node

    def create_node(*args: Any, **named: Any) -> fx.Node:
        node = create(*args, **named)
        action(node)
        return node

    vars(graph)["create_node"] = create_node


def claims_under_dynamo(own: Callable[[dict[fx.Node, str]], None] | None = None) -> Claims:
    """Puts the pass in front of whichever back end this capture has. `own` marks a capture that
    Convoy began, and is told of its layers."""
    output = _guards.current_output()
    if not hasattr(output, "convoy_claims"):
        claims = output.convoy_claims = Claims(output.root_tracer.graph, limited=own is not None)
        backend = output.compiler_fn

        def fuse_first(module: fx.GraphModule, inputs: list[Any]) -> Any:
            vars(claims.graph).pop("create_node", None)
            _guards.guard_modules()
            calls = fuse_module(module, claims.by_name())
            if own is not None:
                own(calls)
                for part in module.modules():
                    if isinstance(part, fx.GraphModule):
                        part.recompile()
            else:
                _guards.count_by_model()
            return backend(module, inputs)

        def limit(node: fx.Node) -> None:
            if len(claims.graph.nodes) > _MOST_NODES:
                raise TooLong(f"it has over {_MOST_NODES} steps")

        output.compiler_fn = fuse_first
        if own is not None:
            _after_each_node(claims.graph, limit)
    found: Claims = output.convoy_claims
    return found


def claims_under_export() -> Claims | None:
    """Runs the pass when the graph that torch.export is tracing gets its output."""
    tracer: Any = getattr(get_proxy_mode(), "tracer", None)
    if tracer is not None and not hasattr(tracer, "convoy_claims"):
        claims = tracer.convoy_claims = Claims(tracer.graph, limited=False)

        def finish(node: fx.Node) -> None:
            if node.op == "output":
                del vars(claims.graph)["create_node"]
                with disable_proxy_modes_tracing(), torch._C.DisableTorchFunction():
                    fuse(claims.graph, claims.by_name())

        _after_each_node(claims.graph, finish)
    return getattr(tracer, "convoy_claims", None)
