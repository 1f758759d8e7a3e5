"""The custom operator convoy::layer, which torch.compile and torch.export see as one node."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from convoy._arrays import dense_strides
from convoy._layer import Layer

_library = torch.library.Library("convoy", "DEF")
_library.define(
    "layer(Tensor x, Tensor? w, Tensor? scale, Tensor? bias, Tensor? residual, str keys) -> Tensor",
    tags=(torch.Tag.needs_fixed_stride_order,),
)
_library.define("no_gradient(Tensor gradient, Tensor like) -> Tensor")

# By the identities of w, scale and bias, for as long as they all live.
_layers: dict[tuple[object, ...], tuple[object, Layer]] = {}


def split_keys(keys: str) -> dict[str, Any]:
    return dict(word.split("=") for word in keys.split())


def _make_layer(w: Tensor | None, scale: Tensor | None, bias: Tensor | None, keys: str) -> Layer:
    """It holds aliases of the tensors, which leaves the tensors themselves free to die."""
    w, scale, bias = (t if t is None else t.detach() for t in (w, scale, bias))
    return Layer(w, bias, scale=scale, **split_keys(keys))


@functools.lru_cache(maxsize=1024)
def _plain_pooling(keys: str) -> Layer:
    return Layer(**split_keys(keys))


def layer_for(w: Tensor | None, scale: Tensor | None, bias: Tensor | None, keys: str) -> Layer:
    """The layer with these weights packed. A change to them, in place too, makes a new one."""
    tensors = [t for t in (w, scale, bias) if t is not None]
    if not tensors:
        return _plain_pooling(keys)
    stamp = [(t.data_ptr(), t.is_inference() or t._version) for t in tensors]
    key = (id(w), id(scale), id(bias), keys)
    known = _layers.get(key)
    if known is None:
        for tensor in tensors:
            weakref.finalize(tensor, _layers.pop, key, None)
    if known is None or known[0] != stamp:
        known = _layers[key] = (stamp, _make_layer(w, scale, bias, keys))
    return known[1]


def _looks_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """As PyTorch judges it: the strides grow from the channels through W, H and D to the batch."""
    least = strides[1]
    for axis in (1, *range(len(shape) - 1, 1, -1)):
        if strides[axis] < least:
            return False
        least = strides[axis] * shape[axis]
    return strides[1] != 0 and least != strides[1] and strides[0] >= least


def memory_format(x: Tensor, w: Tensor | None) -> torch.memory_format:
    """The layout that PyTorch gives y, on which a later view() may rely."""
    if x.dim() > 3 and (
        _looks_channels_last(x.shape, x.stride())
        or (w is not None and _looks_channels_last(w.shape, w.stride()))
    ):
        return torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    return torch.contiguous_format


def _run(
    x: Tensor,
    w: Tensor | None,
    scale: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    keys: str,
) -> Tensor:
    layout = memory_format(x, w)
    y: Tensor = layer_for(w, scale, bias, keys)(x.contiguous(memory_format=layout), residual)
    if layout == torch.contiguous_format or y.stride(1) == 1 != y.stride(-1):
        return y
    # With one channel or one pixel the layouts coincide, and the layer took it for the other.
    return torch.empty_like(y, memory_format=layout).copy_(y)


def output_shape(x: Sequence[int], w: Sequence[int] | None, keys: dict[str, Any]) -> list[int]:
    """The library's rule again, in Python's arithmetic: a compiler's sizes are symbols."""

    def on_axis(key: str, axis: int, default: int) -> int:
        values = keys[key].split("x") if key in keys else [default]
        return int(values[axis % len(values)])

    transposed = keys.get("op") == "transposed"
    channels = x[1] if w is None else w[1] * int(keys["groups"]) if transposed else w[0]
    shape: list[Any] = [x[0], channels]
    for axis, size in enumerate(x[2:]):
        stride = on_axis("stride", axis, 1)
        if keys.get("pad") == "same":
            shape.append((size + stride - 1) // stride)
            continue
        pad, kernel = (
            on_axis("pad", axis, 0),
            on_axis("kernel", axis, 1) if w is None else w[axis + 2],
        )
        extent = on_axis("dilation", axis, 1) * (kernel - 1) + 1
        if transposed:
            shape.append(
                (size - 1) * stride - 2 * pad + extent + on_axis("output_padding", axis, 0)
            )
        elif keys.get("ceil_mode") == "1":
            windows = (size + 2 * pad - extent + stride - 1) // stride + 1
            shape.append(torch.sym_min(windows, (size + pad + stride - 1) // stride))
        else:
            shape.append((size + 2 * pad - extent) // stride + 1)
    return shape


def _run_on_shapes(
    x: Tensor,
    w: Tensor | None,
    scale: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    keys: str,
) -> Tensor:
    shape = tuple(output_shape(x.shape, None if w is None else w.shape, split_keys(keys)))
    channels_last = memory_format(x, w) != torch.contiguous_format
    return x.new_empty_strided(shape, dense_strides(shape, channels_last))


def _refuse_gradient(gradient: Tensor, like: Tensor) -> Tensor:
    raise RuntimeError(
        "Convoy computes no gradients: a model from convoy.torch.optimize() is for inference. "
        "Train the original, and optimize it again."
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.shapes = [t.shape if isinstance(t, Tensor) else None for t in inputs]
    ctx.dtypes = [t.dtype if isinstance(t, Tensor) else None for t in inputs]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """The refusal is an operator, so that it comes when a gradient is asked for, and not when
    torch.compile traces the backward pass in advance."""
    return tuple(
        torch.ops.convoy.no_gradient(gradient, gradient.new_empty(shape, dtype=dtype))
        if needed
        else None
        for shape, dtype, needed in zip(ctx.shapes, ctx.dtypes, ctx.needs_input_grad, strict=True)
    )


for _device in ("CPU", "CUDA"):
    _library.impl("layer", _run, _device)
    _library.impl("no_gradient", _refuse_gradient, _device)
torch.library.register_fake("convoy::layer", _run_on_shapes, lib=_library)
torch.library.register_fake(
    "convoy::no_gradient", lambda _, like: torch.empty_like(like), lib=_library
)
torch.library.register_autograd("convoy::layer", _backward, setup_context=_remember, lib=_library)
