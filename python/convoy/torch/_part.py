"""A part of a model that one graph computes, as the operator convoy::graph is told of it.

It is the library's graph without any sizes, and with what only PyTorch has: tensors whose axes are
in another order, and weights that are computed. Sizes may be a compiler's symbols throughout.
"""

import functools
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from convoy.torch._axes import AxisMap, hint, is_one
from convoy.torch._layer import Layer, output_shape

END = 2**63 - 1  # of any axis
FILTERED = ("conv", "transposed")
WINDOWED = (*FILTERED, "maxpool", "avgpool", "global_maxpool", "global_avgpool")
ARITHMETIC = ("add", "subtract", "multiply", "divide")


class Node(NamedTuple):
    """As convoy_node. Values count from 1, and 0 stands for none.

    The fields of an input are its `dims` in the graph and its `axes`. Those of a parameter are its
    `tensor`, in the form of a recipe's argument, and for a filter its `dims`.
    """

    kind: str
    operands: Sequence[int]
    fields: dict[str, Any]


class Output(NamedTuple):
    value: int
    axes: AxisMap
    order: Sequence[int]  # the tensor's dimensions, from the outermost in memory


class Recipe(NamedTuple):
    """A call of an ATen operator that only packing needs, such as weight norm.

    An argument is a plain value, a list, or one of {"source": i}, {"result": [recipe, i]},
    {"torch": name} and {"device": name}.
    """

    op: str
    arguments: dict[str, Any]


class Part:
    def __init__(
        self, nodes: list[Node], outputs: list[Output], recipes: list[Recipe], volatile: bool
    ) -> None:
        """`volatile` says that its filters are new on every call."""
        self.nodes, self.outputs, self.recipes, self.volatile = nodes, outputs, recipes, volatile
        self.inputs = [node.fields for node in nodes if node.kind == "input"]
        self.parameters = [node.fields for node in nodes if node.kind == "parameter"]
        self.has_filters = any(node.kind in FILTERED for node in nodes)
        self.text = json.dumps([nodes, outputs, recipes, volatile], separators=(",", ":"))
        # Captures at other sizes and layouts have this in common, and so share packed weights.
        inner = [node.fields["dims"] if node.kind == "input" else node for node in nodes]
        self.program = json.dumps([inner, [output.value for output in outputs], recipes])

    def parameter_tensors(self, sources: Sequence[Tensor]) -> list[Tensor]:
        results: list[list[Any]] = []

        def read(given: Any) -> Any:
            if isinstance(given, list):
                return [*map(read, given)]
            if not isinstance(given, dict):
                return given
            ((kind, which),) = given.items()
            if kind == "source":
                return sources[which]
            if kind == "result":
                return results[which[0]][which[1]]
            return torch.device(which) if kind == "device" else getattr(torch, which)

        with torch._C._DisableAutocast():
            for op, arguments in self.recipes:
                packet, overload = op.split(".")
                function = getattr(getattr(torch.ops.aten, packet), overload)
                results.append(tree_leaves(function(**{k: read(a) for k, a in arguments.items()})))
        return [read(parameter["tensor"]) for parameter in self.parameters]


@functools.lru_cache(1024)
def parse(text: str) -> Part:
    nodes, outputs, recipes, volatile = json.loads(text)
    return Part(
        [*map(Node._make, nodes)],
        [*map(Output._make, outputs)],
        [*map(Recipe._make, recipes)],
        volatile,
    )


def window_node(layer: Layer, operands: Sequence[int]) -> Node:
    if layer.op not in FILTERED and not layer.kernel:
        return Node(f"global_{layer.op}", operands, {})
    fields: dict[str, Any] = {"stride": layer.stride, "dilation": layer.dilation, "pad": layer.pad}
    if layer.pad_end != layer.pad:
        fields |= {"padding": "uneven", "pad_end": layer.pad_end}
    if layer.op in FILTERED:
        fields |= {"groups": layer.groups, "output_padding": layer.output_padding}
    else:
        fields |= {"kernel": layer.kernel, "ceil_mode": layer.ceil_mode}
        fields |= {"count_pad": layer.count_pad}
    return Node(layer.op, operands, fields)


def layer_of(node: Node, rank: int) -> Layer:
    ones, zeros = (1,) * rank, (0,) * rank
    layer = Layer(node.kind.removeprefix("global_"), (), ones, zeros, zeros, ones, zeros)
    fields = {"pad_end": node.fields.get("pad", zeros)} | node.fields
    return layer._replace(**{key: field for key, field in fields.items() if key != "padding"})


def same_padding(size: Any, kernel: int, stride: int, dilation: int) -> tuple[Any, Any]:
    total = torch.sym_max(dilation * (kernel - 1) - (size - 1) % stride, 0)
    return total // 2, total - total // 2


def sides_of(fields: dict[str, Any], sizes: Sequence[Any]) -> list[tuple[Any, Any]]:
    """What a pad node adds before and after each spatial axis."""
    if fields["padding"] == "same":
        return [*map(same_padding, sizes, fields["kernel"], fields["stride"], fields["dilation"])]
    return [*zip(fields["pad"], fields["pad_end"], strict=True)]


def graph_shape(shape: Sequence[Any], axes: AxisMap, dims: int) -> list[Any]:
    """Of an input, none of whose dimensions spans several axes."""
    sizes = {group[0]: size for size, group in zip(shape, axes, strict=True) if group}
    return [sizes.get(axis, 1) for axis in range(dims)]


def filter_shape(w: Sequence[int], dims: int) -> tuple[int, ...]:
    """A linear layer's weights lack the kernel's axes."""
    return (*w, *[1] * (dims - 2)) if len(w) == 2 else tuple(w)


def tensor_geometry(output: Output, shape: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The shape and strides that PyTorch sees, for an output of this shape in the graph."""
    sizes = [math.prod(shape[axis] for axis in group) for group in output.axes]
    strides, step = [0] * len(sizes), 1
    for dim in reversed(output.order):
        strides[dim], step = step, step * (sizes[dim] if hint(sizes[dim]) else 1)
    return sizes, strides


def _bound(index: int, size: Any) -> Any:
    if index in (0, END):
        return size if index else 0
    return max(size + index, 0) if index < 0 else min(index, size)


def _shape_of(node: Node, operands: list[Any]) -> Any:
    """A constant has no shape, unless it is a filter."""
    kind, fields = node.kind, node.fields
    tensors = [shape for shape in operands if shape is not None]
    if not tensors:
        return None
    x = list(tensors[0])
    if kind in WINDOWED:
        return output_shape(layer_of(node, len(x) - 2), x, tensors[1] if kind in FILTERED else None)
    if kind in ARITHMETIC:
        return [b if is_one(a) else a for a, b in zip(x, tensors[-1], strict=True)]
    if kind == "pad":
        x[2:] = (n + a + b for n, (a, b) in zip(x[2:], sides_of(fields, x[2:]), strict=True))
    elif kind in ("upsample", "pixel_shuffle"):
        x[2:] = (size * factor for size, factor in zip(x[2:], fields["stride"], strict=True))
        x[1] //= math.prod(fields["stride"]) if kind == "pixel_shuffle" else 1
    elif kind == "concat":
        x[fields["axis"]] = sum(shape[fields["axis"]] for shape in tensors)
    elif kind == "slice":
        size = x[fields["axis"]]
        x[fields["axis"]] = _bound(fields["end"], size) - _bound(fields["start"], size)
    return x


def empty_outputs(part: Part, inputs: Sequence[Tensor], sources: Sequence[Tensor]) -> list[Tensor]:
    """The library's rules for shapes again, in arithmetic that symbols allow."""
    given, parameters = iter(inputs), iter(part.parameter_tensors(sources))
    shapes: list[Any] = [None]
    for node in part.nodes:
        if node.kind == "input":
            shapes.append(graph_shape(next(given).shape, **node.fields))
        elif node.kind == "parameter":
            shape, dims = next(parameters).shape, node.fields.get("dims")
            shapes.append(dims and filter_shape(shape, dims))
        else:
            shapes.append(_shape_of(node, [shapes[value] for value in node.operands]))
    geometries = (tensor_geometry(output, shapes[output.value]) for output in part.outputs)
    return [inputs[0].new_empty_strided(*geometry) for geometry in geometries]
