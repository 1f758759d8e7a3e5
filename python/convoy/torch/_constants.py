"""Turns what a model computes from its own tensors into the constants of a part.

Arithmetic on vectors, as in a hand-written batch norm, becomes nodes that the library folds.
Anything else, such as weight norm, becomes a recipe that PyTorch runs when the part is packed.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import is_concrete_int
from torch.utils._pytree import tree_leaves

from convoy.torch import _aten
from convoy.torch._aten import Unsupported
from convoy.torch._axes import hint, is_one
from convoy.torch._flow import Flow, is_input, tensor_inputs
from convoy.torch._layer import DTYPES
from convoy.torch._part import Node, Recipe
from convoy.torch._probe import Call, tensors_of, value

_SAME_VALUES = _aten.operators(*_aten.RESHAPES, "expand", "to", "_to_copy", "type_as", "clone")


def is_vector(tensor: Tensor) -> bool:
    return sum(not is_one(size) for size in tensor.shape) <= 1


def _plain(given: Any, tensors: dict[int, Any]) -> Any:
    """An argument of a recipe."""
    if isinstance(given, Tensor) and id(given) in tensors:
        return tensors[id(given)]
    if isinstance(given, list | tuple):
        return [_plain(item, tensors) for item in given]
    if isinstance(given, torch.dtype | torch.layout | torch.memory_format):
        return {"torch": str(given).removeprefix("torch.")}
    if isinstance(given, torch.device):
        return {"device": str(given)}
    if isinstance(given, torch.SymInt) and is_concrete_int(given):
        return int(given)
    if isinstance(given, torch.SymFloat) and _aten.number(given) is not None:
        return float(given)
    if given is None or isinstance(given, int | float | str):
        return given
    raise Unsupported


class Constants:
    def __init__(self, flow: Flow, add: Callable[[Node], int], frozen: bool) -> None:
        self.flow, self.add, self.frozen = flow, add, frozen
        self.sources: dict[fx.Node, int] = {}
        self.recipes: list[Recipe] = []
        self.fakes: dict[int, Tensor] = {}  # of the parameters, by their values
        self._references: dict[fx.Node, list[Any]] = {}
        self._values: dict[tuple[fx.Node, int], int] = {}

    def _source(self, node: fx.Node) -> list[Any]:
        if not isinstance(value(node), Tensor):
            raise Unsupported
        return [{"source": self.sources.setdefault(node, len(self.sources))}]

    def _recipe(self, node: fx.Node) -> list[Any]:
        step = self.flow.steps[node]
        tensors: dict[int, Any] = {}
        results = [t for t in tree_leaves(step.result) if isinstance(t, Tensor)]
        # Autocast may have acted on it, and so on any operator whose result was not worked out.
        types = [[t.dtype for t in found] for found in (results, tensors_of(node))]
        if types[0] != types[1] or any(op.overloadpacket in _aten.CASTING for op in step.ops):
            raise Unsupported
        for given in tensor_inputs(node):
            fakes = (t for t in tree_leaves(step.inputs[given]) if isinstance(t, Tensor))
            tensors.update(zip(map(id, fakes), self._refer(given, node), strict=True))
        for op, arguments, result in step.calls:
            plain = {name: _plain(given, tensors) for name, given in arguments.items()}
            self.recipes.append(Recipe(f"{op.overloadpacket.__name__}.{op._overloadname}", plain))
            for i, leaf in enumerate(tree_leaves(result)):
                tensors[id(leaf)] = {"result": [len(self.recipes) - 1, i]}
        return list(_plain(results, tensors))

    def _refer(self, node: fx.Node, user: fx.Node) -> list[Any]:
        """To each of the node's tensors."""
        if node not in self._references:
            # A GPU packs on every call, and the host's compiler may do better than a recipe.
            kept = self.frozen or not tensors_of(node)[0].is_cuda
            computed = kept and not is_input(node) and self.flow.is_constant(node, user)
            try:
                self._references[node] = (self._recipe if computed else self._source)(node)
            except Unsupported:
                self._references[node] = self._source(node)
        return self._references[node]

    def parameter(self, node: fx.Node, user: fx.Node, dims: int = 0) -> int:
        """`dims` are a filter's."""
        if (node, dims) not in self._values:
            fields = {"tensor": self._refer(node, user)[0]} | ({"dims": dims} if dims else {})
            made = self._values[node, dims] = self.add(Node("parameter", (), fields))
            self.fakes[made] = value(node)
        return self._values[node, dims]

    def number(self, given: Any) -> int:
        number = _aten.number(given)
        if number is None:
            raise Unsupported
        return self.add(Node("number", (), {"number": number}))

    def _arithmetic(self, call: Call, operand: Callable[[Any], int]) -> int:
        op, a, result = call
        name = _aten.name_of(op)
        if op.overloadpacket in _SAME_VALUES:
            x = a["self"]
            alike = result.device == x.device and hint(result.numel()) == hint(x.numel())
            if alike and result.dtype in (x.dtype, torch.float32):
                return operand(x)
        elif name in ("sqrt", "rsqrt", "reciprocal"):
            x = operand(a["self"])
            x = x if name == "reciprocal" else self.add(Node("sqrt", (x,), {}))
            return x if name == "sqrt" else self.add(Node("divide", (self.number(1), x), {}))
        elif found := _aten.arithmetic(op, a):
            return self.add(Node(found[0], tuple(map(operand, found[1:])), {}))
        raise Unsupported

    def _folded(self, node: fx.Node) -> int:
        step = self.flow.steps[node]
        nodes = {id(fake): given for given, fake in step.inputs.items()}
        values: dict[int, int] = {}

        def operand(given: Any) -> int:
            if not isinstance(given, Tensor):
                return self.number(given)
            if not is_vector(given) or given.dtype not in DTYPES:
                raise Unsupported
            if id(given) in values:
                return values[id(given)]
            if id(given) not in nodes or given.device != value(node).device:
                raise Unsupported
            return self.vector(nodes[id(given)], node)

        for call in step.calls:
            if not isinstance(call.result, Tensor) or not is_vector(call.result):
                raise Unsupported
            values[id(call.result)] = self._arithmetic(call, operand)
        return operand(step.result)

    def vector(self, node: fx.Node, user: fx.Node) -> int:
        """A tensor with one value, or one for each channel."""
        if (node, 0) in self._values or is_input(node) or not self.flow.is_constant(node, user):
            return self.parameter(node, user)
        try:
            return self._values.setdefault((node, 0), self._folded(node))
        except Unsupported:
            return self.parameter(node, user)
