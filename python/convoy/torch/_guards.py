"""What Dynamo must check, and count, beyond its defaults. It acts on the capture in progress."""

import inspect
import operator
import types
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch._C._dynamo.guards import install_object_aliasing_guard
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, GlobalStateSource, LocalSource, TypeSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._guards import Source

from convoy.torch import _aten

_METHODS = types.FunctionType, classmethod, staticmethod
# Dynamo does not look inside functional.relu() and the like, which a fused layer no longer calls.
_FUSED = *_aten.CASTING, *_aten.NORMS, *_aten.ACTIVATIONS, _aten.aten.rms_norm
_FUSED_FUNCTIONS = operator.attrgetter(
    *(op.__name__ for op in _FUSED if hasattr(torch, op.__name__))
)


def current_output() -> Any:
    return InstructionTranslator.current_tx().output


def _when_guards_are_built(action: Callable[[Any], None]) -> None:
    install_guard(GlobalStateSource().make_guard(lambda builder, guard: action(builder)))


def _global_hooks() -> list[list[Any]]:
    kinds = "forward", "forward_pre", "backward", "backward_pre"
    return [list(getattr(nn.modules.module, f"_global_{k}_hooks").values()) for k in kinds]


def _code_check(kinds: set[type]) -> Callable[[], bool]:
    hooks = _global_hooks()
    snapshots: list[tuple[Any, Any, Any]] = [(torch, _FUSED_FUNCTIONS, _FUSED_FUNCTIONS(torch))]
    for kind in kinds:
        bases = (base for base in kind.__mro__ if base not in nn.Module.__mro__)
        names = {n for base in bases for n, m in vars(base).items() if isinstance(m, _METHODS)}
        methods = operator.attrgetter("__call__", "forward", *names)
        snapshots.append((kind, methods, methods(kind)))

    def methods_and_global_hooks_are_unchanged() -> bool:
        try:
            same = all([methods(kind) == before for kind, methods, before in snapshots])
        except AttributeError:
            return False
        return same and _global_hooks() == hooks

    return methods_and_global_hooks_are_unchanged


def _kind(guard: Any) -> Any:
    return guard.inner_create_fn()


def _function_of(method: Any) -> Any:
    return getattr(method, "__func__", method)


def _guard_patches(builder: Any, guard: Any) -> None:
    """Methods that were set on an instance, such as a _conv_forward that tiles."""
    own = vars(builder.get(guard))
    if "_call_impl" not in own:  # Dynamo steps over this one, and would not see it patched
        builder.NOT_PRESENT_IN_GENERIC_DICT(guard, attr="_call_impl")
    patches = {name: _function_of(value) for name, value in own.items() if inspect.isroutine(value)}
    if patches:

        def patches_are_unchanged(module: Any) -> bool:
            return all(_function_of(vars(module).get(n)) is f for n, f in patches.items())

        description = [f"the methods set on {guard.name} are unchanged"]
        manager = builder.get_guard_manager(guard)
        manager.add_lambda_guard(patches_are_unchanged, description, guard.user_stack)


def _can_matter(table: str, trains: bool) -> bool:
    """A guard costs each call a few cache misses, and every module has six tables of hooks."""
    describes_another = table.endswith("_with_kwargs")
    return not describes_another and (trains or "backward" not in table)


def _guard_alias(other: Source, builder: Any, guard: Any) -> None:
    managers = builder.get_guard_manager(guard), builder.get_guard_manager_from_source(other)
    install_object_aliasing_guard(*managers, [f"{other.name} is {guard.name}"], guard.user_stack)


def guard_aliases_in_tree() -> None:
    """PyTorch 2.11 checks hundreds of `a is b` in Python, each by its whole path from the model."""
    guards = current_output().guards
    for guard in [g for g in guards if _kind(g) is GuardBuilder.DUPLICATE_INPUT]:
        other = guard.create_fn.keywords["source_b"]
        if all("L['method']" in name for name in (guard.name, other.name)):
            guards.inner.discard(guard)
            install_guard(guard.originating_source.make_guard(partial(_guard_alias, other)))


def trust_methods(methods: dict[Source, Any]) -> None:
    """An optimized module's Method never changes, so its identity stands for its fields."""

    def is_fixed(source: Any) -> bool:
        while (base := getattr(source, "base", None)) is not None:
            if base in methods:
                fixed = ("name", "shared", *["own"] * (methods[base].own is None))
                return isinstance(source, TypeSource) or getattr(source, "member", "") in fixed
            source = base
        return False

    guards = current_output().guards
    for guard in list(guards):
        source = guard.originating_source
        absence = source in methods and _kind(guard) is GuardBuilder.NOT_PRESENT_IN_GENERIC_DICT
        if absence or is_fixed(source):
            guards.inner.discard(guard)
    for source in methods:
        install_guard(source.make_guard(GuardBuilder.ID_MATCH))


def guard_modules(entered: Iterable[type] = ()) -> None:
    """Dynamo takes for granted that a module gains no hook, and keeps its class and methods.

    It does note each empty table of hooks that it reads, and so every module that was called.
    `entered` are the classes of those whose methods were called directly.
    """
    guards, frame = list(current_output().guards), current_output().local_scope
    current_output().convoy_guarded = True
    modules: set[Any] = {LocalSource(n) for n, m in frame.items() if isinstance(m, nn.Module)}
    trains = torch.is_grad_enabled() or any(
        node.target is torch._C._set_grad_enabled and node.args[0]
        for node in current_output().graph.nodes
    )
    for guard in guards:
        if _kind(guard) is GuardBuilder.EMPTY_NN_MODULE_HOOKS_DICT:
            table = guard.originating_source
            modules.add(table.base)
            if _can_matter(getattr(table, "member", ""), trains):
                install_guard(table.make_guard(GuardBuilder.SEQUENCE_LENGTH))
    for module in modules:
        install_guard(module.make_guard(GuardBuilder.TYPE_MATCH))
        install_guard(module.make_guard(_guard_patches))

    # PyTorch 2.11 does not look at a tensor while the dictionary that holds it is unchanged, as it
    # is after `w.data = other`, unless a guard looks inside the tensor.
    for tensor in {g.originating_source for g in guards if _kind(g) is GuardBuilder.TENSOR_MATCH}:
        install_guard(AttrSource(tensor, "requires_grad").make_guard(GuardBuilder.CONSTANT_MATCH))

    def guard_methods(builder: Any) -> None:
        # Else PyTorch 2.11 skips a module's guards while the dictionaries in it are unchanged.
        builder.guard_manager.find_tag_safe_roots = lambda: None
        values = (builder.get(module.make_guard(GuardBuilder.TYPE_MATCH)) for module in modules)
        check = _code_check({type(m) for m in values if isinstance(m, nn.Module)} | {*entered})
        code = [f"{check.__name__}()"]
        builder.add_python_lambda_leaf_guard_to_root(code, code, {check.__name__: check})

    _when_guards_are_built(guard_methods)


class _NoModel:
    """Stands for a model that is gone."""


def count_by_model() -> list[nn.Module]:
    """Makes the recompile limit count this capture for its own model alone, and gives the modules
    that the frame was called with. Other models still share the capture if they fit it."""
    frame = current_output().local_scope
    names = [name for name, value in frame.items() if isinstance(value, nn.Module)]
    names.sort(key=lambda name: name != "self")
    if not names and type(frame.get("self")).__weakrefoffset__:
        names = ["self"]
    owners = {name: weakref.ref(frame[name]) for name in names}

    def note_owners(builder: Any) -> None:
        counted = builder.id_matched_objs
        for name, owner in owners.items():
            counted[name] = owner
            # Dynamo would count a dead model's captures against every other.
            weakref.finalize(owner(), counted.__setitem__, name, weakref.ref(_NoModel))

    _when_guards_are_built(note_owners)
    return [frame[name] for name in names if isinstance(frame[name], nn.Module)]
