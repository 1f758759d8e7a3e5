"""Reads calls of ATen operators as Convoy's layers and activations."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import is_concrete_int
from torch.nn import functional

from convoy.torch._layer import DTYPES, Axes, Layer

aten = torch.ops.aten


class Unsupported(Exception):
    """A step that stays in PyTorch. Any message says why, and what the user can do."""


def operators(*names: str) -> set[Any]:
    """With their in-place forms."""
    return {getattr(aten, n) for name in names for n in (name, f"{name}_") if hasattr(aten, n)}


def name_of(op: OpOverload) -> str:
    """The same for its in-place form."""
    return str(op.overloadpacket.__name__.removesuffix("_"))


def _by_rank(name: str, op: str) -> dict[Any, tuple[str, int]]:
    names = {rank: name.format(rank) for rank in (1, 2, 3)}
    return {getattr(aten, n): (op, rank) for rank, n in names.items() if hasattr(aten, n)}


# Every operator that slides a window, with Convoy's op and the rank; 0 where the arguments say.
WINDOWS: dict[Any, tuple[str, int]] = {
    aten.convolution: ("conv", 0),
    aten._convolution: ("conv", 0),
    **_by_rank("conv{}d", "conv"),
    **_by_rank("conv_transpose{}d", "transposed"),
    **_by_rank("max_pool{}d", "maxpool"),
    **_by_rank("max_pool{}d_with_indices", "maxpool"),
    **_by_rank("adaptive_max_pool{}d", "maxpool"),
    **_by_rank("avg_pool{}d", "avgpool"),
    **_by_rank("adaptive_avg_pool{}d", "avgpool"),
    **_by_rank("_adaptive_avg_pool{}d", "avgpool"),
    **_by_rank("fractional_max_pool{}d", "fractional"),
}
# PyTorch's own functions for each operator, by identity. They take its arguments in its order.
FUNCTIONS: dict[Any, Any] = {
    function: getattr(packet, "input" if "input" in packet.overloads() else "default")
    for packet in WINDOWS
    for function in (
        getattr(torch, packet.__name__, None),
        getattr(functional, packet.__name__, None),
        getattr(functional, f"{packet.__name__}_with_indices", None),
        packet,
        *(getattr(packet, overload) for overload in packet.overloads()),
    )
    if function is not None
}
NORMS = {
    aten.batch_norm,
    aten.native_batch_norm,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_no_training,
}
# Operators whose type autocast may change.
CASTING = {*WINDOWS, *operators("linear", "prelu", "group_norm", "instance_norm", "layer_norm")}
ARITHMETIC = {
    **{name: name for name in ("add", "subtract", "multiply", "divide")},
    **{"sub": "subtract", "rsub": "subtract", "mul": "multiply"},
    **{"div": "divide", "true_divide": "divide"},
}
DROPOUTS = "dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"
RESHAPES = (  # they keep the order of the elements
    *("view", "_unsafe_view", "view_as", "reshape", "reshape_as"),
    *("flatten", "unflatten", "squeeze", "unsqueeze"),
)
ACTIVATIONS = {
    getattr(aten, name + suffix): name
    for name in (
        *("relu", "relu6", "hardtanh", "leaky_relu", "elu", "gelu", "silu", "mish"),
        *("sigmoid", "tanh", "hardsigmoid", "hardswish"),
    )
    for suffix in ("", "_")
}

INDICES = "its indices are used, and Convoy gives none"
NOT_PLAIN = "its tensors are of a subclass, sparse, nested or under a transform"
DIVISOR = "it has a divisor of its own; multiplying afterwards would bring it in"
OTHER_POOLING = "Convoy has only max and average pooling over fixed windows"


def wrong_type(dtype: torch.dtype) -> str:
    advice = "; float() would bring it in" if dtype == torch.float64 else ""
    return f"it is {dtype}, and Convoy takes float32, float16 and bfloat16{advice}"


def wrong_device(device: torch.device) -> str:
    return f"it is on {device.type}, and Convoy runs on CPUs and CUDA GPUs"


def adapts(sizes: object) -> str:
    return f"it adapts its window to an output of {sizes}; a pooling of fixed size would run"


def constants(given: Any) -> Axes:
    values = given if isinstance(given, Sequence) else [given]
    if not all(isinstance(v, int | torch.SymInt) and is_concrete_int(v) for v in values):
        raise Unsupported("its window, stride or padding changes with the size of the input")
    return tuple(map(int, values))


def _axes(given: Any, rank: int) -> Axes:
    values = constants(given)
    if len(values) not in (1, rank):
        raise Unsupported(f"{values} are not {rank} axes")
    return values * (rank // len(values))


def _convolution(op: str, rank: int, a: dict[str, Any], w: Tensor) -> Layer:
    op, rank = "transposed" if a.get("transposed") else op, rank or w.dim() - 2
    if rank not in (1, 2, 3) or w.dim() != rank + 2:
        raise Unsupported(f"its weights have {w.dim()} axes")
    stride, dilation = _axes(a["stride"], rank), _axes(a["dilation"], rank)
    if a["padding"] == "same" and set(stride) == {1}:
        spans = [d * (k - 1) for d, k in zip(dilation, constants(w.shape[2:]), strict=True)]
        pad, pad_end = tuple(s // 2 for s in spans), tuple(s - s // 2 for s in spans)
    else:
        pad = pad_end = _axes(0 if a["padding"] == "valid" else a["padding"], rank)
    extra = _axes(a["output_padding"] if op == "transposed" else 0, rank)
    return Layer(op, (), stride, pad, pad_end, dilation, extra, constants(a["groups"])[0])


def _pooling(op: str, rank: int, a: dict[str, Any], x: Tensor) -> Layer:
    ones, zeros = (1,) * rank, (0,) * rank
    if op == "fractional":
        raise Unsupported(OTHER_POOLING)
    if "output_size" in a:
        sizes = a["output_size"] if isinstance(a["output_size"], Sequence) else [a["output_size"]]
        if not all(isinstance(size, int) and size == 1 for size in sizes):
            raise Unsupported(adapts(tuple(sizes)))
        return Layer(op, (), ones, zeros, zeros, ones, zeros)
    if a.get("divisor_override") is not None:
        raise Unsupported(DIVISOR)
    if rank == 1 and not x.is_contiguous():
        raise Unsupported("its input is strided, so PyTorch's layout varies; call contiguous()")
    kernel, pad = _axes(a["kernel_size"], rank), _axes(a["padding"], rank)
    if any(2 * p > k for p, k in zip(pad, kernel, strict=True)):
        raise Unsupported("it is padded by over half its window")
    stride = kernel if a["stride"] in (None, [], ()) else _axes(a["stride"], rank)
    layer = Layer(op, kernel, stride, pad, pad, _axes(a.get("dilation", 1), rank), zeros)
    return layer._replace(ceil_mode=a["ceil_mode"], count_pad=a.get("count_include_pad", False))


def window(
    op: OpOverload, a: dict[str, Any], x: Tensor, w: Tensor | None, dtype: torch.dtype
) -> Layer:
    """The layer for a call of one of WINDOWS that computes in `dtype`."""
    if a.get("out") is not None:
        raise Unsupported("it writes to `out`")
    if dtype not in DTYPES:
        raise Unsupported(wrong_type(dtype))
    if x.device.type not in ("cpu", "cuda"):
        raise Unsupported(wrong_device(x.device))
    name, rank = WINDOWS[op.overloadpacket]
    return _pooling(name, rank, a, x) if w is None else _convolution(name, rank, a, w)


def number(given: Any) -> float | None:
    """Dynamo makes a symbol of a float that has differed between two calls, or two models. This
    ties the capture to its present value, unless that comes from a tensor."""
    if isinstance(given, torch.SymFloat):
        return None if given.node.hint is None else float(given)
    return float(given) if isinstance(given, int | float) else None


def arithmetic(op: OpOverload, a: dict[str, Any]) -> tuple[str, Any, Any] | None:
    """The graph's kind of node, and its two operands."""
    name = name_of(op)
    if name not in ARITHMETIC or number(a.get("alpha", 1)) != 1 or a.get("rounding_mode"):
        return None
    first, second = ("other", "self") if name == "rsub" else ("self", "other")
    return ARITHMETIC[name], a[first], a[second]


def activation(op: OpOverload, a: dict[str, Any]) -> tuple[str, float] | None:
    """Convoy's act and alpha."""
    name = ACTIVATIONS.get(op.overloadpacket)
    if name == "hardtanh":
        return ("relu6", 0.0) if (number(a["min_val"]), number(a["max_val"])) == (0, 6) else None
    if name in ("leaky_relu", "elu"):
        alpha = number(a["alpha" if name == "elu" else "negative_slope"])
        unscaled = all(number(a.get(key, 1)) == 1 for key in ("scale", "input_scale"))
        return (name, alpha) if alpha and unscaled else None  # to the library, 0 means its default
    if name == "gelu" and a["approximate"] == "tanh":
        return "gelu_tanh", 0.0
    return (name, 0.0) if name else None
