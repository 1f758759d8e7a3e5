"""Rewrites the convolutions and poolings of a training graph into Convoy's differentiable ones.
The compiler then derives the backward graph, and fuses all that lies between them."""

from typing import Any

import torch
from torch import Tensor, fx

from convoy.torch import _aten
from convoy.torch._gradients import in_layout, window
from convoy.torch._layer import Layer, memory_format, with_batch
from convoy.torch._probe import is_plain, probe, value


def _prefers_channels_last(layer: Layer, x: Tensor) -> bool:
    """A GPU then loads by TMA. The compiler fuses the copies on both sides into the steps between
    the layers, so that they only choose the layout of what it stores anyway."""
    return x.is_cuda and x.dtype != torch.float32 and layer.rank > 1


def layer_in_training(
    fields: tuple[Any, ...], dtype: torch.dtype, x: Tensor, w: Tensor | None, bias: Tensor | None
) -> Tensor:
    """`dtype` is the one that autocast gave the layer."""
    layer = Layer(*fields)
    batched = with_batch(layer, x.to(dtype))
    w = w if w is None else w.to(dtype)
    if w is not None and _prefers_channels_last(layer, batched):
        y = window(layer, in_layout(batched, True), w, bias, last=True)
        y = y.contiguous(memory_format=memory_format(layer, batched, w))
    else:
        y = window(layer, batched, w, bias)
    return y if batched.dim() == x.dim() else y.squeeze(0)


def _arguments(node: fx.Node, math: str) -> tuple[Any, ...] | None:
    """For layer_in_training(), if the node is a layer that Convoy takes and that needs a gradient.
    A global pooling is a reduction, which the compiler fuses with its neighbours."""
    y = value(node)
    if node.op != "call_function" or node.target not in _aten.FUNCTIONS:
        return None
    if not is_plain(y) or not y.requires_grad:
        return None
    step = probe(node, set(_aten.WINDOWS))
    if step.op is None or step.op.overloadpacket not in _aten.WINDOWS:
        return None
    a = step.arguments
    x, w, bias = a["input" if "input" in a else "self"], a.get("weight"), a.get("bias")
    fakes = fx.map_arg(a, value)
    try:
        layer = _aten.window(step.op, fakes, value(x), w and value(w), y.dtype)
    except _aten.Unsupported:
        return None
    if (w is None and not layer.kernel) or any(0 in _sizes(value(t)) for t in (x, w) if t):
        return None
    return tuple(layer._replace(math=math)), y.dtype, x, w, bias


def _sizes(tensor: Tensor) -> list[int]:
    return [size for size in tensor.shape[1:] if isinstance(size, int)]


def rewrite_for_training(graph: fx.Graph, math: str) -> dict[fx.Node, str]:
    """Gives the new nodes, each with its op."""
    rewritten = {}
    for node in list(graph.nodes):
        if arguments := _arguments(node, math):
            with graph.inserting_before(node):
                new = graph.call_function(layer_in_training, arguments)
            new.meta = dict(node.meta)
            node.replace_all_uses_with(new)
            graph.erase_node(node)
            rewritten[new] = arguments[0][0]
    return rewritten
