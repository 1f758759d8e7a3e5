"""A part as PyTorch's own steps. They give its derivatives, and any case that the library does not
take, such as an empty tensor."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from convoy.torch._axes import AxisMap
from convoy.torch._layer import window_in_pytorch
from convoy.torch._part import (
    ARITHMETIC,
    WINDOWED,
    Node,
    Output,
    Part,
    filter_shape,
    graph_shape,
    layer_of,
    sides_of,
    tensor_geometry,
)

_OPERATORS = dict(
    zip(ARITHMETIC, (operator.add, operator.sub, operator.mul, operator.truediv), strict=True)
)


def _beside(x: Any, operand: Any) -> Any:
    """A constant is a vector or a number."""
    is_vector = isinstance(operand, Tensor) and operand.dim() == 1
    return operand.view(-1, *[1] * (x.dim() - 2)) if is_vector and _is_tensor(x) else operand


def _is_tensor(operand: Any) -> bool:
    return isinstance(operand, Tensor) and operand.dim() > 1


def _affine(x: Tensor, gamma: Any = None, beta: Any = None) -> Tensor:
    x = x if gamma is None else x * _beside(x, gamma)
    return x if beta is None else x + _beside(x, beta)


def _activation(x: Tensor, slope: Any = None, *, act: str, **fields: float) -> Any:
    if act == "prelu":
        return functional.prelu(x, slope.to(x.dtype))
    if act == "clip":
        return x.clamp(fields["clip_min"], fields["clip_max"])
    if act == "gelu_tanh":
        return functional.gelu(x, approximate="tanh")
    return getattr(functional, act)(x, *fields.values())


def _norm(node: Node, x: Tensor, *terms: Any) -> Tensor:
    epsilon, x = node.fields["epsilon"], x.float()
    if node.kind == "batch_norm":
        mean, variance = (_beside(x, term.float()) for term in terms[:2])
        return _affine((x - mean) * (variance + epsilon).rsqrt(), *terms[2:])
    if node.kind == "group_norm":
        normal = torch.group_norm(x.contiguous(), node.fields["groups"], None, None, epsilon)
        return _affine(normal, *terms)
    x = x - x.mean(1, keepdim=True) if node.kind == "layer_norm" else x
    return _affine(x * (x.square().mean(1, keepdim=True) + epsilon).rsqrt(), *terms)


def _compute(node: Node, x: Any, *rest: Any) -> Any:
    kind, fields = node.kind, node.fields
    if kind in WINDOWED:
        w = rest[0].to(x.dtype) if rest else None
        return _affine(window_in_pytorch(layer_of(node, x.dim() - 2), x, w), None, *rest[1:])
    if kind in ARITHMETIC:
        return _OPERATORS[kind](_beside(rest[0], x), _beside(x, rest[0]))
    if kind.endswith("_norm"):
        return _norm(node, x, *rest)
    if kind == "activation":
        return _activation(x, *rest, **fields)
    if kind == "sqrt":
        return x.sqrt()
    if kind == "pad":
        sides = [n for pair in reversed(sides_of(fields, x.shape[2:])) for n in pair]
        return functional.pad(x, sides, fields["pad_mode"].replace("zeros", "constant"))
    if kind == "upsample":
        return functional.interpolate(x, scale_factor=[*map(float, fields["stride"])])
    if kind == "pixel_shuffle":
        return functional.pixel_shuffle(x, fields["stride"][0])
    if kind == "concat":
        return torch.cat([x, *rest], fields["axis"])
    return torch.ops.aten.slice(x, fields["axis"], fields["start"], fields["end"])


def _enter(x: Tensor, axes: AxisMap, dims: int) -> Tensor:
    order = sorted(range(x.dim()), key=lambda dim: list(axes[dim]))
    shape = graph_shape(x.shape, axes, dims)
    x = x if order == sorted(order) else x.permute(order)
    return x if x.dim() == dims and all(axes) else x.reshape(shape)


def _leave(y: Tensor, output: Output) -> Tensor:
    used = [axis for group in output.axes for axis in group]
    shape, _ = tensor_geometry(output, y.shape)
    y = y.permute(*used, *(axis for axis in range(y.dim()) if axis not in used)).reshape(shape)
    back = sorted(range(y.dim()), key=list(output.order).__getitem__)
    return y.permute(tuple(output.order)).contiguous().permute(back)


def in_pytorch(part: Part, inputs: Sequence[Tensor], sources: Sequence[Tensor]) -> list[Tensor]:
    given, parameters = iter(inputs), iter(part.parameter_tensors(sources))
    values: list[Any] = [None]
    for node in part.nodes:
        if node.kind == "input":
            result = _enter(next(given), **node.fields)
        elif node.kind == "parameter":
            tensor, dims = next(parameters), node.fields.get("dims")
            result = tensor.reshape(filter_shape(tensor.shape, dims) if dims else -1)
        elif node.kind == "number":
            result = node.fields["number"]
        else:
            with torch._C._DisableAutocast():
                result = _compute(node, *(values[value] for value in node.operands))
            result = result.to(inputs[0].dtype) if _is_tensor(result) else result
        values.append(result)
    return [_leave(values[output.value], output) for output in part.outputs]
