"""Packed weights that are kept between calls, and follow every change to their sources.

On a CPU each call compares a digest of the sources' contents. A frozen part looks only at their
addresses and versions.
"""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from convoy._graph import GraphPlan, digest
from convoy.torch import _kept
from convoy.torch._memory import Workspaces, allocate
from convoy.torch._plans import Call, Network

# A format is worth replacing where its plan is estimated to be this much slower than the best.
_WORTH_REPACKING = 1.03
_address = Tensor.data_ptr


def span_of(tensor: Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return (1 + sum((size - 1) * stride for size, stride in steps)) * tensor.element_size()


def stamp_of(call: Call, sources: Sequence[Tensor], spans: "array[int]", frozen: bool) -> object:
    """It differs whenever the packed weights would."""
    if frozen:
        return _kept.identity(sources)
    return digest(call.machine, map(_address, sources), spans)


def pack(
    call: Call, plan: GraphPlan, sources: Sequence[Tensor], packed: int, workspace: int, stream: int
) -> None:
    parameters = call.network.parameters(sources)
    plan.pack(map(_address, parameters), packed, workspace, stream)


class Packed(NamedTuple):
    stamp: object
    network: Network
    plan: GraphPlan
    memory: Tensor


class Packing:
    """A part's one packed form.

    Its format is the best for the largest input so far, or for one that keeps coming. Each change
    for the second reason doubles the wait, so sizes that take turns do not pack without end.
    """

    def __init__(self) -> None:
        self.held: Packed | None = None  # replaced whole, since another thread may be reading it
        self.workspaces = Workspaces.shared()
        self.longest = 0.0
        self.wanted, self.streak, self.patience = 0, 0, 2

    def current(self, call: Call, stamp: object) -> Packed | None:
        held = self.held
        return held if held and held.network is call.network and held.stamp == stamp else None

    def choose(self, call: Call, packed: Packed | None) -> GraphPlan:
        best = call.best
        largest, self.longest = best.seconds > self.longest, max(self.longest, best.seconds)
        held = suitable = packed and call.plan_like(packed.plan)
        if suitable and suitable.seconds <= _WORTH_REPACKING * best.seconds:
            self.streak = 0
            return suitable
        if not held or largest:
            return best
        self.streak = self.streak + 1 if self.wanted == best.weight_format else 1
        self.wanted = best.weight_format
        if self.streak < self.patience:
            return held
        self.streak, self.patience = 0, 2 * self.patience
        return best

    def for_replays(self, call: Call, stamp: object) -> tuple[GraphPlan, Tensor] | None:
        """While a CUDA graph is recorded nothing runs, so only what is packed already can serve."""
        packed = self.current(call, stamp)
        plan = packed and call.plan_like(packed.plan)
        if packed and plan and plan.seconds <= _WORTH_REPACKING * call.best.seconds:
            return plan, packed.memory
        return None

    def update(
        self, call: Call, stamp: object, sources: Sequence[Tensor], stream: int
    ) -> tuple[GraphPlan, Tensor]:
        """The plan to run, and the present weights in its format."""
        packed = self.current(call, stamp)
        plan = self.choose(call, packed)
        if not packed or plan.weight_format != packed.plan.weight_format:
            if call.device.type == "cpu":  # on a GPU, another stream may still be reading it
                self.held = packed = None
            memory = allocate(plan.packed_bytes, call.device)
            workspace = allocate(plan.workspace_bytes, call.device)
            pack(call, plan, sources, _address(memory), _address(workspace), stream)
            packed = self.held = Packed(stamp, call.network, plan, _kept.lasting_copy(memory))
        return plan, packed.memory
