"""Finds the parts of a captured graph that Convoy can compute. It changes nothing."""

import dataclasses
import operator
from typing import Any

from torch import SymInt, Tensor, fx, nn
from torch.fx.experimental.symbolic_shapes import (
    free_unbacked_symbols,
    statically_known_true,
)

from convoy.torch import _aten
from convoy.torch._aten import Unsupported, aten
from convoy.torch._layer import Layer, memory_format
from convoy.torch._probe import Step, is_plain, memory_of, probe, tensors_of, value

_ANSWERS = {*_aten.WINDOWS, *_aten.NORMS, *_aten.ACTIVATIONS}
_MOST_GPU_ELEMENTS = 2**31 - 1


@dataclasses.dataclass
class Norm:
    mean: fx.Node
    variance: fx.Node
    gamma: fx.Node | None
    beta: fx.Node | None
    eps: float


@dataclasses.dataclass
class Match:
    """A convolution or pooling, with the steps around it. One call replaces all of its nodes."""

    layer: Layer
    nodes: list[fx.Node]  # in order; only the last is used from outside
    x: fx.Node
    w: fx.Node | None
    bias: fx.Node | None
    gain: fx.Node | None = None
    norm: Norm | None = None
    residual: fx.Node | None = None
    apart: str = ""  # why the next step was not fused, if it is of a kind that can be

    def terms(self) -> list[fx.Node | None]:
        """In the order of convoy::fold."""
        n = self.norm
        return [self.bias, *([n.mean, n.variance, n.gamma, n.beta] if n else [None] * 4)]

    def inputs(self) -> list[fx.Node]:
        return [n for n in (self.x, self.w, self.gain, self.residual, *self.terms()) if n]

    def __str__(self) -> str:
        steps = {"batch norm": self.norm, "add": self.residual}
        names = [self.layer.op, *(name for name, step in steps.items() if step), self.layer.act]
        return " + ".join(name for name in names if name != "none")


def is_input(node: fx.Node) -> bool:
    return node.op in ("placeholder", "get_attr")


def is_static(node: fx.Node) -> bool:
    """Whether it is a parameter or a buffer of the model."""
    marked = "_dynamo_static_input_type" in node.meta.get("tensor_dict", {})
    return is_input(node) and (marked or isinstance(value(node), nn.Parameter))


def _same(a: Any, b: Any) -> bool:
    """At the sizes of this capture, which adds no guard. The operator is right at any other."""
    a, b = ([n.node.hint if isinstance(n, SymInt) else n for n in sizes] for sizes in (a, b))
    return bool(a == b) and None not in a


def _lies_as(a: Tensor, b: Tensor) -> bool:
    steps = zip(a.shape, a.stride(), b.stride(), strict=True)
    return _same(a.shape, b.shape) and all(_same([n], [1]) or _same([s], [t]) for n, s, t in steps)


class Matcher:
    def __init__(self, graph: fx.Graph) -> None:
        self.nodes = list(graph.nodes)
        self.place = {node: place for place, node in enumerate(self.nodes)}
        self.steps = {node: probe(node, _ANSWERS) for node in self.nodes}
        self.reshaped = {memory for step in self.steps.values() for memory in step.reshapes}
        # Nothing keeps a later call's inputs from sharing memory, so they count as one.
        self.outside = self._memory([n for n in self.nodes if is_input(n)])
        self.outside.update(*(step.joins for step in self.steps.values()))
        self.taken: set[fx.Node] = set()

    @staticmethod
    def _memory(nodes: list[fx.Node]) -> set[int]:
        return {memory_of(t) for node in nodes for t in tensors_of(node) if is_plain(t)}

    def window_of(self, node: fx.Node) -> Any:
        """The convolution or pooling that a node runs, if any; even one that cannot be probed."""
        ops = [op for op in self.steps[node].ops if op.overloadpacket in _aten.WINDOWS]
        return ops[0] if ops else _aten.FUNCTIONS.get(node.target)

    def may_change_inputs(self, node: fx.Node) -> bool:
        return self.steps[node].opaque or bool(self.steps[node].writes & self.outside)

    def is_written(self, node: fx.Node) -> bool:
        memory = self._memory([node])
        return any(step.writes & memory for step in self.steps.values())

    def is_viewed(self, node: fx.Node) -> bool:
        """Whether a later step, short of the next layer, relies on the layout of its result."""
        seen, pending = set(), list(node.users)
        while pending:
            user = pending.pop()
            if user in seen or user in self.taken or user not in self.steps:
                continue
            if any(op.overloadpacket in _aten.STRIDED_VIEWS for op in self.steps[user].ops):
                return True
            seen.add(user)
            pending += user.users
        return False

    def _can_wait(self, inputs: list[fx.Node], since: fx.Node, until: fx.Node) -> bool:
        """A match runs where its last step did, so nothing between may change its inputs."""
        read = self._memory(inputs)
        read |= self.outside if read & self.outside else set()
        between = (self.steps[n] for n in self.nodes[self.place[since] + 1 : self.place[until]])
        return not any(step.opaque or step.writes & read for step in between)

    def _result(self, node: fx.Node) -> list[fx.Node] | None:
        """The node, and what picks its first result if it has several and no other is used."""
        if isinstance(value(node), Tensor):
            return [node]
        used = [user for user in node.users if user.users or user.target is not operator.getitem]
        if len(used) == 1 and used[0].target is operator.getitem and used[0].args[1] == 0:
            return [node, *(user for user in node.users if user not in used), *used]
        return None

    def _operator(self, node: fx.Node) -> Any:
        op = self.steps[node].op
        return None if op is None or "out" in op._overloadname else op.overloadpacket

    def _producer(self, node: fx.Node, op: Any, user: fx.Node) -> Step | None:
        step = self.steps[node]
        if self._operator(node) is not op or list(node.users) != [user]:
            return None
        settled = not self._memory(node.all_input_nodes) & self.reshaped
        return step if settled and self._can_wait(node.all_input_nodes, node, user) else None

    def _take_padding(self, match: Match, node: fx.Node) -> None:
        """PyTorch's modules pad by reflection and the like in a step of its own."""
        layer, step = match.layer, self._producer(match.x, aten.pad, node)
        if not step or layer.op != "conv" or any(layer.pad + layer.pad_end):
            return
        sides, mode = list(step.arguments["pad"]), step.arguments["mode"]
        fixed = all(isinstance(side, int) and side >= 0 for side in sides)
        x, w = step.arguments["self"], value(match.w) if match.w else None
        if value(x).dim() == layer.rank + 2 and mode != "constant":
            layouts = {memory_format(layer, value(n), w) for n in (x, match.x)}
            if len(layouts) > 1:  # the padding decides y's layout
                return
        if mode != "constant" and fixed and len(sides) == 2 * layer.rank and x is not match.w:
            pad, pad_end = tuple(sides[-2::-2]), tuple(sides[::-2])
            match.layer = layer._replace(pad=pad, pad_end=pad_end, pad_mode=mode)
            match.nodes.insert(0, match.x)
            match.x = x

    def _take_weight_norm(self, match: Match, node: fx.Node) -> None:
        if match.w and (step := self._producer(match.w, aten._weight_norm, node)):
            v, g, axis = (step.arguments[name] for name in ("v", "g", "dim"))
            kept = [size if a == axis else 1 for a, size in enumerate(value(v).shape)]
            if axis >= 0 and _same(value(g).shape, kept) and match.x is not match.w:
                match.nodes.insert(0, match.w)
                match.w, match.gain = v, g

    def _take_norm(self, match: Match, a: dict[str, Any]) -> str:
        if match.norm or match.residual or value(match.x).dim() != match.layer.rank + 2:
            return "its batch norm does not come straight after it"
        tensors = [a["running_mean"], a["running_var"], a["weight"], a["bias"]]
        if not isinstance(a["eps"], float) or any(t and value(t).dim() != 1 for t in tensors):
            return "its batch norm's arguments are not plain"
        match.norm = Norm(*tensors, a["eps"])  # type: ignore[call-arg]
        return ""

    def _take_addition(self, match: Match, node: fx.Node, a: dict[str, Any]) -> str:
        y, others = match.nodes[-1], [a["self"], a["other"]]
        others.remove(y)
        other = others[0]
        if match.residual or other is y or not isinstance(other, fx.Node):
            return "its addition is not of one residual"
        if self.steps[node].writes and a["self"] is not y:
            return "it is added to another tensor in place; `y += other` would be fused"
        added, alpha = value(other), a["alpha"]
        alike = added.dtype == value(y).dtype and added.device == value(y).device
        if not (alike and isinstance(alpha, int | float) and alpha == 1):
            return "its addition scales, or changes the type"
        if not _same(added.shape, value(y).shape) or self._memory([other]) & self.reshaped:
            return "its addition broadcasts"
        if not _lies_as(value(node), value(y)):
            return "its addition changes the layout; give both terms the same memory format"
        match.residual = other
        return ""

    def _take_step(self, match: Match, node: fx.Node) -> bool:
        step, op, y = self.steps[node], self._operator(node), match.nodes[-1]
        a, result = step.arguments, self._result(node)
        if step.op is None or op is None or not result or value(result[-1]).dtype != value(y).dtype:
            return False
        act = _aten.activation(step.op, a)
        if not (act or op in _aten.NORMS or op in _aten.ADDITIONS or op in _aten.DROPOUTS):
            return False
        if op in _aten.NORMS and (a.get("training") or a.get("running_mean") is None):
            match.apart = "its batch norm uses the batch's statistics; running ones would be fused"
        elif not self._can_wait(match.inputs(), y, node):
            match.apart = "something between it and its next step may write to its inputs"
        elif op in _aten.DROPOUTS:
            if a["train"] is not False:
                return False
        elif op in _aten.NORMS:
            match.apart = self._take_norm(match, a) if a["input"] is y else "it is no input"
        elif act:
            match.layer = match.layer._replace(act=act[0], alpha=act[1])
        else:
            match.apart = self._take_addition(match, node, a)
        if not match.apart:
            match.nodes += result
        return not match.apart

    def _start(self, node: fx.Node) -> Match:
        step = self.steps[node]
        if step.op is None and step.opaque:
            raise Unsupported(_aten.NOT_PLAIN)
        if step.op is None:
            raise Unsupported("it is a part of a larger function that is captured as one node")
        result = self._result(node)
        if not result:
            raise Unsupported(_aten.INDICES)
        a, y = step.arguments, value(result[-1])
        x, w = a.get("input") or a["self"], a.get("weight")
        if self._memory([n for n in (x, a.get("bias"), result[-1]) if n]) & self.reshaped:
            raise Unsupported("a tensor of it is reshaped in place; use unsqueeze() and the like")
        if free_unbacked_symbols(value(x)):
            raise Unsupported("the size of its input depends on values")
        sizes = [t.numel() for t in (value(x), y)]
        if y.is_cuda and any(statically_known_true(n > _MOST_GPU_ELEMENTS) for n in sizes):
            raise Unsupported("it has 2^31 elements or more; a smaller batch would run")
        layer = _aten.window(step.op, a, value(x), w and value(w), y.dtype)
        return Match(layer, result, x, w, a.get("bias"))

    def match(self, node: fx.Node, epilogue: bool) -> Match:
        """Of two layers whose results are added, the one that is matched first takes the sum."""
        match = self._start(node)
        self._take_padding(match, node)
        self._take_weight_norm(match, node)
        while epilogue and match.layer.act == "none":
            users = list(match.nodes[-1].users)
            if len(users) > 1 and any(self._operator(user) in _aten.NORMS for user in users):
                match.apart = "its result is also used before its batch norm, perhaps by a hook"
            if len(users) != 1 or users[0] in self.taken or not self._take_step(match, users[0]):
                break
        self.taken.update(match.nodes)
        return match
