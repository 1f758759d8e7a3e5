"""The operator convoy::graph, as PyTorch's dispatcher and compilers see it.

It is a pure function, with the derivatives of the same steps in PyTorch. `part` is the text of a
Part, and `sources` are the tensors that its parameters come from.
"""

from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.autograd import forward_ad

from convoy.torch._interpret import in_pytorch
from convoy.torch._part import empty_outputs, parse
from convoy.torch._runner import runner_of

_library = torch.library.Library("convoy", "FRAGMENT")
_library.define(
    "graph(Tensor[] inputs, Tensor[] sources, str part, str math, bool frozen, float packed_cap) "
    "-> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
)
GRAPH = torch.ops.convoy.graph.default

Tensors = list[Tensor]
_BELOW_AUTOGRAD = torch._C._after_autograd_keyset
_AUTOCAST = DispatchKeySet(DispatchKey.AutocastCPU) | DispatchKeySet(DispatchKey.AutocastCUDA)


def _on_device(inputs: Tensors, sources: Tensors, *rest: Any) -> Tensors:
    return runner_of(*rest).run(inputs, sources)


def _in_pytorch(inputs: Tensors, sources: Tensors, part: str, *_: Any) -> Tensors:
    return in_pytorch(parse(part), inputs, sources)


def _on_shapes(inputs: Tensors, sources: Tensors, part: str, *_: Any) -> Tensors:
    return empty_outputs(parse(part), inputs, sources)


def _below_autograd(keys: DispatchKeySet, *arguments: Any) -> Tensors:
    with torch._C._AutoDispatchBelowAutograd():
        outputs: Tensors = GRAPH.redispatch(keys & _BELOW_AUTOGRAD, *arguments)
        return outputs


class _Recomputed(torch.autograd.Function):
    """The backward pass runs the part again in PyTorch, and differentiates that."""

    @staticmethod
    def forward(ctx: Any, keys: DispatchKeySet, rest: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.part = parse(rest[0])
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        count = len(ctx.part.inputs)
        return tuple(_below_autograd(keys, list(tensors[:count]), list(tensors[count:]), *rest))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        needed, higher = ctx.needs_input_grad[2:], torch.is_grad_enabled()
        count = len(ctx.part.inputs)
        with torch.enable_grad(), torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
            # As views, so that each gets its own share where one was computed from another.
            tensors = [t.view_as(t) for t in ctx.saved_tensors]
            outputs = zip(
                in_pytorch(ctx.part, tensors[:count], tensors[count:]), gradients, strict=True
            )
            pairs = [(y, dy) for y, dy in outputs if y.requires_grad and dy is not None]
            wanted = [t for t, is_needed in zip(tensors, needed, strict=True) if is_needed]
            ys, dys = [y for y, _ in pairs], [dy for _, dy in pairs]
            found = iter(
                torch.autograd.grad(ys, wanted, dys, create_graph=higher, allow_unused=True)
                if pairs
                else [None] * len(wanted)
            )
        return None, None, *(next(found) if is_needed else None for is_needed in needed)


def _with_autograd(keys: DispatchKeySet, inputs: Tensors, sources: Tensors, *rest: Any) -> Tensors:
    if forward_ad._current_level >= 0:
        return _in_pytorch(inputs, sources, *rest)
    if torch.is_grad_enabled() and torch._C._any_requires_grad(inputs, sources):
        return list(_Recomputed.apply(keys, rest, *inputs, *sources))
    return _below_autograd(keys, inputs, sources, *rest)


def is_cast(x: Tensor) -> bool:
    """Whether autocast would change the type of a convolution's input."""
    device = x.device.type
    eligible = torch.is_autocast_enabled(device) and x.is_floating_point()
    return eligible and x.dtype not in (torch.float64, torch.get_autocast_dtype(device))


def _with_autocast(keys: DispatchKeySet, inputs: Tensors, sources: Tensors, *rest: Any) -> Tensors:
    """As for PyTorch's convolutions. Filters are cast when they are packed."""
    if parse(rest[0]).has_filters:
        inputs = [
            x.to(torch.get_autocast_dtype(x.device.type)) if is_cast(x) else x for x in inputs
        ]
    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
        outputs: Tensors = GRAPH.redispatch(keys - _AUTOCAST, inputs, sources, *rest)
        return outputs


for _device in ("CPU", "CUDA"):
    _library.impl("graph", _on_device, _device)
    _library.impl("graph", _with_autocast, f"Autocast{_device}", with_keyset=True)
_library.impl("graph", _with_autograd, "Autograd", with_keyset=True)
# Under vmap, grad, jvp and the rest of torch.func.
_library.impl("graph", _in_pytorch, "FuncTorchDynamicLayerFrontMode")
torch.library.register_fake("convoy::graph", _on_shapes, lib=_library)
