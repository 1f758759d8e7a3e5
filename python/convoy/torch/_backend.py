"""torch.compile(model, backend="convoy"): Convoy for its parts, and Inductor for the rest."""

import weakref
from typing import Any

from torch import fx, nn

from convoy.torch import _guards, _tracers
from convoy.torch._options import Options
from convoy.torch._report import Report, Scope
from convoy.torch._rewrite import rewrite_module

_reports: weakref.WeakKeyDictionary[type, dict[str, Report]] = weakref.WeakKeyDictionary()


def _reports_for(module: nn.Module) -> dict[str, Report]:
    """By repr(): modules of one class and structure share their captures, and so a report."""
    return _reports.setdefault(type(module), {})


def backend(
    module: fx.GraphModule,
    inputs: list[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """`options` takes those of optimize(). The others, `mode` among them, are Inductor's."""
    import torch._inductor.compile_fx  # slow, and optimize() does without it

    rest = dict(options or {})
    ours = Options(**{key: rest.pop(key) for key in vars(Options()) if key in rest})
    mode = rest.pop("mode", mode)
    rest = {key.replace("-", "_"): setting for key, setting in rest.items()}
    patches = (torch._inductor.list_mode_options(mode) if mode else {}) | rest

    _guards.guard_modules()
    scope = Scope(Report(), None)
    for owner in _guards.count_by_model()[:1]:
        scope = Scope(_reports_for(owner).setdefault(repr(owner), Report()), owner)
    rewrite_module(module, lambda node: (ours, scope), for_training=True)
    return torch._inductor.compile_fx.compile_fx(module, inputs, config_patches=patches)


_tracers.watch_captures_for(backend)


def report(model: nn.Module) -> Report:
    """What Convoy does for a model that was optimized, or compiled with its back end."""
    model = getattr(model, "_orig_mod", model)
    if isinstance(found := vars(model).get("convoy_report"), Report):
        return found
    whole = Report.before_call(model)
    pending = [("", model)]
    while pending:  # after a graph break, a model's children have captures of their own
        path, module = pending.pop(0)
        pending += [
            (f"{path}.{name}".lstrip("."), child) for name, child in module.named_children()
        ]
        part = _reports_for(module) and _reports_for(module).get(repr(module))
        if not part:
            continue
        whole.start()
        for name in (*part.fused, *part.left_alone):
            full = name if not path else path if name == "model" else f"{path}.{name}"
            if full in whole.fused or full in whole.left_alone:
                continue
            if name in part.fused:
                whole.add_fused(full, part.fused[name], part.apart.get(name, ""))
            else:
                whole.add_left_alone(full, part.left_alone[name])
    return whole
