"""Runs a part on real tensors, with one call of the library.

A small network has microseconds to spend here and hundreds of parameters, so no usual call loops
over them in Python.
"""

import functools
from array import array
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch._C._dynamo.guards import TensorGuards

from convoy._graph import GraphPlan
from convoy._library import CPU, DeclinedError, InvalidError, Settings
from convoy.torch import _kept, _weights
from convoy.torch._interpret import in_pytorch
from convoy.torch._layer import DTYPES
from convoy.torch._memory import Workspaces
from convoy.torch._options import Options
from convoy.torch._part import Part, empty_outputs, parse
from convoy.torch._plans import Call, Network, input_shapes

_MOST_CALLS = 512
_ALIGNMENT = 256  # as the GPU allocator's
_address = Tensor.data_ptr


def is_plain(tensor: Tensor) -> bool:
    return type(tensor) in (Tensor, nn.Parameter) and (
        tensor.layout is torch.strided
        and (tensor.is_cpu or tensor.is_cuda)
        and not (tensor.is_neg() or tensor.is_nested)
    )


def _geometry(tensors: Sequence[Tensor]) -> tuple[object, ...]:
    return tuple([(t.shape, t.stride(), t.dtype, t.device) for t in tensors])


class _Sources:
    """What is known of sources of one geometry, whatever their values."""

    def __init__(self, sources: Sequence[Tensor]) -> None:
        self.spans = array("Q", map(_weights.span_of, sources))
        self.owner = max(range(len(sources)), key=self.spans.__getitem__, default=0)
        self.networks: dict[object, Network] = {}


@functools.lru_cache(4096)
def _shared_sources(program: str, math: str, geometry: object) -> list[_Sources]:
    """Empty at first."""
    return []


class Runner:
    def __init__(self, part: Part, options: Options) -> None:
        self.part, self.options = part, options
        self._recent: dict[object, tuple[TensorGuards, _Sources]] = {}
        self._calls: dict[object, Call | None] = {}

    def recall(self, sources: Sequence[Tensor]) -> _Sources | None:
        """If they are plain, and just like some of an earlier call."""
        recent = self._recent.get(sources[0].shape if sources else None)
        return recent[1] if recent and recent[0].check(*sources) else None

    def _learn(self, sources: Sequence[Tensor]) -> _Sources:
        shared = _shared_sources(self.part.program, self.options.math, _geometry(sources))
        if not shared:
            shared.append(_Sources(sources))
        if all(map(is_plain, sources)):
            if len(self._recent) >= _MOST_CALLS:
                self._recent.clear()
            guards = TensorGuards(*sources, dynamic_dims_sizes=None, dynamic_dims_strides=None)
            self._recent[sources[0].shape if sources else None] = guards, shared[0]
        return shared[0]

    def _new_call(
        self, known: _Sources, inputs: Sequence[Tensor], sources: Sequence[Tensor]
    ) -> Call | None:
        """None where the library does not take these tensors."""
        part, x = self.part, inputs[0]
        if x.dtype not in DTYPES or any(t.dtype != x.dtype for t in inputs):
            return None
        if any(t.device != x.device or not t.numel() for t in (*inputs, *sources)):
            return None
        try:
            key = x.dtype, *(shape[1] for shape in input_shapes(part, inputs))
            if key not in known.networks:
                with torch.no_grad():
                    parameters = part.parameter_tensors(sources)
                known.networks[key] = Network(part, self.options.math, inputs, parameters)
            return Call(known.networks[key], part, self.options, inputs)
        except (InvalidError, DeclinedError):
            return None

    def call_for(
        self, known: _Sources, inputs: Sequence[Tensor], sources: Sequence[Tensor]
    ) -> Call | None:
        key = known, torch.get_num_threads(), Settings.generation, _geometry(inputs)
        try:
            return self._calls[key]
        except KeyError:
            pass
        if len(self._calls) >= _MOST_CALLS:
            self._calls.clear()
        call = self._calls[key] = self._new_call(known, inputs, sources)
        return call

    def _kept_weights(
        self, call: Call, known: _Sources, sources: Sequence[Tensor], stream: int
    ) -> tuple[GraphPlan, Tensor] | None:
        owner = sources[known.owner]
        shelf = _kept.shelf(owner)
        key = self.part.program, self.options, call.network.dtype, owner.storage_offset()
        packing: _weights.Packing = shelf.get(key) or shelf.setdefault(key, _weights.Packing())
        stamp = _weights.stamp_of(call, sources, known.spans, self.options.frozen)
        if not _kept.is_capturing(owner):
            return packing.update(call, stamp, sources, stream)
        found = packing.for_replays(call, stamp)
        if found:
            _kept.hold_for_replays(owner, found[1])
        return found

    def _in_pytorch(self, inputs: Sequence[Tensor], sources: Sequence[Tensor]) -> list[Tensor]:
        """In new memory, with the strides that the fake kernel promises."""
        results = in_pytorch(self.part, inputs, sources)
        return [*map(Tensor.copy_, empty_outputs(self.part, inputs, sources), results)]

    def run(
        self, inputs: Sequence[Tensor], sources: Sequence[Tensor], known: _Sources | None = None
    ) -> list[Tensor]:
        known = known or self.recall(sources) or self._learn(sources)
        call = self.call_for(known, inputs, sources)
        if call is None:
            return self._in_pytorch(inputs, sources)
        x, on_cpu = inputs[0], call.index == CPU
        outputs = [x.new_empty_strided(*geometry) for geometry in call.tensors]
        if call.copied:
            inputs = [t.contiguous() if i in call.copied else t for i, t in enumerate(inputs)]
        stream = 0 if on_cpu else torch._C._cuda_getCurrentRawStream(call.index)

        kept = None
        if sources and not call.always_packs:
            kept = self._kept_weights(call, known, sources, stream)
        plan = kept[0] if kept else call.best
        offset = -(-plan.workspace_bytes // _ALIGNMENT) * _ALIGNMENT
        size = offset + (0 if kept else plan.packed_bytes) + _ALIGNMENT
        # On a GPU, the allocator knows when a stream is done with its memory.
        pool = Workspaces.shared() if on_cpu else None
        memory = pool.take(size) if pool else x.new_empty(size, dtype=torch.uint8)
        workspace = _address(memory)
        packed = _address(kept[1]) if kept else workspace + offset
        if not kept and plan.packed_bytes:
            _weights.pack(call, plan, sources, packed, workspace, stream)
        plan.run(map(_address, (*inputs, *outputs)), packed, workspace, stream)
        if pool:
            pool.give_back(memory)
        return outputs


@functools.lru_cache(1024)
def runner_of(part: str, math: str, frozen: bool, packed_cap: float) -> Runner:
    return Runner(parse(part), Options(math, frozen, packed_cap))
