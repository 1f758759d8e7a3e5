"""Divides a captured graph into the parts that Convoy computes, and the rest. It rewrites nothing.

A part grows in program order. A node that Convoy does not take runs before the part, or after it if
it depends on it. The part ends where it would need such a later node, or where a node writes to
memory or may do anything.
"""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from convoy.torch import _aten
from convoy.torch._aten import Unsupported
from convoy.torch._axes import Held, hints, is_dense
from convoy.torch._builder import Builder, Mismatch
from convoy.torch._flow import Flow, memories, tensor_inputs
from convoy.torch._layer import DTYPES
from convoy.torch._options import Options
from convoy.torch._probe import tensors_of, value
from convoy.torch._rules import RULES
from convoy.torch._views import VIEWS

# Operators whose result is the node's own fake: that is quicker, and right under autocast too.
ANSWERS = {*_aten.CASTING, *_aten.NORMS, *_aten.ACTIVATIONS}
_MOST_NODES = 8192  # half the library's limit, which leaves room for any one node's constants


def _tensors(found: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(found) if isinstance(leaf, Tensor)]


@dataclasses.dataclass(eq=False)
class Region:
    """The nodes that become one part."""

    builder: Builder
    options: Options
    kind: tuple[Any, ...]  # of all its tensors: type, device, and whether they need a gradient
    helds: dict[fx.Node, list[Held | None]] = dataclasses.field(default_factory=dict)
    views: set[fx.Node] = dataclasses.field(default_factory=set)  # of those, which compute nothing
    after: set[fx.Node] = dataclasses.field(default_factory=set)  # others, which depend on them
    has_lasting: bool = False
    has_passing: bool = False
    is_volatile: bool = False

    def take(self, node: fx.Node) -> None:
        b, step, helds = self.builder, self.builder.flow.steps[node], {}
        inputs = tensor_inputs(node)
        if len(b.nodes) > _MOST_NODES or not self.after.isdisjoint(inputs):
            raise Mismatch
        for given in inputs:
            found = zip(_tensors(step.inputs[given]), self.helds.get(given, ()), strict=False)
            helds.update({id(fake): held for fake, held in found if held})
        b.begin(node, helds)
        for call in step.calls:
            results: Any
            if view := VIEWS.get(call.op.overloadpacket):
                x = b.held(next(iter(call.arguments.values())))
                if not x:
                    raise Unsupported
                results = view(b, x, call)
            else:
                results = RULES[call.op.overloadpacket](b, call)
            results = results if isinstance(results, list) else [results]
            helds.update(zip(map(id, _tensors(call.result)), results, strict=False))
        results = [helds.get(id(fake)) for fake in _tensors(step.result)]
        if not results[0]:
            raise Unsupported
        if self.helds and (
            (b.has_lasting and self.has_passing) or (b.has_passing and self.has_lasting)
        ):
            raise Mismatch
        self.has_lasting |= b.has_lasting
        self.has_passing |= b.has_passing
        self.is_volatile |= b.is_volatile
        self.helds[node] = results
        # An operator with several results gives the part's value through a getitem.
        picks = any(not isinstance(value(n), Tensor) and n not in self.views for n in inputs)
        if not _computes(b.flow, node) and not picks:
            self.views.add(node)

    def without_layer(self) -> list[fx.Node]:
        """The nodes that no convolution or pooling is connected to. The host does as well there."""
        pending = [node for node in self.helds if self.builder.flow.window_of(node)]
        connected = set(pending)
        while pending:
            node = pending.pop()
            near = {*node.all_input_nodes, *node.users} & self.helds.keys() - connected
            connected |= near
            pending += near
        return [node for node in self.helds if node not in connected]


def _computes(flow: Flow, node: fx.Node) -> bool:
    return any(op.overloadpacket not in VIEWS for op in flow.steps[node].ops)


def _check(flow: Flow, node: fx.Node) -> None:
    """What every rule takes for granted. A reason is given only where the report shows one."""
    step, results = flow.steps[node], tensors_of(node)
    if step.opaque:
        raise Unsupported(_aten.NOT_PLAIN)
    packets = [op.overloadpacket for op in step.ops]
    if len(packets) != 1 and (flow.window_of(node) or ANSWERS.intersection(packets)):
        raise Unsupported("it is a part of a larger function that is captured as one node")
    if not results or not step.inputs or node in flow.constants:
        raise Unsupported
    if any(packet not in RULES and packet not in VIEWS for packet in packets):
        raise Unsupported
    if any(a.is_out for op in step.ops for a in op._schema.arguments):
        raise Unsupported("it writes to `out`")
    if memories([node, *node.all_input_nodes]) & flow.reshaped:
        raise Unsupported("a tensor of it is reshaped in place; use unsqueeze() and the like")
    tensors = [*results, *_tensors(step.inputs)]
    if any(None in hints(t.shape) for t in tensors):
        raise Unsupported("the size of its input depends on values")
    if packets and any(0 in hints(t.shape) for t in (results[0], *_tensors(step.inputs))):
        raise Unsupported("it has an empty tensor")
    if results[0].dtype not in DTYPES:
        raise Unsupported(_aten.wrong_type(results[0].dtype))
    if results[0].device.type not in ("cpu", "cuda"):
        raise Unsupported(_aten.wrong_device(results[0].device))
    if _tensors(step.result)[0].dtype != results[0].dtype and len(results) == 1:
        raise Unsupported("autocast changes the type of its next step")
    if not _computes(flow, node):
        return
    if not isinstance(value(node), Tensor):
        picks = (
            u.target is operator.getitem and (u.args[1] == 0 or not u.users) for u in node.users
        )
        if not all(picks):
            raise Unsupported(_aten.INDICES if flow.window_of(node) else "")
    if not is_dense(results[0]):
        raise Unsupported
    if step.writes and (len(packets) > 1 or not flow.writes_unseen(node)):
        raise Unsupported("its next step writes in place to a tensor that is also read elsewhere")


class Partition:
    def __init__(self, flow: Flow, options: Callable[[fx.Node], Options | None]) -> None:
        """`options` gives None for a node that is to be left alone."""
        self.flow = flow
        self.refused: dict[fx.Node, str] = {}  # for good
        self.solitary: set[fx.Node] = set()  # layers that get a part each
        self.reasons: dict[fx.Node, str] = {}  # why the latest division left a node out
        self._options = {node: found for node in flow.nodes if (found := options(node))}
        for node in self._options:
            try:
                _check(flow, node)
            except Unsupported as why:
                self.refused[node] = str(why)

    def _join(self, node: fx.Node, regions: list[Region], region: Region | None) -> Region:
        """Gives the region that took the node."""
        y, options = tensors_of(node)[0], self._options[node]
        kind = y.dtype, y.device, y.requires_grad
        if region:
            alike = region.kind == kind
            alone = node in self.solitary or next(iter(region.helds)) in self.solitary
            try:
                if (
                    alike
                    and region.options == options
                    and not (alone and self.flow.steps[node].ops)
                ):
                    region.take(node)
                    return region
            except Mismatch:
                pass
        if not _computes(self.flow, node):
            raise Unsupported
        region = Region(Builder(self.flow, y.dtype, y.device, options.frozen), options, kind)
        region.take(node)
        regions.append(region)
        return region

    def _sweep(self) -> list[Region]:
        regions: list[Region] = []
        region, self.reasons = None, dict(self.refused)
        for node, step in self.flow.steps.items():
            if node in self._options and node not in self.refused:
                try:
                    region = self._join(node, regions, region)
                    continue
                except Unsupported as why:
                    self.reasons[node] = str(why)
            inputs = node.all_input_nodes
            follows = region and any(n in region.helds or n in region.after for n in inputs)
            if step.opaque or step.writes or (follows and not self.flow.can_move(node)):
                region = None
            elif region and follows:
                region.after.add(node)
        return regions

    def divide(self) -> list[Region]:
        while True:
            regions = self._sweep()
            idle = [node for region in regions for node in region.without_layer()]
            if not idle:
                return regions
            self.refused.update(dict.fromkeys(idle, ""))
