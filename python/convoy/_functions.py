"""One-off calls with PyTorch's arguments. Each packs its weights anew: for speed, keep a Layer."""

from convoy._arrays import Array, framework_of, share_memory
from convoy._layer import Layer, OneCall
from convoy._library import InvalidError
from convoy._problem import Axes, Keys, conv_keys, lacks_batch, pool_keys, transposed_keys


def _apply(
    layer: Layer, unbatched: bool, x: Array, residual: Array | None, out: Array | None
) -> Array:
    if not unbatched:
        return layer(x, residual, out)
    y = layer(x[None], residual, None if out is None else out[None])
    return y[0] if out is None else out


def _convolve(
    x: Array,
    w: Array,
    bias: Array | None,
    scale: Array | None,
    residual: Array | None,
    out: Array | None,
    keys: Keys,
) -> Array:
    given = {k: t for k, t in (("w", w), ("bias", bias), ("scale", scale)) if t is not None}
    for name, array in given.items():
        if out is not None and share_memory(out, array):
            raise InvalidError(f"out shares memory with {name}, which the run would overwrite")
    one_stream = all(type(framework_of(t)) is type(framework_of(x)) for t in given.values())
    layer = (OneCall if one_stream else Layer)(w, bias, scale=scale, **keys)
    return _apply(layer, lacks_batch(x, w, keys), x, residual, out)


def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    stride: Axes = 1,
    padding: Axes | str = 0,
    dilation: Axes = 1,
    groups: int = 1,
    *,
    scale: Array | None = None,
    residual: Array | None = None,
    act: str | None = None,
    alpha: float | None = None,
    padding_mode: str = "zeros",
    math: str = "fp32",
    out: Array | None = None,
) -> Array:
    """act(scale * conv(x, w) + bias + residual), in 1D, 2D or 3D. x is shaped N, C, spatial."""
    keys = conv_keys(stride, padding, dilation, groups, padding_mode)
    keys |= {"act": act, "alpha": alpha, "math": math}
    return _convolve(x, w, bias, scale, residual, out, keys)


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
    scale: Array | None = None,
    residual: Array | None = None,
    act: str | None = None,
    alpha: float | None = None,
    math: str = "fp32",
    out: Array | None = None,
) -> Array:
    """The same for a transposed convolution. w is shaped C, K / groups, kernel."""
    keys = transposed_keys(stride, padding, output_padding, groups, dilation)
    keys |= {"act": act, "alpha": alpha, "math": math}
    return _convolve(x, w, bias, scale, residual, out, keys)


def _pool(keys: Keys, x: Array, out: Array | None) -> Array:
    return _apply(OneCall(**keys), lacks_batch(x, None, keys), x, None, out)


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
    return _pool(keys | {"dilation": dilation}, x, out)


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
    return _pool(keys | {"count_pad": count_include_pad}, x, out)
