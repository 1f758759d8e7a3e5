"""What a captured graph does to memory, and so which of its nodes may be moved or left out."""

import collections
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, fx, nn

from convoy.torch import _aten
from convoy.torch._probe import Step, is_plain, memory_of, probe, tensors_of, value

_SIZES = (torch.Size, torch.SymInt, torch.SymFloat, int, float)


def is_input(node: fx.Node) -> bool:
    return node.op in ("placeholder", "get_attr")


def memories(nodes: Iterable[fx.Node]) -> set[int]:
    return {memory_of(t) for node in nodes for t in tensors_of(node) if is_plain(t)}


def tensor_inputs(node: fx.Node) -> list[fx.Node]:
    return [n for n in node.all_input_nodes if tensors_of(n)]


def is_random(step: Step) -> bool:
    return any(torch.Tag.nondeterministic_seeded in op.tags for op in step.ops)


class Flow:
    def __init__(self, graph: fx.Graph, answers: set[Any], owned: set[int]) -> None:
        """`owned` is the memory of any parameters and buffers that the tracer has not marked."""
        self.nodes, self.owned = list(graph.nodes), owned
        self.place = {node: place for place, node in enumerate(self.nodes)}
        self.steps: dict[fx.Node, Step] = {}
        for node in self.nodes:
            self.steps[node] = probe(node, answers)
            self._follow_write(node)
        steps = self.steps.values()
        self.reshaped = {memory for step in steps for memory in step.reshapes}
        self.written = {memory for step in steps for memory in step.writes}
        # Nothing keeps a later call's inputs from sharing memory, so they count as one.
        self.outside = memories(filter(is_input, self.nodes)).union(*(s.joins for s in steps))

        self.aliases: dict[int, list[fx.Node]] = collections.defaultdict(list)
        self.epochs: dict[fx.Node, int] = {}  # within one, nothing can change the model's tensors
        self.constants: set[fx.Node] = set()
        epoch = 0
        for node, step in self.steps.items():
            for memory in memories([node]):
                self.aliases[memory].append(node)
            self.epochs[node] = epoch
            if self._computes_constant(node):
                self.constants.add(node)
            epoch += step.opaque or bool(step.writes & self.outside)

    def _follow_write(self, node: fx.Node) -> None:
        """After `y.relu_()`, later nodes may name y or the result. This makes it the result."""
        step = self.steps[node]
        if step.op is None or not step.writes or step.reshapes or step.joins:
            return
        for target, fake in step.inputs.items():
            if fake is step.result and not is_input(target) and isinstance(value(node), Tensor):
                target.replace_all_uses_with(node, lambda user: user not in self.steps)

    def _computes_constant(self, node: fx.Node) -> bool:
        step, tensors = self.steps[node], tensors_of(node)
        if not tensors or not all(map(is_plain, tensors)) or memories([node]) & self.written:
            return False
        if is_input(node):
            marked = "_dynamo_static_input_type" in node.meta.get("tensor_dict", {})
            return marked or isinstance(value(node), nn.Parameter) or memories([node]) <= self.owned
        pure = not (step.opaque or step.writes or is_random(step) or self.window_of(node))
        known = all(op.namespace == "aten" for op in step.ops)
        inputs = tensor_inputs(node)
        return pure and known and bool(inputs) and all(self.is_constant(n, node) for n in inputs)

    def is_constant(self, node: fx.Node, user: fx.Node) -> bool:
        """Whether it depends only on the model's own tensors, and `user` could compute it again."""
        return node in self.constants and (is_input(node) or self.epochs[node] == self.epochs[user])

    def window_of(self, node: fx.Node) -> Any:
        """The convolution or pooling that a node runs, if any; even one that cannot be probed."""
        ops = [op for op in self.steps[node].ops if op.overloadpacket in _aten.WINDOWS]
        return ops[0] if ops else _aten.FUNCTIONS.get(node.target)

    def writes_unseen(self, node: fx.Node) -> bool:
        """Whether only its own result shows what it writes, so that a new tensor would do."""
        writes, place = self.steps[node].writes, self.place[node]
        earlier = (a for memory in writes for a in self.aliases[memory] if self.place[a] < place)
        seen = any(self.place[user] > place for alias in earlier for user in alias.users)
        return not seen and not writes & self.outside

    def can_move(self, node: fx.Node) -> bool:
        """Random numbers are drawn in order, and a node without tensors is not probed."""
        return not is_random(self.steps[node]) and bool(tensor_inputs(node) or not tensors_of(node))

    def is_removable(self, node: fx.Node) -> bool:
        """If nothing uses it."""
        if is_input(node) or self.steps[node].opaque or node.meta.get("unbacked_bindings"):
            return False
        picks = node.target is operator.getitem and not self.steps[node].calls
        measures = isinstance(value(node), _SIZES) and node.target != "item"
        return picks or measures or node in self.constants
