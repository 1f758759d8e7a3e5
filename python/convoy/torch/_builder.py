"""A part under construction: its nodes, and which of PyTorch's tensors they stand for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from convoy.torch._aten import Unsupported
from convoy.torch._axes import AxisMap, Held, in_order, is_one, joint, order_of
from convoy.torch._constants import Constants, is_vector
from convoy.torch._flow import Flow, is_input
from convoy.torch._part import Node, Output, Part, Recipe, graph_shape
from convoy.torch._probe import value


class Mismatch(Unsupported):
    """A node cannot join this part, though it may start another."""


class Built(NamedTuple):
    part: Part
    inputs: list[fx.Node]
    sources: list[fx.Node]
    parameters: list[Tensor]  # fakes
    origins: list[fx.Node | None]  # of each node; None for a constant


class Builder:
    def __init__(self, flow: Flow, dtype: torch.dtype, device: torch.device, frozen: bool) -> None:
        self.flow, self.dtype, self.device, self.frozen = flow, dtype, device, frozen
        self.nodes: list[Node] = []
        self.origins: dict[int, fx.Node] = {}
        self.inputs: dict[int, fx.Node] = {}
        self.constants = Constants(flow, self._add, frozen)
        self._ports: dict[tuple[fx.Node, AxisMap, int], Held] = {}

    def begin(self, node: fx.Node, helds: dict[int, Held]) -> None:
        """What follows translates this node. `helds` are its fakes that the part computes."""
        self.node, self.helds = node, helds
        self._nodes = {id(fake): given for given, fake in self.flow.steps[node].inputs.items()}
        # Packing is all or nothing, so filters that last stay apart from those that do not.
        self.has_lasting = self.has_passing = self.is_volatile = False

    def _add(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes)

    def add(self, node: Node) -> int:
        made = self._add(node)
        self.origins[made] = self.node
        return made

    def _outside(self, tensor: Tensor) -> fx.Node:
        if id(tensor) in self.helds:
            raise Mismatch
        if id(tensor) not in self._nodes or tensor.device != self.device:
            raise Unsupported
        return self._nodes[id(tensor)]

    def held(self, tensor: Tensor) -> Held | None:
        found = self.helds.get(id(tensor))
        if found and found.expanded:
            raise Mismatch
        return found

    def tensor(self, tensor: Tensor, axes: AxisMap, dims: int, *, casts: bool = False) -> Held:
        """A tensor whose dimensions end as `axes` do. If the part lacks it, it is an input."""
        if found := self.held(tensor):
            if not found.fits(axes, dims):
                raise Mismatch
            return found
        node = self._outside(tensor)
        if tensor.dtype != self.dtype and not casts:
            raise Unsupported("its next step changes the type")
        ends = zip(axes[len(axes) - tensor.dim() :], tensor.shape, strict=True)
        axes = tuple(() if len(group) > 1 and is_one(size) else group for group, size in ends)
        if any(len(group) > 1 for group in axes):
            raise Mismatch
        if (node, axes, dims) not in self._ports:
            made = self._add(Node("input", (), {"axes": axes, "dims": dims}))
            self.inputs[made] = node
            port = Held(made, graph_shape(tensor.shape, axes, dims), ())
            self._ports[node, axes, dims] = port._replace(axes=tuple(map(port.significant, axes)))
        return self._ports[node, axes, dims]

    def axes_for(
        self, tensors: Sequence[Tensor], result: Tensor, channels: int = 1
    ) -> tuple[AxisMap, int]:
        """The part's own tensors decide. Without any, `channels` is the dimension of C."""
        if helds := [self.helds[id(t)] for t in tensors if id(t) in self.helds]:
            if not (found := joint(helds, result.shape)):
                raise Mismatch
            return found
        if not 3 <= result.dim() <= 5:
            raise Unsupported
        return in_order(result.dim(), channels), result.dim()

    def any_tensor(self, tensor: Tensor, channels: int = 1, *, casts: bool = False) -> Held:
        return self.tensor(tensor, *self.axes_for([tensor], tensor, channels), casts=casts)

    def with_channels(self, tensor: Tensor, dim: int, *, casts: bool = False) -> Held:
        found = self.any_tensor(tensor, dim, casts=casts)
        if not found.spans(dim, 1):
            raise Mismatch
        return found

    def is_constant_vector(self, tensor: Tensor) -> bool:
        node = self._nodes.get(id(tensor))
        return node is not None and self.flow.is_constant(node, self.node) and is_vector(tensor)

    def vector(self, tensor: Tensor | None) -> int:
        if tensor is None:
            return 0
        node = self._outside(tensor)
        if not is_vector(tensor):
            raise Unsupported
        self.has_passing |= not (is_input(node) or node in self.flow.constants)
        return self.constants.vector(node, self.node)

    def filter(self, tensor: Tensor, dims: int) -> int:
        node = self._outside(tensor)
        lasts = node in self.flow.constants
        self.has_lasting |= lasts
        self.has_passing |= not lasts
        self.is_volatile |= not (lasts or is_input(node))
        return self.constants.parameter(node, self.node, dims)

    def made(self, node: Node, result: Tensor, axes: AxisMap, *like: Held) -> Held:
        """Adds a node that gives `result`. Axes that share a dimension have the sizes of `like`."""
        operands = list(node.operands)
        while not operands[-1]:
            operands.pop()
        shape: list[Any] = [1] * len(like[0].shape)
        for group, size in zip(axes, result.shape, strict=True):
            for axis in group:
                sizes = (h.shape[axis] for h in like if not is_one(h.shape[axis]))
                shape[axis] = size if len(group) == 1 else next(sizes)
        held = Held(self.add(node._replace(operands=operands)), shape, ())
        return held._replace(axes=tuple(map(held.significant, axes)))

    def finish(self, outputs: dict[fx.Node, Held], volatile: bool) -> Built:
        """Leaves out whatever no output needs."""
        needed = {held.value for held in outputs.values()}
        for made in range(len(self.nodes), 0, -1):
            needed.update(self.nodes[made - 1].operands if made in needed else ())
        kept = sorted(needed - {0})
        numbers = {0: 0} | {made: number for number, made in enumerate(kept, 1)}
        all_sources = list(self.constants.sources)
        sources: dict[fx.Node, int] = {}
        recipes: list[Recipe] = []
        moved: dict[int, int] = {}

        def refer(given: Any) -> Any:
            if isinstance(given, list):
                return [*map(refer, given)]
            if isinstance(given, dict) and "source" in given:
                return {"source": sources.setdefault(all_sources[given["source"]], len(sources))}
            if isinstance(given, dict) and "result" in given:
                index, leaf = given["result"]
                if index not in moved:
                    op, arguments = self.constants.recipes[index]
                    recipes.append(Recipe(op, {key: refer(a) for key, a in arguments.items()}))
                    moved[index] = len(recipes) - 1
                return {"result": [moved[index], leaf]}
            return given

        nodes = []
        for kind, operands, fields in (self.nodes[made - 1] for made in kept):
            fields = fields | {"tensor": refer(fields["tensor"])} if "tensor" in fields else fields
            nodes.append(Node(kind, [numbers[operand] for operand in operands], fields))
        ports = [Output(numbers[h.value], h.axes, order_of(value(n))) for n, h in outputs.items()]
        return Built(
            Part(nodes, ports, recipes, volatile),
            [self.inputs[made] for made in kept if made in self.inputs],
            list(sources),
            [self.constants.fakes[made] for made in kept if made in self.constants.fakes],
            [self.origins.get(made) for made in kept],
        )
