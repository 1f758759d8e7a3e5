"""One-off calls with PyTorch's arguments. Each packs its weights anew: for speed, keep a Layer."""

import sys
from typing import Any

from convoy._arrays import Array, framework_of, share_memory
from convoy._layer import Layer, OneCall
from convoy._library import InvalidError
from convoy._problem import Axes, Keys, conv_keys, lacks_batch, pool_keys, transposed_keys

_FUSED = (
    *("scale", "residual", "act", "alpha", "slope", "clip_min", "clip_max", "statistics"),
    *("pre_scale", "pre_bias", "pre_act", "pre_alpha"),
    *("sum_bias", "y_dtype", "x_scale", "x_zero", "w_zero", "y_scale", "y_zero"),
    *("residual_scale", "residual_zero"),
)


def _apply(
    x: Array,
    w: Array | None,
    bias: Array | None,
    out: Array | None,
    keys: Keys,
    fused: Keys,
) -> Array:
    if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(_apply)(x, w, bias, out, keys, fused)  # it fails inside cffi
    if unknown := fused.keys() - _FUSED:
        raise TypeError(f"unexpected argument {min(unknown)!r}: a layer can fuse {_FUSED}")
    residual = fused.pop("residual", None)
    prologue = {name: fused.pop(name, None) for name in ("pre_scale", "pre_bias")}
    named = ("w", w), ("bias", bias), ("scale", fused.get("scale")), ("slope", fused.get("slope"))
    given = {name: array for name, array in named if array is not None}
    for name, array in given.items():
        if out is not None and share_memory(out, array):
            raise InvalidError(f"out shares memory with {name}, which the run would overwrite")
    one_stream = all(type(framework_of(t)) is type(framework_of(x)) for t in given.values())
    layer = (OneCall if one_stream else Layer)(w, bias, **keys, **fused)
    if not lacks_batch(x, w, keys):
        return layer(x, residual, out, **prologue)
    result = layer(x[None], residual, None if out is None else out[None], **prologue)
    y, statistics = result if isinstance(result, tuple) else (result, None)
    y = y[0] if out is None else out
    return y if statistics is None else (y, statistics[0])


def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    stride: Axes = 1,
    padding: Axes | str = 0,
    dilation: Axes = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    math: str = "fp32",
    out: Array | None = None,
    **fused: Any,
) -> Array:
    """act(scale * conv(pre(x), w) + bias + residual), in 1D, 2D or 3D. x is shaped N, C, spatial.

    `fused` may have scale, residual and act, with its alpha, slope, or clip_min and clip_max; the
    prologue's pre_scale, pre_bias, pre_act and pre_alpha; and statistics=True, which gives y and
    its N x K x 2 means and variances. On PyTorch tensors all of it is differentiable.
    On uint8 or int8 arrays it may have the scales and zero points, y_dtype and sum_bias.
    """
    keys = conv_keys(stride, padding, dilation, groups, padding_mode)
    return _apply(x, w, bias, out, keys | {"math": math}, fused)


def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    stride: Axes = 1,
    padding: Axes = 0,
    output_padding: Axes = 0,
    groups: int = 1,
    dilation: Axes = 1,
    *,
    math: str = "fp32",
    out: Array | None = None,
    **fused: Any,
) -> Array:
    """The same for a transposed convolution. w is shaped C, K / groups, kernel."""
    keys = transposed_keys(stride, padding, output_padding, groups, dilation)
    return _apply(x, w, bias, out, keys | {"math": math}, fused)


def max_pool(
    x: Array,
    kernel_size: Axes,
    stride: Axes | None = None,
    padding: Axes = 0,
    dilation: Axes = 1,
    ceil_mode: bool = False,
    *,
    out: Array | None = None,
) -> Array:
    """The maximum of each window. NaN passes through."""
    keys = pool_keys("maxpool", kernel_size, stride, padding, ceil_mode)
    return _apply(x, None, None, out, keys | {"dilation": dilation}, {})


def avg_pool(
    x: Array,
    kernel_size: Axes,
    stride: Axes | None = None,
    padding: Axes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    out: Array | None = None,
) -> Array:
    """The mean of each window."""
    keys = pool_keys("avgpool", kernel_size, stride, padding, ceil_mode)
    return _apply(x, None, None, out, keys | {"count_pad": count_include_pad}, {})
