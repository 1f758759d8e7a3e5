"""Notices changes to what a module holds: during a trace, and between a trace and a call."""

import collections
import itertools
import logging
import operator
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor

_CONTAINERS = (dict, list, set, collections.deque, tuple)
# nn.Module's own attributes that cannot change what forward() gives.
_BOOKKEEPING = frozenset(vars(nn.Module())) - {
    "_modules",
    "_parameters",
    "_buffers",
    "_forward_hooks",
    "_forward_pre_hooks",
    "training",
}
_LONGEST_WATCHED = 1024  # a vocabulary would take longer to compare than a layer takes to run
_version = operator.attrgetter("_version")


def _is_record(value: object) -> bool:
    shared = callable(value) or isinstance(value, Tensor | types.ModuleType | logging.Logger)
    return isinstance(value, nn.Module) or (hasattr(value, "__dict__") and not shared)


def _counts_writes(tensor: Tensor) -> bool:
    return not nn.parameter.is_lazy(tensor) and not tensor.is_inference()


class Snapshot:
    """All that can be reached from a module through attributes and containers."""

    def __init__(self, root: nn.Module, longest: int = sys.maxsize) -> None:
        self.holders: list[tuple[nn.Module, Any]] = []  # each with the module that owns it
        self.leaves: list[Any] = []
        self.tensors: list[tuple[nn.Module, Tensor]] = []
        seen = {id(root._forward_hooks), id(root._forward_pre_hooks)}  # they run around forward()
        pending: list[tuple[nn.Module, Any]] = [(root, root)]
        while pending:
            owner, value = pending.pop()
            is_container = isinstance(value, _CONTAINERS) and len(value) <= longest
            if not is_container and not _is_record(value):
                self.leaves.append(value)
                if isinstance(value, Tensor) and _counts_writes(value):
                    self.tensors.append((owner, value))
            elif isinstance(value, tuple) or id(value) not in seen:
                seen.add(id(value))
                owner = value if isinstance(value, nn.Module) else owner
                inside = self._open(owner, value if is_container else vars(value))
                self.leaves += [owner, len(inside)]
                pending += [(owner, item) for item in inside]
        self._views = [h.values() if isinstance(h, dict) else h for _, h in self.holders]
        self._items = list(self._current())

    def _open(self, owner: nn.Module, holder: Any) -> list[Any]:
        if not isinstance(holder, tuple):
            self.holders.append((owner, holder))
        if not isinstance(holder, dict):
            return list(holder)
        return [part for item in holder.items() if item[0] not in _BOOKKEEPING for part in item]

    def _current(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._views)

    def is_current(self) -> bool:
        return identical(list(self._current()), self._items)


def identical(a: list[Any], b: list[Any]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _alike(now: Any, then: Any) -> bool:
    """A copy has new numbers, strings and methods, and torch.export swaps tensors for fakes."""
    if isinstance(now, int | float | str | bytes):
        return type(now) is type(then) and repr(now) == repr(then)
    if isinstance(now, types.MethodType):
        return bool(now == then)
    return now is then or (isinstance(now, FakeTensor) and isinstance(then, Tensor))


class Watch:
    """Says whether a module is still as it was. Writes into the `live` tensors do not count."""

    def __init__(self, module: nn.Module, live: Iterable[Tensor | None]) -> None:
        snapshot, exempt = Snapshot(module, _LONGEST_WATCHED), set(map(id, live))
        self.module, self.leaves, self.differs = module, snapshot.leaves, False
        self.snapshot: Snapshot | None = snapshot
        self.tensors = [t for _, t in snapshot.tensors if id(t) not in exempt]
        self.versions = list(map(_version, self.tensors))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"snapshot": None, "differs": not self.holds()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.tensors = list(filter(_counts_writes, self.tensors))
        self.versions = list(map(_version, self.tensors))

    def holds(self) -> bool:
        if self.snapshot is not None and self.snapshot.is_current():
            self.differs = False
        elif not self.differs:
            now = Snapshot(self.module, _LONGEST_WATCHED)
            same_length = len(now.leaves) == len(self.leaves)
            self.differs = not (same_length and all(map(_alike, now.leaves, self.leaves)))
            if not self.differs and not torch.compiler.is_exporting():
                self.snapshot = now
        return not self.differs and list(map(_version, self.tensors)) == self.versions
