"""What a convolution or pooling computes: its arguments, the shape and layout of y, and the same in
PyTorch. Sizes may be a compiler's symbols throughout."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

DTYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
Axes = tuple[int, ...]


class Layer(NamedTuple):
    """A convolution or pooling, with fields named after the keys of docs/problems.md."""

    op: str
    kernel: Axes  # of a pooling; empty for a global one
    stride: Axes
    pad: Axes
    pad_end: Axes
    dilation: Axes
    output_padding: Axes
    groups: int = 1
    pad_mode: str = "zeros"
    ceil_mode: bool = False
    count_pad: bool = False
    math: str = "fp32"

    @property
    def rank(self) -> int:
        return len(self.stride)


def _looks_channels_last(tensor: Tensor) -> bool:
    """As PyTorch judges it: the strides grow from the channels through W, H and D to the batch."""
    shape, strides = tensor.shape, tensor.stride()
    least = strides[1]
    for axis in (1, *range(len(shape) - 1, 1, -1)):
        if strides[axis] < least:
            return False
        least = strides[axis] * shape[axis]
    return bool(strides[1] != 0 and least != strides[1] and strides[0] >= least)


def memory_format(layer: Layer, x: Tensor, w: Tensor | None) -> torch.memory_format:
    """The layout that PyTorch gives y, on which a later view() may rely. x has its batch."""
    if layer.rank > 1 and (_looks_channels_last(x) or (w is not None and _looks_channels_last(w))):
        return torch.channels_last if layer.rank == 2 else torch.channels_last_3d
    return torch.contiguous_format


def with_batch(layer: Layer, tensor: Tensor) -> Tensor:
    return tensor if tensor.dim() == layer.rank + 2 else tensor.unsqueeze(0)


def output_shape(layer: Layer, x: Sequence[int], w: Sequence[int] | None) -> list[int]:
    """The library's rule again, in arithmetic that symbols allow. x has its batch."""
    transposed = layer.op == "transposed"
    shape: list[Any] = [x[0], x[1] if w is None else w[1] * layer.groups if transposed else w[0]]
    if w is None and not layer.kernel:
        return shape + [1] * layer.rank
    for axis, size in enumerate(x[2:]):
        stride, before = layer.stride[axis], layer.pad[axis]
        pads = before + layer.pad_end[axis]
        extent = layer.dilation[axis] * ((layer.kernel[axis] if w is None else w[axis + 2]) - 1) + 1
        if transposed:
            shape.append((size - 1) * stride - pads + extent + layer.output_padding[axis])
        elif layer.ceil_mode:
            # The last window must also start before the padding at the end.
            beyond = min(pads - extent + stride - 1, before - 1)
            shape.append((size + beyond) // stride + 1)
        else:
            shape.append((size + pads - extent) // stride + 1)
    return shape


def window_in_pytorch(layer: Layer, x: Tensor, w: Tensor | None) -> Tensor:
    if w is not None:
        pad = layer.pad
        if layer.pad_mode != "zeros" or pad != layer.pad_end:
            sides = [n for pair in zip(pad[::-1], layer.pad_end[::-1], strict=True) for n in pair]
            x = functional.pad(x, sides, layer.pad_mode.replace("zeros", "constant"))
            pad = (0,) * layer.rank
        geometry = layer.stride, pad, layer.dilation, layer.op == "transposed"
        return torch.convolution(x, w, None, *geometry, layer.output_padding, layer.groups)
    name = f"{layer.op.removesuffix('pool')}_pool{layer.rank}d"
    window: tuple[Any, ...] = layer.kernel, layer.stride, layer.pad
    if not layer.kernel:
        name, window = f"adaptive_{name}", (1,)
    elif layer.op == "maxpool":
        window += layer.dilation, layer.ceil_mode
    else:
        window += layer.ceil_mode, layer.count_pad
    y: Tensor = getattr(functional, name)(x, *window)
    return y
