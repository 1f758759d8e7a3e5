"""How each ATen operator that computes something becomes nodes of a graph."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from convoy.torch import _aten
from convoy.torch._aten import Unsupported
from convoy.torch._axes import Held, always_equal, hint, hints, in_order, is_one
from convoy.torch._builder import Builder, Mismatch
from convoy.torch._part import Node, same_padding, window_node
from convoy.torch._probe import Call
from convoy.torch._views import axis_of, sliced

Rule = Callable[[Builder, Call], Held]
RULES: dict[Any, Rule] = {}

# With fewer rows, a linear layer's time goes to reading its weights. Following them reads them
# again, which costs more than leaving the graph unless they are few.
_FEWEST_ROWS = 32
_FEW_WEIGHTS = 1 << 17


def _rule(*names: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(_aten.operators(*names), rule))
        return rule

    return register


def _first(result: Any) -> Tensor:
    first: Tensor = result if isinstance(result, Tensor) else result[0]
    return first


def _input(a: dict[str, Any]) -> Tensor:
    x: Tensor = a["input"] if "input" in a else a["self"]
    return x


def _number(given: Any) -> float:
    if (number := _aten.number(given)) is None:
        raise Unsupported
    return number


def _image(b: Builder, x: Tensor, rank: int, *, casts: bool = False) -> tuple[Held, Any]:
    """A tensor whose dimensions are N, C, spatial or C, spatial, and that map."""
    if x.dim() - rank not in (1, 2) or not 1 <= rank <= 3:
        raise Unsupported
    axes = in_order(rank + 2)[-x.dim() :]
    return b.tensor(x, axes, rank + 2, casts=casts), axes


@_rule(*(op.__name__ for op in _aten.WINDOWS))
def _window(b: Builder, call: Call) -> Held:
    a, y, w = call.arguments, _first(call.result), call.arguments.get("weight")
    layer = _aten.window(call.op, a, _input(a), w, y.dtype)
    x, axes = _image(b, _input(a), layer.rank, casts=True)
    terms = () if w is None else (b.filter(w, layer.rank + 2), b.vector(a["bias"]))
    return b.made(window_node(layer, (x.value, *terms)), y, axes, x)


@_rule("linear")
def _linear(b: Builder, call: Call) -> Held:
    a, y, w = call.arguments, call.result, call.arguments["weight"]
    rows = hint(y.numel()) // hint(y.shape[-1]) if w.dim() == 2 else 0
    if not rows or (rows < _FEWEST_ROWS and hint(w.numel()) > _FEW_WEIGHTS and not b.frozen):
        raise Unsupported
    if a["bias"] is not None and not all(map(is_one, a["bias"].shape[:-1])):  # it varies by row
        raise Unsupported
    x = b.with_channels(a["input"], y.dim() - 1, casts=True)
    operands = x.value, b.filter(w, len(x.shape)), b.vector(a["bias"])
    return b.made(Node("conv", operands, {}), y, (*x.axes[:-1], (1,)), x)


@_rule("mean", "amax")
def _reduction(b: Builder, call: Call) -> Held:
    a, given = call.arguments, call.arguments["self"]
    x = b.any_tensor(given)
    dims = {dim % given.dim() for dim in a.get("dim") or () if given.dim()}
    reduced = sorted(axis for dim in dims for axis in x.axes[dim])
    if not dims or tuple(reduced) != x.significant(range(2, len(x.shape))):
        raise Unsupported
    groups = enumerate(x.axes)
    axes = [() if dim in dims else g for dim, g in groups if a["keepdim"] or dim not in dims]
    kind = "global_avgpool" if _aten.name_of(call.op) == "mean" else "global_maxpool"
    return b.made(Node(kind, (x.value,), {}), call.result, axes, x)


def _channel_dim(vector: Tensor, result: Tensor) -> int | None:
    dims = (dim for dim, size in enumerate(vector.shape) if not is_one(size))
    return next((dim + result.dim() - vector.dim() for dim in dims), None)


def _combine(b: Builder, kind: str, terms: list[Any], y: Tensor) -> Held:
    """A constant that is not one for each channel comes in as a tensor."""
    given = [t for t in terms if isinstance(t, Tensor)]
    vector = next(filter(b.is_constant_vector, given), None)
    tensors = [t for t in given if t is not vector]
    if not tensors:
        raise Unsupported
    dim = None if vector is None else _channel_dim(vector, y)
    axes, dims = b.axes_for(tensors, y, 1 if dim is None else dim)
    helds: dict[int, Held] = {}
    for t in tensors:
        expanded = b.helds.get(id(t))
        full = [u for u in tensors if u is not t and hints(u.shape) == hints(y.shape)]
        if expanded and expanded.expanded and full and b.held(full[0]):
            helds[id(t)] = expanded
        else:
            helds[id(t)] = b.tensor(t, axes, dims)
    x = helds[id(tensors[0])]
    if vector is not None and dim is not None and (axes[dim] != (1,) or is_one(x.shape[1])):
        helds[id(vector)] = b.tensor(vector, axes, dims)
    if kind == "divide" and id(terms[1]) in helds:
        raise Unsupported

    def operand(term: Any) -> int:
        if id(term) in helds:
            return helds[id(term)].value
        return b.vector(term) if isinstance(term, Tensor) else b.constants.number(term)

    return b.made(Node(kind, [*map(operand, terms)], {}), y, axes, *helds.values())


@_rule(*_aten.ARITHMETIC)
def _arithmetic(b: Builder, call: Call) -> Held:
    if not (found := _aten.arithmetic(call.op, call.arguments)):
        raise Unsupported("its next step scales or rounds a term")
    return _combine(b, found[0], list(found[1:]), call.result)


@_rule("neg", "square", "pow")
def _product(b: Builder, call: Call) -> Held:
    x, power = call.arguments["self"], call.arguments.get("exponent", 2)
    if not isinstance(x, Tensor) or _aten.number(power) != 2:
        raise Unsupported
    return _combine(b, "multiply", [x, -1 if _aten.name_of(call.op) == "neg" else x], call.result)


def _activate(b: Builder, x: Held, y: Tensor, *slope: int, **fields: Any) -> Held:
    return b.made(Node("activation", (x.value, *slope), fields), y, x.axes, x)


@_rule(*_aten.ACTIVATIONS.values(), "clamp", "clip", "clamp_min", "clamp_max")
def _activation(b: Builder, call: Call) -> Held:
    a, x = call.arguments, b.any_tensor(call.arguments["self"])
    if found := _aten.activation(call.op, a):
        alpha = {"alpha": found[1]} if found[1] else {}
        return _activate(b, x, call.result, act=found[0], **alpha)
    if not {"min", "max", "min_val"} & a.keys():
        raise Unsupported("Convoy lacks this form of its activation")
    low, high = a.get("min", a.get("min_val")), a.get("max", a.get("max_val"))
    low = -math.inf if low is None else _number(low)
    high = math.inf if high is None else _number(high)
    if low == 0 and high in (6, math.inf):
        return _activate(b, x, call.result, act="relu6" if high == 6 else "relu")
    if not low < high:
        raise Unsupported
    return _activate(b, x, call.result, act="clip", clip_min=low, clip_max=high)


@_rule("prelu")
def _prelu(b: Builder, call: Call) -> Held:
    given, slope = call.arguments["self"], call.arguments["weight"]
    x = b.any_tensor(given) if is_one(slope.numel()) else b.with_channels(given, 1)
    return _activate(b, x, call.result, b.vector(slope), act="prelu")


@_rule("glu")
def _glu(b: Builder, call: Call) -> Held:
    x, y = b.any_tensor(call.arguments["self"]), call.result
    dim = call.arguments["dim"] % y.dim()
    (half,) = _aten.constants(y.shape[dim])
    values, gate = (sliced(b, x, dim, start, start + half, y) for start in (0, half))
    gate = _activate(b, gate, y, act="sigmoid")
    return b.made(Node("multiply", (values.value, gate.value), {}), y, values.axes, values)


def _norm(b: Builder, kind: str, call: Call, x: Held, *terms: str, **fields: Any) -> Held:
    a = call.arguments
    operands = x.value, *(b.vector(a.get(term)) for term in (*terms, "weight", "bias"))
    fields.setdefault("epsilon", a["eps"])
    fields["epsilon"] = _number(fields["epsilon"])
    return b.made(Node(kind, operands, fields), _first(call.result), x.axes, x)


@_rule(*(op.__name__ for op in _aten.NORMS))
def _batch_norm(b: Builder, call: Call) -> Held:
    a = call.arguments
    if a.get("training") or a.get("use_input_stats") or a.get("running_mean") is None:
        raise Unsupported("its batch norm uses the batch's statistics; running ones would be fused")
    x = b.with_channels(a["input"], 1)
    return _norm(b, "batch_norm", call, x, "running_mean", "running_var")


@_rule("group_norm", "native_group_norm", "instance_norm")
def _group_norm(b: Builder, call: Call) -> Held:
    a, given = call.arguments, call.arguments["input"]
    if not a.get("use_input_stats", True):
        return _batch_norm(b, call)
    if a.get("running_mean") is not None:
        raise Unsupported("its instance norm updates running statistics")
    x = b.with_channels(given, 1)
    if not x.spans(0, 0):
        raise Mismatch
    (groups,) = _aten.constants(a.get("num_groups", a.get("group", given.shape[1])))
    return _norm(b, "group_norm", call, x, groups=groups)


@_rule("layer_norm", "native_layer_norm", "rms_norm")
def _layer_norm(b: Builder, call: Call) -> Held:
    a, given = call.arguments, call.arguments["input"]
    if len(a["normalized_shape"]) != 1:
        raise Unsupported("its norm spans more than the channels")
    x, kind = b.with_channels(given, given.dim() - 1), _aten.name_of(call.op)
    if a["eps"] is None and given.dtype == torch.float32:  # versions differ for the other types
        return _norm(b, kind, call, x, epsilon=torch.finfo(given.dtype).eps)
    return _norm(b, kind.removeprefix("native_"), call, x)


def _same(b: Builder, sizes: list[Any], sides: list[tuple[Any, Any]]) -> dict[str, Any]:
    """For padding that a model works out from the size. It is taken for the "same" padding of the
    window that follows, and the capture is guarded on that."""
    for user in b.node.users:
        for op, a, y in b.flow.steps[user].calls[:1]:
            if op.overloadpacket not in _aten.WINDOWS:
                continue
            w = a.get("weight")
            layer = _aten.window(op, a, _input(a), w, _first(y).dtype)
            kernel = layer.kernel if w is None else _aten.constants(w.shape[2:])
            same = [*map(same_padding, sizes, kernel, layer.stride, layer.dilation)]
            alike = [*map(hints, same)] == [*map(hints, sides)]
            if alike and all(
                p[i] == q[i] for p, q in zip(same, sides, strict=True) for i in (0, 1)
            ):
                window = {"kernel": kernel, "stride": layer.stride, "dilation": layer.dilation}
                return {"padding": "same", **window}
    raise Unsupported


@_rule("pad", "constant_pad_nd")
def _pad(b: Builder, call: Call) -> Held:
    a, given = call.arguments, call.arguments["self"]
    amounts, mode = list(a["pad"]), a.get("mode", "constant")
    while mode == "constant" and len(amounts) > 2 and hints(amounts[-2:]) == (0, 0):
        if not all(always_equal(amount, 0) for amount in amounts[-2:]):
            break
        del amounts[-2:]
    rank = given.dim() - 2 if mode == "constant" else len(amounts) // 2
    if len(amounts) > 2 * rank or None in hints(amounts) or min(hints(amounts), default=-1) < 0:
        raise Unsupported
    if a["value"] is not None and _number(a["value"]) != 0:
        raise Unsupported
    x, axes = _image(b, given, rank)
    amounts += [0] * (2 * rank - len(amounts))
    before, after = amounts[-2::-2], amounts[::-2]
    try:
        fields = {"pad": _aten.constants(before), "pad_end": _aten.constants(after)}
        fields |= {"padding": "uneven"}  # type: ignore[dict-item]
    except Unsupported:
        fields = _same(b, list(given.shape[-rank:]), list(zip(before, after, strict=True)))
    how = {"pad_mode": mode.replace("constant", "zeros")}
    return b.made(Node("pad", (x.value,), fields | how), call.result, axes, x)


def _repeats_evenly(factor: int) -> bool:
    """PyTorch multiplies an index by a rounded 1 / factor, and truncates. For some factors, from 41
    up, that falls short at the start of a block, which then gets the element before."""
    return float(np.float32(1 / factor)) * factor >= 1 - 2**-25


@_rule(*(f"{name}{n}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for n in "123"))
def _upsample(b: Builder, call: Call) -> Held:
    a, given, y = call.arguments, _input(call.arguments), call.result
    sizes = list(zip(given.shape[2:], y.shape[2:], strict=True))
    factors = [hint(after) // hint(before) for before, after in sizes]
    scales = a.get("scale_factors") or [a[key] for key in a if key.startswith("scales")]
    whole = not any(scales) or (all(scales) and [*map(_number, scales)] == factors)
    if whole and a["output_size"] is not None:
        whole = all(always_equal(n * f, m) for (n, m), f in zip(sizes, factors, strict=True))
    if not whole or not all(map(_repeats_evenly, factors)):
        raise Unsupported
    x, axes = _image(b, given, len(sizes))
    return b.made(Node("upsample", (x.value,), {"stride": factors}), y, axes, x)


@_rule("pixel_shuffle")
def _pixel_shuffle(b: Builder, call: Call) -> Held:
    x, axes = _image(b, call.arguments["self"], 2)
    fields = {"stride": _aten.constants(call.arguments["upscale_factor"]) * 2}
    return b.made(Node("pixel_shuffle", (x.value,), fields), call.result, axes, x)


@_rule("cat", "concat", "concatenate")
def _concat(b: Builder, call: Call) -> Held:
    tensors, y = call.arguments["tensors"], call.result
    axes, dims = b.axes_for(tensors, y)
    helds = [b.tensor(t, axes, dims) for t in tensors]
    fields = {"axis": axis_of(axes[call.arguments["dim"]])}
    return b.made(Node("concat", [held.value for held in helds], fields), y, axes, *helds)
