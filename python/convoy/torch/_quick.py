"""Reuses a capture without most of its guards, for as long as the model's modules are untouched.

Dynamo checks a dozen things about each module on every call, which takes milliseconds for a whole
network. Nearly all are entries of a few dictionaries, and a dictionary has a version. So once the
guards have passed, it is enough to compare those versions, and run the guards that read anything
else. If a version differs, Dynamo's own check decides.
"""

import collections
import itertools
import operator
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch._dynamo import eval_frame

from convoy.torch._runner import is_plain

guards: Any = torch._C._dynamo.guards
_ATOMS = bool, int, float, str, type(None), torch.dtype, torch.device
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_TABLES = "_parameters", "_buffers", "_modules", *_HOOKS
_MOST_PATIENCE = 256  # calls
_forward = operator.attrgetter("forward")


def _is_immutable(value: Any) -> bool:
    return type(value) in _ATOMS or (type(value) is tuple and all(map(_is_immutable, value)))


class _Snapshot:
    """Of a tree of modules. `settled` names, as Dynamo does, all that cannot change unnoticed."""

    def __init__(self, method: Any, guarded: set[str]) -> None:
        self._guarded, self.settled = guarded, {"L['method']"}
        self._method_type = type(method)
        self._modules: list[nn.Module] = []
        self._tables: list[dict[Any, Any]] = []
        self._empty_tables: list[dict[Any, Any]] = []  # most are, and that is quicker to check
        self._places: dict[int, tuple[dict[str, Any], str]] = {}  # of the tensors, each once
        self._add("L['method'].module", method.module, ())
        self._kinds = list({type(module) for module in self._modules})
        self._holders = [table for table, _ in self._places.values()]
        self._keys = [key for _, key in self._places.values()]
        self._state = self._present_state()
        self._tensors = guards.TensorGuards(
            *self._present_tensors(), dynamic_dims_sizes=None, dynamic_dims_strides=None
        )

    def _add(self, path: str, module: nn.Module, parents: tuple[int, ...]) -> None:
        own, kind = vars(module), type(module)
        tables = {name: own.get(name) for name in _TABLES if f"{path}.{name}" in self._guarded}
        usual = all(type(t) in (dict, collections.OrderedDict) for t in tables.values())
        if (
            not usual
            or id(module) in parents
            or kind.__getattribute__ is not object.__getattribute__
        ):
            return
        self._modules.append(module)
        self.settled |= {path, f"{path}.__dict__", f"type({path})", f"type({path}).forward"}
        for name, value in own.items():
            source = f"{path}.{name}"
            if source not in self._guarded or hasattr(getattr(kind, name, None), "__set__"):
                continue
            if _is_immutable(value):
                self.settled.add(source)
            elif type(value) is self._method_type and value.module is module:
                self.settled |= {source, f"{source}.module"}
        for name, table in tables.items():
            self._add_table(f"{path}.{name}", table, (*parents, id(module)))

    def _add_table(self, path: str, table: Any, parents: tuple[int, ...]) -> None:
        (self._tables if table else self._empty_tables).append(table)
        if type(table) is dict or not table:  # else its order can change without its version
            self.settled |= {path, *(f"list(dict.keys({path}))[{i}]" for i in range(len(table)))}
        for key, value in table.items():
            source = f"{path}[{key!r}]"
            if source not in self._guarded:
                continue
            if isinstance(value, nn.Module):
                self._add(source, value, parents)
            elif value is None:
                self.settled.add(source)
            elif is_plain(value):
                self.settled |= {source, f"{source}.requires_grad"}
                self._places[id(value)] = table, key

    def _present_state(self) -> list[Any]:
        dictionaries = itertools.chain(map(vars, self._modules), self._tables)
        versions = map(guards.dict_version, dictionaries)
        return [*versions, *map(type, self._modules), *map(_forward, self._kinds)]

    def _present_tensors(self) -> Iterator[Any]:
        return map(operator.getitem, self._holders, self._keys)

    def holds(self) -> bool:
        return (
            not any(self._empty_tables)
            and self._present_state() == self._state
            and self._tensors.check(*self._present_tensors())
        )


def _managers(manager: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """Each with the sources from the root down to its own."""
    path = (*above, manager.get_source())
    yield manager, path
    children = manager.get_child_managers()
    if isinstance(manager, guards.DictGuardManager):
        children += itertools.chain(*manager.get_key_value_managers().values())
    for child in children:
        if child is not None:
            yield from _managers(child, path)


def _other_guards(root: Any, settled: set[str]) -> Any:
    """Those on anything that is not settled, with all that they are reached by or compared with."""
    kept: set[str] = set()
    related: dict[str, list[tuple[str, ...]]] = collections.defaultdict(list)
    for manager, path in _managers(root):
        if path[-1] not in settled:
            kept.update(path)
        for guard in manager.get_leaf_guards():
            # The pass never takes two inputs to be apart, so a buffer that is an argument is safe.
            if (
                isinstance(guard, guards.RelationalGuard)
                and type(guard) is not guards.NO_TENSOR_ALIASING
            ):
                related[repr(guard.verbose_code_parts())].append(path)
    for paths in related.values():
        if any(path[-1] not in settled for path in paths):
            kept.update(*paths)
    return root.clone_manager(lambda manager: manager.get_source() in kept)


class QuickCaptures:
    """For the captures of one function of (method, args, kwargs)."""

    def __init__(self, frame: types.FunctionType) -> None:
        self.frame = frame
        self._known: list[tuple[Any, Any, _Snapshot, types.FunctionType]] = []
        # Learning takes as long as many calls, and a model may change itself on every one.
        self._misses, self._patience = 0, 1

    def _learn(self, entries: list[Any], local: dict[str, Any]) -> types.FunctionType | None:
        self._misses += 1
        if self._misses < self._patience:
            return None
        self._misses, self._patience = 0, min(2 * self._patience, _MOST_PATIENCE)
        entry = next((e for e in entries if e.guard_manager.root.check(local)), None)
        if entry is None:
            return None
        root = entry.guard_manager.root
        snapshot = _Snapshot(local["method"], {path[-1] for _, path in _managers(root)})
        if not root.check(local):  # another thread may have changed the model meanwhile
            return None
        function = types.FunctionType(entry.code, self.frame.__globals__)
        others = _other_guards(root, snapshot.settled)
        rest = [known for known in self._known if known[0] is not entry.guard_manager]
        self._known = [(entry.guard_manager, others, snapshot, function), *rest]
        return function

    def find(self, method: Any, args: Any, kwargs: Any) -> types.FunctionType | None:
        """The code that Dynamo would run for this call, if that is quickly known."""
        entries = eval_frame._debug_get_cache_entry_list(self.frame.__code__)
        if not entries or eval_frame._stance.stance != "default":
            self._known = []
            return None
        local = {"method": method, "args": args, "kwargs": kwargs}
        alive = [entry.guard_manager for entry in entries]
        for manager, others, snapshot, function in self._known:
            if manager in alive and others.check(local) and snapshot.holds():
                return function
        return self._learn([e for e in entries if getattr(e.guard_manager, "root", None)], local)
