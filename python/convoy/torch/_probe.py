"""Learns which ATen operators each node of a captured graph runs, by running it on fake tensors.

So a node is known by what it does, whatever its name, and the nodes that Convoy does not take stay
exactly as they were captured.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_PRE_DISPATCH = torch._C.DispatchKeySet(torch._C.DispatchKey.PreDispatch)
# They update running statistics, though their schemas do not say so.
_STATISTICS = {"running_mean", "running_var"}
_REBINDING = {"set_", "set_data", "shallow_copy_data_"}  # they give a tensor other memory


def value(node: fx.Node) -> Any:
    """The fake that the node gave when Dynamo or torch.export traced it."""
    return node.meta.get("example_value", node.meta.get("val"))


def tensors_of(node: fx.Node) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value(node)) if isinstance(leaf, Tensor)]


def is_plain(tensor: object) -> bool:
    return (
        isinstance(tensor, FakeTensor) and tensor.layout == torch.strided and not tensor.is_nested
    )


def memory_of(tensor: Tensor) -> int:
    """The same for all views of one storage."""
    return int(tensor.untyped_storage()._cdata)


def bind(op: OpOverload, args: Any, kwargs: Any) -> dict[str, Any]:
    """Every argument by its name in the schema."""
    schema = op._schema.arguments
    given = {a.name: argument for a, argument in zip(schema, args, strict=False)}
    return {a.name: a.default_value for a in schema} | given | dict(kwargs or {})


class Call(NamedTuple):
    op: OpOverload
    arguments: dict[str, Any]  # with fakes for its tensors
    result: Any


@dataclasses.dataclass
class Step:
    """What a node does."""

    calls: list[Call] = dataclasses.field(default_factory=list)
    inputs: dict[fx.Node, Any] = dataclasses.field(default_factory=dict)  # the fakes that it got
    result: Any = None
    ops: list[OpOverload] = dataclasses.field(default_factory=list)
    # Where it returns the result of one operator on its inputs, that operator, with nodes for its
    # tensors.
    op: OpOverload | None = None
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)
    writes: set[int] = dataclasses.field(default_factory=set)  # memory
    reshapes: set[int] = dataclasses.field(default_factory=set)  # in place, so fakes are outdated
    joins: set[int] = dataclasses.field(default_factory=set)  # one memory, after `a.data = b`
    opaque: bool = False  # it may do anything, such as change the stream or autocast


class _Recorder(TorchDispatchMode):
    def __init__(self, answers: set[Any], answer: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.answers, self.answer = answers, answer
        self.calls: list[Call] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace == "prim":
            return op(*args, **kwargs or {})
        known = op.overloadpacket in self.answers and not self.calls
        if known and len(op._schema.returns) == 1 and isinstance(self.answer, Tensor):
            # The node's own fake: it is quicker, and right under autocast too.
            result = args[0] if op._schema.is_mutable else self.answer.detach()
        else:
            result = op(*args, **kwargs or {})
        self.calls.append(Call(op, bind(op, args, kwargs), result))
        return result


@contextlib.contextmanager
def on_fakes(example: Any) -> Iterator[None]:
    """Operators arrive whole, above their decompositions, and no tracer sees them."""
    mode = example.fake_mode
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch._C.DisableTorchFunction())
        stack.enter_context(disable_proxy_modes_tracing())
        stack.enter_context(torch._C._DisableAutocast())
        stack.enter_context(torch._C._AutoDispatchBelowADInplaceOrView())
        stack.enter_context(torch._C._ExcludeDispatchKeyGuard(_PRE_DISPATCH))
        stack.enter_context(enable_python_dispatcher())
        stack.enter_context(mode)
        if mode.shape_env is not None:
            stack.enter_context(mode.shape_env.ignore_fresh_unbacked_symbols())
        yield


def _record(node: fx.Node, answers: set[Any]) -> Step:
    inputs = {n: tree_map_only(Tensor, Tensor.detach, value(n)) for n in node.all_input_nodes}
    args, kwargs = fx.map_arg((node.args, node.kwargs), inputs.__getitem__)
    with _Recorder(answers, value(node)) as recorder:
        if node.op == "call_method":
            result = getattr(args[0], str(node.target))(*args[1:], **kwargs)
        else:
            result = node.target(*args, **kwargs)  # type: ignore[operator]

    step = Step(recorder.calls, inputs, result, [call.op for call in recorder.calls])
    step.opaque = result is None and not recorder.calls
    for op, arguments, _ in recorder.calls:
        learns = arguments.get("training") or arguments.get("use_input_stats")
        for a in op._schema.arguments:
            if (a.alias_info and a.alias_info.is_write) or (learns and a.name in _STATISTICS):
                written = [t for t in tree_leaves(arguments[a.name]) if isinstance(t, Tensor)]
                step.writes.update(map(memory_of, written))
        if torch.Tag.inplace_view in op.tags:
            step.reshapes.update(memory_of(t) for n in inputs for t in tensors_of(n))
        if op.overloadpacket.__name__ in _REBINDING:
            step.joins = {memory_of(t) for n in inputs for t in tensors_of(n)}
            step.writes |= step.joins

    nodes = {id(fake): n for n, fake in inputs.items()}
    if len(recorder.calls) == 1:
        op, arguments, returned = recorder.calls[0]
        direct = all(id(t) in nodes for t in tree_leaves(arguments) if isinstance(t, Tensor))
        if (
            direct
            and tree_leaves(result)[:1]
            and tree_leaves(result)[0] is tree_leaves(returned)[0]
        ):
            step.op, step.arguments = op, tree_map_only(Tensor, lambda t: nodes[id(t)], arguments)
    return step


def probe(node: fx.Node, answers: set[Any]) -> Step:
    """`answers` are operators whose result need not be worked out again."""
    if node.op in ("placeholder", "get_attr", "output"):
        return Step()
    if node.op == "call_method" and node.target == "item":  # how Dynamo reads a float that varies
        return Step()
    tensors = [t for n in node.all_input_nodes for t in tensors_of(n)]
    if not tensors:
        return Step(opaque=value(node) is None)
    if node.op == "call_module" or not all(map(is_plain, tensors)):
        return Step(opaque=True)
    with on_fakes(tensors[0]):
        try:
            return _record(node, answers)
        except Exception:  # any of PyTorch's, from a node that needs the context of its capture
            return Step(opaque=True)
