"""What the operators do on real tensors."""

import struct
import threading
from typing import Any

import torch
from torch import Tensor

from convoy._library import CPU, DeclinedError, InvalidError, Settings, check, ffi, lib
from convoy.torch import _kept, _weights
from convoy.torch._layer import Layer, Operands, empty_output, in_pytorch, with_batch
from convoy.torch._plans import Call, fits

_MOST_CALLS = 8192
# A call has microseconds to spend. So convoy_run_args, up to its stream, is written as ten words.
_WORDS = struct.Struct("10N")
_ARGS, _ARGS_SIZE = ffi.typeof("convoy_run_args *"), _WORDS.size
_run, _from_buffer, _pack_args = lib.convoy_run, ffi.from_buffer, _WORDS.pack

_calls: dict[object, Call | None] = {}
_scratch = threading.local()


def _call_for(layer: Layer, operands: Operands) -> Call | None:
    """None where the library does not take the layer."""
    geometry = [
        None if t is None else (t.shape, t.stride(), t.dtype, t.device) for t in operands[:6]
    ]
    threads = torch.get_num_threads()
    key = (layer, threads, Settings.generation, *geometry)
    try:
        return _calls[key]
    except KeyError:
        pass
    try:
        call = Call(layer, operands, threads) if fits(layer, operands) else None
    except (InvalidError, DeclinedError):
        call = None
    if len(_calls) >= _MOST_CALLS:
        _calls.clear()
    _calls[key] = call
    return call


def _workspace(call: Call, size: int) -> Tensor:
    """On a GPU the allocator knows when a stream is done with it."""
    if call.index != CPU:
        return torch.empty(size, dtype=torch.uint8, device=call.device)
    if getattr(_scratch, "size", -1) < size:
        _scratch.size, _scratch.memory = size, torch.empty(size, dtype=torch.uint8, device="cpu")
    memory: Tensor = _scratch.memory
    return memory


def _in_pytorch(layer: Layer, operands: Operands) -> Tensor:
    """In the layout that the fake kernel promises."""
    y = in_pytorch(layer, operands)
    return empty_output(layer, operands.x, operands.w).copy_(y) if fits(layer, operands) else y


def run_layer(layer: Layer, operands: Operands) -> Tensor:
    call = _call_for(layer, operands)
    if call is None:
        return _in_pytorch(layer, operands)
    x, w, scale, bias, residual, _, _ = operands
    y = x.new_empty_strided(call.y_shape, call.y_strides)
    if call.copies_x:
        x = with_batch(layer, x).contiguous(memory_format=call.x_format)
    if call.copies_residual and residual is not None:
        residual = torch.empty_like(y).copy_(residual)
    if call.copies_terms:
        scale, bias = (t if t is None else t.float().contiguous() for t in (scale, bias))

    stream = 0 if call.index == CPU else torch._C._cuda_getCurrentRawStream(call.index)
    plan, packed, _memory = (
        (call.best, 0, None) if w is None else _weights.packed(layer, call, operands, stream)
    )
    workspace = _workspace(call, plan.workspace_bytes) if plan.workspace_bytes else None
    args = _pack_args(
        _ARGS_SIZE,
        x.data_ptr(),
        packed,
        0 if scale is None else scale.data_ptr(),
        0 if bias is None else bias.data_ptr(),
        0 if residual is None else residual.data_ptr(),
        y.data_ptr(),
        0 if workspace is None else workspace.data_ptr(),
        plan.workspace_bytes,
        stream,
    )
    check(_run(plan.handle, _from_buffer(_ARGS, args)))
    return y


def fold_in_pytorch(
    bias: list[Tensor],
    mean: list[Tensor],
    variance: list[Tensor],
    gamma: list[Tensor],
    beta: list[Tensor],
    eps: float,
) -> Tensor:
    """The scales of many layers, if they have batch norms, and then their biases, in float32.

    Each list has a tensor for every layer, or none. A few kernels serve all the layers.
    """
    given = [bias, mean, variance, gamma, beta]
    joined = torch.cat([t for tensors in given for t in tensors]).float()
    if not mean:
        return joined
    rows = iter(joined.view(sum(map(bool, given)), -1).unbind())
    b, m, v, g, shift = (next(rows) if tensors else None for tensors in given)
    assert m is not None and v is not None
    scale = (v + eps).rsqrt() if g is None else g / (v + eps).sqrt()
    centre = m if b is None else m - b
    offset = -centre * scale if shift is None else torch.addcmul(shift, centre, scale, value=-1)
    return torch.cat([scale, offset])


def run_fold(*arguments: Any) -> Tensor:
    *lists, eps, frozen = arguments
    if not frozen:
        return fold_in_pytorch(*arguments[:-1])
    tensors = [t for given in lists for t in given]
    owner, stamp = tensors[0], _kept.identity(tensors)
    shelf, key = _kept.shelf(owner), (owner.storage_offset(), eps, *map(len, lists))
    held: tuple[object, Tensor] | None = shelf.get(key)
    capturing = _kept.is_capturing(owner)
    if held is None or held[0] != stamp:
        if capturing:
            return fold_in_pytorch(*arguments[:-1])
        held = shelf[key] = stamp, _kept.lasting_copy(fold_in_pytorch(*arguments[:-1]))
    if capturing:
        _kept.hold_for_replays(owner, held[1])
    return held[1].clone()  # a compiler reuses the memory of a result
