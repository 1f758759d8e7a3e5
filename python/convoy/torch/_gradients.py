"""Convolutions and poolings under autograd.

y, dx and dw are each bilinear, and the derivatives of each are the other two. So three functions
give gradients of any order. Compilers trace through them, down to three operators that have no
derivatives of their own; plain tensors skip those, which saves a trip through the dispatcher.
"""

import functools
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from convoy import _problem
from convoy.torch import _passes
from convoy.torch._layer import Layer, memory_format, output_shape, window_in_pytorch
from convoy.torch._passes import empty

_library = torch.library.Library("convoy", "FRAGMENT")
_RESULT = "SymInt[] size, bool last"


def _operator(kernel: Any, signature: str, on_shapes: Any) -> Any:
    name = kernel.__name__
    tags = torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order
    _library.define(name + signature, tags=tags)
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"convoy::{name}", on_shapes, lib=_library)
    operator = getattr(torch.ops.convoy, name).default

    def call(*arguments: Any) -> Any:
        plain = not torch._C._len_torch_dispatch_stack() and all(
            type(t) in (Tensor, nn.Parameter) and not t.is_neg() and not t._is_zerotensor()
            for t in arguments
            if isinstance(t, Tensor)
        )
        return (kernel if plain and not torch._C._is_tracing() else operator)(*arguments)

    return call


_forward = _operator(
    _passes.forward,
    f"(Tensor x, Tensor? w, Tensor? bias, Tensor? residual, {_RESULT}, str keys) -> Tensor",
    lambda x, w, bias, residual, size, last, keys: empty(x, size, last),
)
_data_gradient = _operator(
    _passes.data_gradient,
    f"(Tensor dy, Tensor? w, Tensor? x, {_RESULT}, str keys) -> Tensor",
    lambda dy, w, x, size, last, keys: empty(dy, size, last),
)
_weight_gradient = _operator(
    _passes.weight_gradient,
    f"(Tensor dy, Tensor x, {_RESULT}, bool dbias, str keys) -> Tensor[]",
    lambda dy, x, size, last, dbias, keys: [
        empty(dy, size, last),
        *([dy.new_empty(dy.shape[1], dtype=torch.float32)] if dbias else []),
    ],
)


@functools.lru_cache(maxsize=1024)
def keys_of(layer: Layer) -> str:
    """Without an epilogue."""
    names = ["op", "stride", "pad", "pad_end", "dilation"]
    if layer.op in ("conv", "transposed"):
        names += ["groups", "math", "pad_mode" if layer.op == "conv" else "output_padding"]
    else:
        names += ["kernel", "ceil_mode", *["count_pad"] * (layer.op == "avgpool")]
    return _problem.words({name: getattr(layer, name) for name in names})


class _Shapes:
    """A layer, and each of its tensors' size and layout. Sizes may be a compiler's symbols."""

    def __init__(self, layer: Layer, x: Tensor, w: Tensor | None, last: bool) -> None:
        self.layer, self.keys = layer, keys_of(layer)
        self.x, self.y = (
            (x.shape, last),
            (output_shape(layer, x.shape, None if w is None else w.shape), last),
        )
        if w is not None:
            self.w = w.shape, not w.is_contiguous() and w.movedim(1, -1).is_contiguous()


def in_layout(tensor: Tensor, last: bool) -> Tensor:
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if last else tensor.contiguous()


def _channel_sums(dy: Tensor) -> Tensor:
    return dy.sum([0, *range(2, dy.dim())], dtype=torch.float32)


class _Forward(torch.autograd.Function):
    """w is None for an average pooling."""

    @staticmethod
    def forward(ctx: Any, s: _Shapes, relu: bool, x: Any, w: Any, bias: Any, residual: Any) -> Any:
        y = _forward(x, w, bias, residual, *s.y, s.keys + " act=relu" * relu)
        needs_x, needs_w = ctx.needs_input_grad[2:4]
        ctx.shapes = s
        ctx.save_for_backward(x if needs_w else None, w if needs_x else None, y if relu else None)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        needs_x, needs_w, needs_bias, needs_residual = ctx.needs_input_grad[2:]
        x, w, y = ctx.saved_tensors
        if y is not None:
            dy = torch.ops.aten.threshold_backward(dy, y, 0)
        if type(dy) is not Tensor:  # a compiler's, to which the layout costs nothing
            dy = in_layout(dy, ctx.shapes.y[1])
        dx = _DataGradient.apply(ctx.shapes, dy, w) if needs_x else None
        dw = dbias = None
        if needs_w:
            dw, *sums = _WeightGradient.apply(ctx.shapes, needs_bias, dy, x)
            dbias = sums[0] if needs_bias else None
        elif needs_bias:
            dbias = _channel_sums(dy)
        return None, None, dx, dw, dbias, dy if needs_residual else None


class _DataGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, s: _Shapes, dy: Tensor, w: Tensor | None) -> Any:
        ctx.shapes = s
        ctx.save_for_backward(dy, w)
        return _data_gradient(dy, w, None, *s.x, s.keys)

    @staticmethod
    def backward(ctx: Any, ddx: Tensor) -> Any:
        (dy, w), (_, needs_dy, needs_w) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            None,
            _Forward.apply(ctx.shapes, False, ddx, w, None, None) if needs_dy else None,
            _WeightGradient.apply(ctx.shapes, False, dy, ddx)[0] if needs_w else None,
        )


class _WeightGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, s: _Shapes, bias: bool, dy: Tensor, x: Tensor) -> Any:
        ctx.shapes = s
        ctx.save_for_backward(dy, x)
        return tuple(_weight_gradient(dy, x, *s.w, bias, s.keys))

    @staticmethod
    def backward(ctx: Any, ddw: Tensor, ddbias: Tensor | None = None) -> Any:
        (dy, x), (_, _, needs_dy, needs_x) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            None,
            None,
            _Forward.apply(ctx.shapes, False, x, ddw, ddbias, None) if needs_dy else None,
            _DataGradient.apply(ctx.shapes, dy, ddw) if needs_x else None,
        )


def _rows(tensor: Tensor) -> Tensor:
    """Vectorized Jacobians lack flatten()."""
    return tensor.reshape(*tensor.shape[:2], tensor.shape[2:].numel())


def _winners(layer: Layer, x: Tensor) -> tuple[Tensor, list[int], Tensor]:
    """Their places, which only PyTorch's pooling tells. It lacks some paddings, so this also gives
    what was added to the sides of x, and that padded x."""
    sides = [n for pair in zip(layer.pad[::-1], layer.pad_end[::-1], strict=True) for n in pair]
    pad = layer.pad
    if pad != layer.pad_end or any(2 * p > k for p, k in zip(pad, layer.kernel, strict=True)):
        x, pad = nn.functional.pad(x, sides, value=-torch.inf), (0,) * layer.rank
    else:
        sides = [0, 0]
    pool = getattr(nn.functional, f"max_pool{layer.rank}d_with_indices")
    return pool(x, layer.kernel, layer.stride, pad, layer.dilation, layer.ceil_mode)[1], sides, x


class _MaxPool(torch.autograd.Function):
    """It saves x alone, and finds the winners again."""

    @staticmethod
    def forward(ctx: Any, s: _Shapes, x: Tensor) -> Any:
        ctx.shapes = s
        ctx.save_for_backward(x)
        return _forward(x, None, None, None, *s.y, s.keys)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        x = ctx.saved_tensors[0].detach()
        if not is_transformed() and not torch._C._functorch.is_legacy_batchedtensor(dy):
            return None, _MaxPoolGradient.apply(ctx.shapes, dy, x)
        # Only the backward pass is under a transform, as in a vectorized Jacobian.
        places, sides, padded = _winners(ctx.shapes.layer, x)
        dx = torch.zeros_like(_rows(padded)).scatter_add(2, _rows(places), _rows(dy))
        return None, nn.functional.pad(dx.reshape(padded.shape), [-n for n in sides])


class _MaxPoolGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, s: _Shapes, dy: Tensor, x: Tensor) -> Any:
        ctx.layer = s.layer
        ctx.save_for_backward(x)
        return _data_gradient(dy, None, x, *s.x, s.keys)

    @staticmethod
    def backward(ctx: Any, ddx: Tensor) -> Any:
        """Each window takes what stands at its winner."""
        places, sides, _ = _winners(ctx.layer, ctx.saved_tensors[0])
        ddx = _rows(nn.functional.pad(ddx, sides))
        return None, ddx.gather(2, _rows(places)).view(places.shape), None


def is_transformed() -> bool:
    """Under forward-mode differentiation and torch.func, PyTorch's own operators compute."""
    return bool(forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active())


def window(
    layer: Layer,
    x: Tensor,
    w: Tensor | None = None,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    relu: bool = False,
    last: bool | None = None,
) -> Tensor:
    """A differentiable layer. x has its batch, and only a convolution has an epilogue. y is
    channels-last if `last`; by default, where PyTorch's would be."""
    if is_transformed():
        y = window_in_pytorch(layer, x, w)
        y = y if bias is None else y + bias.to(y.dtype).view(-1, *[1] * layer.rank)
        y = y if residual is None else y + residual
        return y.relu() if relu else y
    if last is None:
        last = memory_format(layer, x, w) != torch.contiguous_format
    shapes = _Shapes(layer, x, w, last)
    if layer.op == "maxpool":
        return cast(Tensor, _MaxPool.apply(shapes, x))
    bias = bias if bias is None else bias.float()
    residual = residual if residual is None else residual.expand(shapes.y[0])
    return cast(Tensor, _Forward.apply(shapes, relu, x, w, bias, residual))
