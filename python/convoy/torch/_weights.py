"""Packed weights, which follow every change to the weights.

On a CPU each call compares a digest of their contents. On a GPU that would need the host, which a
CUDA graph's replay leaves out, so each call packs them again. A frozen layer does neither.
"""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from convoy._library import CPU, check, ffi, lib
from convoy.torch import _kept
from convoy.torch._layer import Layer, Operands, filter_of
from convoy.torch._plans import Call, Plan

# A format is worth replacing where its plan is estimated to be this much slower than the best.
_WORTH_REPACKING = 1.03
_STREAMS = 8
_HOST_SECONDS = 50e-6  # roughly what a layer costs the host, with its packing
_ALIGNMENT = 256  # as the allocator's
_VOID, _DIGEST = ffi.typeof("void *"), ffi.typeof("uint64_t *")


Packed = tuple[Plan, int, Tensor]  # with the address of its weights, and the memory that holds them


def _pack(plan: Plan, w: Tensor, address: int, stream: int) -> None:
    pointers = ffi.cast(_VOID, w.data_ptr()), ffi.cast(_VOID, address), ffi.cast(_VOID, stream)
    check(lib.convoy_pack(plan.handle, *pointers))


def _digest(call: Call, tensor: Tensor) -> int:
    digest = ffi.new(_DIGEST)
    data = ffi.cast(_VOID, tensor.data_ptr())
    check(lib.convoy_digest(call.machine, data, tensor.nbytes, digest))
    return int(digest[0])


def _stamp(layer: Layer, call: Call, w: Tensor, gain: Tensor | None) -> Any:
    """It differs whenever the packed weights would."""
    if layer.frozen:
        return _kept.identity([w] if gain is None else [w, gain]), w.stride()
    contents = _digest(call, w.contiguous(memory_format=call.w_format)), call.w_format, w.dtype
    return contents if gain is None else (contents, _digest(call, gain.contiguous()), gain.shape)


class _Held(NamedTuple):
    stamp: object
    weight_format: int
    memory: Tensor


class _Packing:
    """A layer's one packed form.

    Its format is the best for the largest input so far, or for one that keeps coming. Each change
    for the second reason doubles the wait, so sizes that take turns do not pack without end.
    """

    def __init__(self) -> None:
        self.held: _Held | None = None  # replaced whole, since another thread may be reading it
        self.longest = 0.0
        self.wanted, self.streak, self.patience = 0, 0, 2

    def choose(self, call: Call, weight_format: int) -> Plan:
        best = call.best
        held = best if best.weight_format == weight_format else call.plan_for(weight_format)
        largest = best.seconds > self.longest
        if held is not None and held.seconds <= _WORTH_REPACKING * best.seconds:
            self.streak = 0
            return held
        if held is None or largest:
            return best
        self.streak = self.streak + 1 if self.wanted == best.weight_format else 1
        self.wanted = best.weight_format
        if self.streak < self.patience:
            return held
        self.streak, self.patience = 0, 2 * self.patience
        return best


def _pack_anew(call: Call, plan: Plan, operands: Operands, stream: int) -> Tensor:
    x, w, gain = operands.x, operands.w, operands.gain
    assert w is not None
    if gain is not None or w.dtype != x.dtype:
        w = filter_of(w, gain, x.dtype)
    memory = torch.empty(plan.packed_bytes, dtype=torch.uint8, device=call.device)
    _pack(plan, w.contiguous(memory_format=call.w_format), memory.data_ptr(), stream)
    return memory


def _for_this_call(call: Call, operands: Operands, stream: int) -> Packed:
    """From pack_ahead() if that foresaw the format, and else packed here."""
    plan, w, owner = call.best, operands.w, operands.owner
    assert w is not None
    if owner is not None and call.reads_w_as_it_is:
        geometry = w.data_ptr(), w.shape, w.stride(), w.dtype
        ahead = _kept.shelf(owner).get((geometry, plan.weight_format))
        if ahead is not None:
            return plan, ahead[0], ahead[1]
        _kept.shelf(w)["latest plan", w.storage_offset()] = geometry, plan
    memory = _pack_anew(call, plan, operands, stream)
    return plan, memory.data_ptr(), memory


@functools.cache
def _side_streams(device: torch.device) -> list[torch.cuda.Stream]:
    return [torch.cuda.Stream(device) for _ in range(_STREAMS)]


def pack_ahead(weights: list[Tensor]) -> Tensor:
    """Packs each of the weights for the plan that it last met, and gives their owner.

    A packing kernel is too small to fill a GPU, so these run side by side. Where the host is the
    limit, the streams would only add to its work, and each layer is left to pack for itself.
    """
    device = weights[0].device
    owner = torch.empty(1, dtype=torch.uint8, device=device)
    jobs, size = [], 0
    for w in weights:
        geometry, plan = _kept.shelf(w).get(("latest plan", w.storage_offset()), (None, None))
        if geometry == (w.data_ptr(), w.shape, w.stride(), w.dtype) and w.device == device:
            jobs.append((w, geometry, plan, size))
            size += -(-plan.packed_bytes // _ALIGNMENT) * _ALIGNMENT
    host_bound = sum(job[2].seconds for job in jobs) < _HOST_SECONDS * len(jobs)
    if not jobs or (host_bound and not _kept.is_capturing(owner)):
        return owner

    memory, shelf = torch.empty(size, dtype=torch.uint8, device=device), _kept.shelf(owner)
    current, sides = torch.cuda.current_stream(device), _side_streams(device)[: len(jobs)]
    start, streams = current.record_event(), [side.cuda_stream for side in sides]
    for side in sides:
        side.wait_event(start)
    try:
        for turn, (w, geometry, plan, offset) in enumerate(reversed(jobs)):  # large ones first
            address = memory.data_ptr() + offset
            _pack(plan, w, address, streams[turn % len(streams)])
            shelf[geometry, plan.weight_format] = address, memory
    finally:
        for side in sides:
            current.wait_stream(side)
    return owner


def packed(layer: Layer, call: Call, operands: Operands, stream: int) -> Packed:
    """The plan to run, and the present weights in its format."""
    if call.index != CPU and not layer.frozen:
        return _for_this_call(call, operands, stream)
    _, w, _, _, _, gain, owner = operands
    assert w is not None
    owner = w if owner is None else owner
    shelf = _kept.shelf(owner)
    key = owner.storage_offset(), call.filter_key
    packing = shelf.get(key) or shelf.setdefault(key, _Packing())
    stamp, held = _stamp(layer, call, w, gain), packing.held
    if held is not None and held.stamp != stamp:
        held = None

    if _kept.is_capturing(w):
        plan = held and call.plan_for(held.weight_format)
        if not held or not plan or plan.seconds > _WORTH_REPACKING * call.best.seconds:
            return _for_this_call(call, operands, stream)
        _kept.hold_for_replays(owner, held.memory)
    else:
        plan = packing.choose(call, held.weight_format) if held else call.best
        packing.longest = max(packing.longest, call.best.seconds)
        if not held or plan.weight_format != held.weight_format:
            memory = _kept.lasting_copy(_pack_anew(call, plan, operands, stream))
            held = packing.held = _Held(stamp, plan.weight_format, memory)
    return plan, held.memory.data_ptr(), held.memory
