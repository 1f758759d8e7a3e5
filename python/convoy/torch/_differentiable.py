"""The array functions, and a Layer's calls, on PyTorch tensors that require a gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from convoy import _problem
from convoy._library import InvalidError, lib
from convoy.torch._gradients import window
from convoy.torch._layer import Layer

_OPS = "conv", "transposed", "maxpool", "avgpool"  # these three in the order of convoy.h
_PAD_MODES = "zeros", "reflect", "replicate", "circular", "symmetric"
_MATHS = "fp32", "direct", "tf32"
_ACTIVATIONS: dict[int, Callable[[Tensor, float], Tensor]] = {
    lib.CONVOY_ACT_NONE: lambda y, _: y,
    lib.CONVOY_ACT_RELU: lambda y, _: functional.relu(y),
    lib.CONVOY_ACT_RELU6: lambda y, _: functional.relu6(y),
    lib.CONVOY_ACT_LEAKY_RELU: lambda y, alpha: functional.leaky_relu(y, alpha or 0.01),
    lib.CONVOY_ACT_GELU: lambda y, _: functional.gelu(y),
    lib.CONVOY_ACT_SILU: lambda y, _: functional.silu(y),
    lib.CONVOY_ACT_SIGMOID: lambda y, _: torch.sigmoid(y),
    lib.CONVOY_ACT_TANH: lambda y, _: torch.tanh(y),
    lib.CONVOY_ACT_GELU_TANH: lambda y, _: functional.gelu(y, approximate="tanh"),
    lib.CONVOY_ACT_HARDSWISH: lambda y, _: functional.hardswish(y),
    lib.CONVOY_ACT_HARDSIGMOID: lambda y, _: functional.hardsigmoid(y),
    lib.CONVOY_ACT_ELU: lambda y, alpha: functional.elu(y, alpha or 1),
    lib.CONVOY_ACT_MISH: lambda y, _: functional.mish(y),
}


def _layer_of(problem: Any) -> Layer:
    p = _problem.parse(_problem.canonical(problem))  # which spells out pad=same and pad=causal
    op = _OPS[p.op]

    def axes(values: Any, least: int = 0) -> tuple[int, ...]:
        return tuple(max(value, least) for value in values[0 : p.rank])

    pads = axes(p.pad), axes(p.pad_end if p.padding == lib.CONVOY_PADDING_UNEVEN else p.pad)
    kernel = axes(p.kernel) if op.endswith("pool") else ()
    layer = Layer(op, kernel, axes(p.stride, 1), *pads, axes(p.dilation, 1), axes(p.output_padding))
    return layer._replace(
        groups=max(p.groups, 1),
        pad_mode=_PAD_MODES[p.pad_mode],
        ceil_mode=bool(p.ceil_mode),
        count_pad=bool(p.count_pad),
        math=_MATHS[p.math],
    )


def compute(problem: Any, arrays: dict[str, Any]) -> Any:
    """y, with its statistics if the problem has them. The library has checked the arrays.

    The window and its gradients are Convoy's, with the bias, the residual and a ReLU fused in. The
    other steps need values that a fused layer would not keep, so PyTorch takes them, in float32.
    """
    x = arrays["x"]
    if not all(isinstance(t, Tensor) for t in arrays.values() if t is not None):
        raise InvalidError("for a gradient, all arrays must be PyTorch's")
    layer, w, bias, residual = _layer_of(problem), arrays["w"], arrays["bias"], arrays["residual"]

    def term(name: str, absent: float, images: int = 1) -> Tensor | float:
        t: Tensor | None = arrays[name]
        return absent if t is None else t.float().reshape(images, -1, *[1] * layer.rank)

    if problem.pre_scale or problem.pre_bias or problem.pre_act:
        images = len(x) if problem.pre_per_image else 1
        scaled = x.float() * term("pre_scale", 1, images) + term("pre_bias", 0, images)
        x = _ACTIVATIONS[problem.pre_act](scaled, problem.pre_alpha).to(x.dtype)
    if problem.flip:
        w = w.flip(list(range(2, w.dim())))
    last = problem.y_layout == lib.CONVOY_LAYOUT_NHWC
    fuses, act = w is not None and not problem.scale, problem.act
    if fuses:
        relu = act == lib.CONVOY_ACT_RELU
        y = window(
            layer, x, w, bias if bias is None else bias.flatten(), residual, relu=relu, last=last
        )
        act = lib.CONVOY_ACT_NONE if relu else act
    else:
        y = window(layer, x, w, last=last)
        if problem.scale or problem.bias:
            y = y.float() * term("scale", 1) + term("bias", 0)
        y = y if residual is None else y + residual
    if act == lib.CONVOY_ACT_PRELU:
        y = torch.where(y > 0, y, y * term("slope", 1))
    elif act == lib.CONVOY_ACT_CLIP:
        y = y.clamp(problem.clip_min, problem.clip_max)
    else:
        y = _ACTIVATIONS[act](y, problem.alpha)
    y = y.to(x.dtype)
    if not problem.statistics:
        return y
    variance, mean = torch.var_mean(y.float().flatten(2), 2, correction=0)
    return y, torch.stack([mean, variance], 2)
