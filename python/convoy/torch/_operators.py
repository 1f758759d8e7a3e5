"""Convoy's operators, as PyTorch's dispatcher and compilers see them.

convoy::layer is a fused layer, and convoy::fold gives many layers their scales and biases. Both are
pure functions, with the derivatives of the same steps in PyTorch. convoy::pack only saves time: a
layer whose `owner` is its result may find its weights packed already.
"""

from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.autograd import forward_ad

from convoy.torch._kernels import fold_in_pytorch, run_fold, run_layer
from convoy.torch._layer import Layer, Operands, empty_output, in_pytorch
from convoy.torch._plans import fits
from convoy.torch._weights import pack_ahead

_library = torch.library.Library("convoy", "DEF")
_library.define(
    "layer(Tensor x, Tensor? w, Tensor? scale, Tensor? bias, Tensor? residual, Tensor? gain, "
    "Tensor? owner, str op, int[] kernel, int[] stride, int[] pad, int[] pad_end, int[] dilation, "
    "int[] output_padding, int groups, str pad_mode, bool ceil_mode, bool count_pad, str act, "
    "float alpha, str math, bool frozen) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
)
_library.define(
    "fold(Tensor[] bias, Tensor[] mean, Tensor[] variance, Tensor[] gamma, Tensor[] beta, "
    "float eps, bool frozen) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
_library.define("pack(Tensor[] weights) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
PACK = torch.ops.convoy.pack.default
LAYER, FOLD = torch.ops.convoy.layer.default, torch.ops.convoy.fold.default

_TENSORS = len(Operands._fields)
_BELOW_AUTOGRAD = torch._C._after_autograd_keyset
_DEVICES = DispatchKey.CPU, DispatchKey.CUDA
_plain: dict[int, bool] = {}
_AUTOCAST = DispatchKeySet(DispatchKey.AutocastCPU) | DispatchKeySet(DispatchKey.AutocastCUDA)


def split_arguments(arguments: tuple[Any, ...]) -> tuple[Layer, Operands]:
    """The operator takes lists where a layer has tuples."""
    rest = arguments[_TENSORS:]
    layer = tuple.__new__(Layer, (rest[0], *map(tuple, rest[1:7]), *rest[7:]))
    return layer, tuple.__new__(Operands, arguments[:_TENSORS])


def _layer_on_device(*arguments: Any) -> Tensor:
    return run_layer(*split_arguments(arguments))


def _layer_in_pytorch(*arguments: Any) -> Tensor:
    return in_pytorch(*split_arguments(arguments))


def _layer_on_shapes(*arguments: Any) -> Tensor:
    layer, operands = split_arguments(arguments)
    if fits(layer, operands):
        return empty_output(layer, operands.x, operands.w)
    return in_pytorch(layer, operands)


def _is_plain(keys: DispatchKeySet) -> bool:
    """Whether only a device's kernel is left. Calling that at once saves a second trip through the
    dispatcher, which costs more than a launch."""
    bits = keys.raw_repr()
    if bits not in _plain:
        _plain[bits] = keys & _BELOW_AUTOGRAD in map(DispatchKeySet, _DEVICES)
    return _plain[bits]


def _layer_below_autograd(keys: DispatchKeySet, arguments: tuple[Any, ...]) -> Tensor:
    if _is_plain(keys):
        return run_layer(*split_arguments(arguments))
    with torch._C._AutoDispatchBelowAutograd():
        y: Tensor = LAYER.redispatch(keys & _BELOW_AUTOGRAD, *arguments)
        return y


class _Recomputed(torch.autograd.Function):
    """The backward pass runs the layer again in PyTorch, and differentiates that."""

    @staticmethod
    def forward(ctx: Any, keys: DispatchKeySet, rest: tuple[Any, ...], *tensors: Any) -> Tensor:
        ctx.layer = split_arguments((*tensors, *rest))[0]
        ctx.save_for_backward(*tensors)
        return _layer_below_autograd(keys, (*tensors, *rest))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        needed, higher = ctx.needs_input_grad[2:], torch.is_grad_enabled()
        with torch.enable_grad(), torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
            # As views, so that each gets its own share where one was computed from another.
            tensors = [t if t is None else t.view_as(t) for t in ctx.saved_tensors]
            y = in_pytorch(ctx.layer, Operands._make(tensors))
            wanted: list[Any] = [
                t for t, is_needed in zip(tensors, needed, strict=True) if is_needed
            ]
            found = iter(
                torch.autograd.grad(y, wanted, gradient, create_graph=higher, allow_unused=True)
                if y.requires_grad
                else [None] * len(wanted)
            )
        return None, None, *(next(found) if is_needed else None for is_needed in needed)


def _layer_with_autograd(keys: DispatchKeySet, *arguments: Any) -> Tensor:
    if forward_ad._current_level >= 0:
        return _layer_in_pytorch(*arguments)
    if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments[:_TENSORS]):
        y: Tensor = _Recomputed.apply(keys, arguments[_TENSORS:], *arguments[:_TENSORS])
        return y
    return _layer_below_autograd(keys, arguments)


def is_cast(x: Tensor) -> bool:
    """Whether autocast would change the type of a convolution's input."""
    device = x.device.type
    eligible = torch.is_autocast_enabled(device) and x.is_floating_point()
    return eligible and x.dtype not in (torch.float64, torch.get_autocast_dtype(device))


def _layer_with_autocast(keys: DispatchKeySet, x: Tensor, w: Tensor | None, *rest: Any) -> Tensor:
    """As for PyTorch's convolutions. The kernel casts w, and keeps what it packs from that."""
    if w is not None and is_cast(x):
        x = x.to(torch.get_autocast_dtype(x.device.type))
    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
        y: Tensor = LAYER.redispatch(keys - _AUTOCAST, x, w, *rest)
        return y


def _fold_in_pytorch(*arguments: Any) -> Tensor:
    return fold_in_pytorch(*arguments[:-1])


def _fold_on_shapes(bias: list[Tensor], mean: list[Tensor], *rest: Any) -> Tensor:
    channels = sum(t.shape[0] for t in mean or bias)
    return (mean or bias)[0].new_empty(channels * (2 if mean else 1), dtype=torch.float32)


def _fold_with_autograd(keys: DispatchKeySet, *arguments: Any) -> Tensor:
    recorded = torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments)
    if recorded or forward_ad._current_level >= 0:
        return _fold_in_pytorch(*arguments)
    if _is_plain(keys):
        return run_fold(*arguments)
    with torch._C._AutoDispatchBelowAutograd():
        terms: Tensor = FOLD.redispatch(keys & _BELOW_AUTOGRAD, *arguments)
        return terms


def _pack_nothing(weights: list[Tensor]) -> Tensor:
    return torch.empty(1, dtype=torch.uint8, device=weights[0].device)


for _device in ("CPU", "CUDA"):
    _library.impl("layer", _layer_on_device, _device)
    _library.impl("layer", _layer_with_autocast, f"Autocast{_device}", with_keyset=True)
    _library.impl("fold", run_fold, _device)
_library.impl("layer", _layer_with_autograd, "Autograd", with_keyset=True)
_library.impl("fold", _fold_with_autograd, "Autograd", with_keyset=True)
_library.impl("pack", pack_ahead, "CUDA")
_library.impl("pack", _pack_nothing, "CPU")
_library.impl("pack", torch.library.fallthrough_kernel, "Autograd")
# Under vmap, grad, jvp and the rest of torch.func.
_library.impl("layer", _layer_in_pytorch, "FuncTorchDynamicLayerFrontMode")
_library.impl("fold", _fold_in_pytorch, "FuncTorchDynamicLayerFrontMode")
_library.impl("pack", _pack_nothing, "FuncTorchDynamicLayerFrontMode")
torch.library.register_fake("convoy::pack", _pack_nothing, lib=_library)
torch.library.register_fake("convoy::layer", _layer_on_shapes, lib=_library)
torch.library.register_fake("convoy::fold", _fold_on_shapes, lib=_library)
