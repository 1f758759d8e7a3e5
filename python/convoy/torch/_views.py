"""ATen operators that compute nothing: they rearrange a tensor's dimensions, or pick a range.

Inside a part they change an axis map, or add a slice. Where anything outside uses their result,
PyTorch still runs them, on the part's output, so that aliasing stays as it was.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from convoy.torch import _aten
from convoy.torch._aten import Unsupported
from convoy.torch._axes import Held, always_equal
from convoy.torch._builder import Builder
from convoy.torch._part import END, Node
from convoy.torch._probe import Call

View = Callable[[Builder, Held, Call], Held | list[Held]]
VIEWS: dict[Any, View] = {}


def _view(*names: str) -> Callable[[View], View]:
    def register(view: View) -> View:
        VIEWS.update(dict.fromkeys(_aten.operators(*names), view))
        return view

    return register


@_view("contiguous", "clone", "alias", "to", "_to_copy", "type_as", *_aten.DROPOUTS)
def _same(b: Builder, x: Held, call: Call) -> Held:
    y = call.result
    if call.arguments.get("train", False) is not False or (y.dtype, y.device) != (
        b.dtype,
        b.device,
    ):
        raise Unsupported
    return x


@_view(*_aten.RESHAPES)
def _reshape(b: Builder, x: Held, call: Call) -> Held:
    if not (held := x.reshaped(call.result.shape)) or call.result.dtype != b.dtype:
        raise Unsupported
    return held


@_view("expand", "expand_as")
def _expand(b: Builder, x: Held, call: Call) -> Held:
    same = always_equal(call.arguments["self"].numel(), call.result.numel())
    return x._replace(axes=x.aligned(call.result.dim()), expanded=not same)


@_view("permute", "transpose", "swapaxes", "swapdims", "t", "mT", "movedim", "moveaxis")
def _permute(b: Builder, x: Held, call: Call) -> Held:
    a, count = call.arguments, len(x.axes)
    if "dims" in a:
        return x._replace(axes=tuple(x.axes[dim] for dim in _aten.constants(a["dims"])))
    if "source" in a:
        pairs = zip(_aten.constants(a["source"]), _aten.constants(a["destination"]), strict=True)
    else:
        first, second = _aten.constants([a[key] for key in a if key != "self"] or [-2, -1])
        pairs = zip((first, second), (second, first), strict=True)
    if count < 2:
        return x
    moved = {to % count: dim % count for dim, to in pairs}
    rest = (dim for dim in range(count) if dim not in moved.values())
    order = (moved[to] if to in moved else next(rest) for to in range(count))
    return x._replace(axes=tuple(x.axes[dim] for dim in order))


def axis_of(group: Sequence[int]) -> int:
    if len(group) != 1:
        raise Unsupported
    return group[0]


def sliced(b: Builder, x: Held, dim: int, start: int, end: int, y: Tensor) -> Held:
    if (start, end) == (0, END):
        return x
    fields = {"axis": axis_of(x.axes[dim]), "start": start, "end": end}
    axes = x.axes if y.dim() == len(x.axes) else (*x.axes[:dim], *x.axes[dim + 1 :])
    return b.made(Node("slice", (x.value,), fields), y, axes, x)


@_view("slice", "narrow", "select")
def _slice(b: Builder, x: Held, call: Call) -> Held:
    a = call.arguments
    (start,) = _aten.constants(a.get("index", a.get("start")) or 0)
    if "end" in a:
        end, step = _aten.constants([END if a["end"] is None else a["end"], a["step"]])
    else:
        end, step = start + _aten.constants(a.get("length", 1))[0] or END, 1
    if step != 1:
        raise Unsupported
    return sliced(b, x, a["dim"] % len(x.axes), start, min(end, END), call.result)


@_view("chunk", "split", "split_with_sizes")
def _split(b: Builder, x: Held, call: Call) -> list[Held]:
    dim = call.arguments["dim"] % len(x.axes)
    ends = itertools.accumulate(_aten.constants([y.shape[dim] for y in call.result]), initial=0)
    ranges = zip(itertools.pairwise(ends), call.result, strict=True)
    return [sliced(b, x, dim, start, end, y) for (start, end), y in ranges]
