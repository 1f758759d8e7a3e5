"""Runs the convolutions and poolings of code that is not captured in Convoy, one call at a time."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from convoy.torch import _aten, _kept
from convoy.torch._aten import Unsupported
from convoy.torch._axes import in_order
from convoy.torch._layer import Layer, memory_format, with_batch
from convoy.torch._options import Options
from convoy.torch._part import Node, Output, Part, window_node
from convoy.torch._probe import bind
from convoy.torch._report import Report, label
from convoy.torch._shortcuts import GRAPH

_PLAIN = (Tensor, nn.Parameter, FakeTensor)

Observer = Callable[..., None]  # of the names of a part's nodes, and convoy::graph's arguments


@functools.lru_cache(1024)
def part_of(layer: Layer, sources: int, batched: bool, channels_last: bool) -> Part:
    dims = layer.rank + 2
    axes = in_order(dims)[not batched :]
    nodes = [Node("input", (), {"axes": axes, "dims": dims})]
    for index, fields in enumerate([{"dims": dims}, {}][:sources]):
        nodes.append(Node("parameter", (), {"tensor": {"source": index}, **fields}))
    nodes.append(window_node(layer, list(range(1, len(nodes) + 1))))
    order = [0, *range(2, dims), 1] if channels_last else list(range(dims))
    order = order if batched else [axis - 1 for axis in order[1:]]
    return Part(nodes, [Output(len(nodes), axes, order)], [], volatile=False)


def _batch_norm(x: Tensor, mean: Tensor | None, variance: Tensor | None, **rest: Any) -> Tensor:
    """cuDNN cannot start while a CUDA graph is recorded, and a fused model never started it."""
    if rest["training"] or mean is None or not _kept.is_capturing(x):
        return functional.batch_norm(x, mean, variance, **rest)
    terms = rest["weight"], rest["bias"], mean, variance
    return torch.native_batch_norm(x, *terms, False, 0.0, rest["eps"])[0]


class LayerByLayer(TorchFunctionMode):
    """Active while the code of the module called `name` runs."""

    def __init__(
        self, options: Options, report: Report, name: str, is_layer: bool, observer: Observer | None
    ) -> None:
        super().__init__()
        self.options, self.report, self.observer = options, report, observer
        self.name, self.is_layer = name, is_layer

    def _part(self, op: Any, a: dict[str, Any]) -> tuple[Part, list[Tensor]]:
        x, w, bias = (
            a["input"] if a.get("input") is not None else a["self"],
            a.get("weight"),
            a.get("bias"),
        )
        tensors = [t for t in (x, w, bias) if t is not None]
        if any(type(t) not in _PLAIN or t.layout != torch.strided or t.is_nested for t in tensors):
            raise Unsupported(_aten.NOT_PLAIN)
        if len(op._schema.returns) > 1 and a.get("return_indices", True):
            raise Unsupported(_aten.INDICES)
        layer = _aten.window(op, a, x, w, x.dtype)
        if not torch.is_autocast_enabled(x.device.type):
            if any(t.dtype != x.dtype for t in tensors):
                raise Unsupported("its tensors differ in type")
        elif w is None and layer.rank == 3 and x.is_cpu and x.dtype != torch.float32:
            raise Unsupported("autocast may widen it")
        if x.dim() - layer.rank not in (1, 2) or (bias is not None and bias.dim() != 1):
            raise Unsupported("its tensors have the wrong number of axes")
        last = memory_format(layer, with_batch(layer, x), w) != torch.contiguous_format
        return part_of(layer, len(tensors) - 1, x.dim() == layer.rank + 2, last), tensors

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs or {})
        op = _aten.FUNCTIONS.get(func)
        if op is None:
            return (_batch_norm if func is functional.batch_norm else func)(*args, **kwargs or {})
        name = label(self.name, self.is_layer, op)
        try:
            part, (x, *sources) = self._part(op, bind(op, args, kwargs))
        except Unsupported as why:
            self.report.add_left_alone(name, str(why))
            return func(*args, **kwargs or {})
        self.report.add_fused(name, part.nodes[-1].kind.removeprefix("global_"))
        options = self.options
        frozen = options.frozen and all(isinstance(t, nn.Parameter) for t in sources)
        arguments = [x], sources, part.text, options.math, frozen, float(options.packed_cap)
        if self.observer:
            self.observer([*[""] * (len(part.nodes) - 1), name], *arguments)
        return GRAPH(*arguments)[0]
