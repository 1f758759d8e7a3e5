"""Runs the pass on the parts of a graph that come from optimized modules, whoever traces them:
Convoy itself, the user's torch.compile(), or torch.export. It changes no setting."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx, nn
from torch._dynamo.output_graph import OutputGraph
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, get_proxy_mode
from torch.nn import functional

from convoy.torch import _aten, _guards
from convoy.torch._options import Options
from convoy.torch._probe import bind, is_plain, memory_of, value
from convoy.torch._report import Scope
from convoy.torch._rewrite import rewrite, rewrite_module

# Dynamo unrolls loops. Past these, capturing a loop's body once is quicker by far.
_MOST_VISITS = 16
_MOST_NODES = 10_000


class Abandoned(Exception):
    """Ends a capture of Convoy's own."""


def traced_local(context: Any, name: str) -> Any:
    """A local variable of the frame that called comptime(), with its `value` and `source`."""
    return context.get_local(name)._i_will_not_complain_if_bc_breaks_VariableTracker()


class Claims:
    """Which nodes of a graph under construction come from optimized modules."""

    def __init__(self, graph: fx.Graph, limited: bool) -> None:
        self.graph, self.limited = graph, limited
        self.open: list[tuple[Options, Scope]] = []
        self.nodes: dict[fx.Node, tuple[Options, Scope] | None] = {}
        self.visits: collections.Counter[int] = collections.Counter()
        self.kinds: set[type] = set()
        self.owned: set[int] = set()
        self.methods: dict[Any, Any] = {}  # by where Dynamo found them

    def own(self, module: nn.Module) -> None:
        """Under torch.export a module holds fakes, and nothing in the graph marks them as its."""
        tensors = (*module.parameters(), *module.buffers())
        self.owned.update(memory_of(tensor) for tensor in tensors if is_plain(tensor))

    def _mark(self) -> None:
        for node in reversed(self.graph.nodes):
            if node in self.nodes:
                break
            self.nodes[node] = self.open[-1] if self.open else None

    def enter(self, options: Options, scope: Callable[[], Scope], module: nn.Module) -> None:
        self._mark()
        self.kinds.add(type(module))
        self.visits[id(module)] += 1
        if self.limited and self.visits[id(module)] > _MOST_VISITS and module._modules:
            raise Abandoned(f"it calls one module over {_MOST_VISITS} times")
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


def _generalize_pooling(node: fx.Node) -> None:
    """Makes avg_pool2d(x, x.shape[2:]) the global pooling that it is, before Dynamo evaluates it.
    Its window must be a constant, so it would tie the capture to one size."""
    op = _aten.FUNCTIONS.get(node.target) if node.op == "call_function" else None
    a = {} if op is None or len(op._schema.returns) > 1 else bind(op, node.args, node.kwargs)
    x = a.get("input") or a.get("self")
    if op is None or "kernel_size" not in a or not isinstance(x, fx.Node):
        return
    name, rank = _aten.WINDOWS[op.overloadpacket]
    kernel: Any = fx.map_arg(a["kernel_size"], value)
    kernel = list(kernel) if isinstance(kernel, Sequence) else [kernel] * rank
    usual = {"padding": 0, "dilation": 1, "divisor_override": None, "return_indices": False}
    plain = all(a.get(key, v) in (v, [v], [v] * rank, (v,) * rank) for key, v in usual.items())
    varies = any(isinstance(size, torch.SymInt) for size in kernel)
    if plain and varies and name != "fractional" and kernel == list(value(x).shape[-rank:]):
        node.target = getattr(functional, f"adaptive_{name.removesuffix('pool')}_pool{rank}d")
        node.args, node.kwargs = (x, 1), {}


def watch_captures_for(backend: Callable[..., Any]) -> None:
    """Dynamo shows a back end only finished graphs, and no empty ones. It has no hook for the start
    of a capture, so this wraps that, and does nothing to the captures of other back ends."""
    graphs: Any = OutputGraph
    create = graphs.__init__

    @functools.wraps(create)
    def create_watched(output: Any, *args: Any, **named: Any) -> None:
        create(output, *args, **named)
        compiler = output.compiler_fn
        while hasattr(compiler, "_torchdynamo_orig_backend"):
            compiler = compiler._torchdynamo_orig_backend
        if getattr(compiler, "compiler_fn", compiler) is backend:
            _watch(output)

    graphs.__init__ = create_watched


def _watch(output: Any) -> None:
    graph, finish = output.root_tracer.graph, output.compile_subgraph

    def compile_subgraph(*args: Any, **named: Any) -> Any:
        vars(graph).pop("create_node", None)
        result = finish(*args, **named)
        if not hasattr(output, "convoy_guarded"):  # as with an identity before a graph break
            _guards.guard_modules()
            _guards.count_by_model()
        return result

    output.compile_subgraph = compile_subgraph
    _after_each_node(graph, _generalize_pooling)


def _differs_from_eager(node: fx.Node) -> str:
    """What Dynamo records as something else."""
    if node.target is torch._assert_async:  # on a GPU its failure would end the CUDA context
        return "it asserts a tensor's value"
    if getattr(getattr(node.target, "f", None), "__module__", "") == "torch._numpy.random":
        return "it draws from NumPy's random generator"
    return ""


def claims_under_dynamo(own: Callable[[dict[fx.Node, list[str]]], None] | None = None) -> Claims:
    """Puts the pass in front of whichever back end this capture has. `own` marks a capture that
    Convoy began, and is told of its parts."""
    output = _guards.current_output()
    if not hasattr(output, "convoy_claims"):
        claims = output.convoy_claims = Claims(output.root_tracer.graph, limited=own is not None)
        backend = output.compiler_fn

        def rewrite_first(module: fx.GraphModule, inputs: list[Any]) -> Any:
            vars(claims.graph).pop("create_node", None)
            _guards.guard_modules(claims.kinds)
            _guards.trust_methods(claims.methods)
            calls = rewrite_module(module, claims.by_name())
            if own is not None:
                _guards.guard_aliases_in_tree()
                own(calls)
                for part in module.modules():
                    if isinstance(part, fx.GraphModule):
                        part.recompile()
            else:
                _guards.count_by_model()
            return backend(module, inputs)

        def watch(node: fx.Node) -> None:
            if claims.limited and len(claims.graph.nodes) > _MOST_NODES:
                raise Abandoned(f"it has over {_MOST_NODES} steps")
            if claims.limited and (why := _differs_from_eager(node)):
                raise Abandoned(why)
            if claims.open:
                _generalize_pooling(node)

        output.compiler_fn = rewrite_first
        _after_each_node(claims.graph, watch)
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
                    rewrite(claims.graph, claims.by_name(), owned=claims.owned)

        _after_each_node(claims.graph, finish)
    return getattr(tracer, "convoy_claims", None)
