"""Traces as much of a model as can be traced, and replaces the layers in the rest one by one."""

import copy
import functools
from typing import Any

import torch
from torch import nn
from torch.nn.utils.weight_norm import WeightNorm, remove_weight_norm

from convoy.torch import _patterns
from convoy.torch._fuse import Fuser, Report
from convoy.torch._module import Fused, Shortcut
from convoy.torch._trace import Opaque, trace

__all__ = ["Report", "layers", "optimize"]


class _Converter:
    """Every module that can have one gets a shortcut, for calls that go round its parent's. Only
    those that an ordinary call reaches are reported."""

    def __init__(self, math: str) -> None:
        self.fuser = Fuser({"math": math})
        self.opaque: Opaque = {}
        self.fast: dict[nn.Module, nn.Module | None] = {}

    def convert(self, module: nn.Module, name: str, fuser: Fuser) -> None:
        if module in self.fast:
            return
        self.fast[module] = None
        report, prefix = fuser.report, f"{name}." if name else ""
        fused, left_alone = len(report.fused), len(report.left_alone)
        is_torchs = type(module).__module__.startswith(("torch.nn.", "torch.ao."))
        traceable = not is_torchs or isinstance(module, nn.Sequential)
        graph = trace(module, self.opaque) if traceable else None
        if graph is not None:
            fuser.rewrite(graph, prefix)
            self.fast[module] = graph if len(report.fused) > fused else None
            for target in (str(n.target) for n in graph.graph.nodes if n.op == "call_module"):
                child = graph.get_submodule(target)
                if not _patterns.is_window(child) and not isinstance(child, Fused):
                    self.convert(child, prefix + target, fuser)
        elif _patterns.is_window(module):
            self.fast[module] = fuser.single(name or "model", module)
        else:
            for child_name, child in module.named_children():
                self.convert(child, prefix + child_name, fuser)
            holds_layers = len(report.fused) + len(report.left_alone) > fused + left_alone
            if module in self.opaque and (holds_layers or _patterns.calls_windows(module)):
                report.untraced[name or "model"] = self.opaque[module]


def _shortcuts(model: nn.Module) -> list[Shortcut]:
    owners = (getattr(vars(m).get("forward"), "__self__", None) for m in model.modules())
    return [owner for owner in owners if isinstance(owner, Shortcut)]


@torch.inference_mode(False)
@torch.enable_grad()
def _install(model: nn.Module) -> None:
    """Gives the model and its modules their shortcuts, in place of any that they had."""
    for shortcut in _shortcuts(model):
        del vars(shortcut.module)["forward"]
    converter = _Converter(vars(model)["_convoy_math"])
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        converter.convert(model, "", converter.fuser)
        for name, module in model.named_modules():
            converter.convert(module, name, Fuser(converter.fuser.keys))
    for module, fast in converter.fast.items():
        if fast is not None:
            vars(module)["forward"] = Shortcut(module, fast).forward
    vars(model)["convoy_report"] = converter.fuser.report
    for shortcut in _shortcuts(model):
        shortcut.start_watching()


@torch.inference_mode(False)
def _apply(model: nn.Module, *arguments: Any, **named: Any) -> nn.Module:
    """What to(), cuda() and half() call. Batch norms are then folded again."""
    type(model)._apply(model, *arguments, **named)
    _install(model)
    return model


def _after_loading(model: nn.Module, incompatible_keys: object) -> None:
    _install(model)


@torch.inference_mode(False)  # a tensor made in that mode does not count the writes to it
def _copy_for_inference(model: nn.Module) -> nn.Module:
    """Weight norm's hook leaves a computed tensor, which deepcopy refuses, and is folded here."""
    held = (value for module in model.modules() for value in vars(module).values())
    computed = {id(t): t.detach().clone() for t in held if torch.is_tensor(t) and not t.is_leaf}
    copied = copy.deepcopy(model, computed).eval()
    for module in copied.modules():
        for hook in list(module._forward_pre_hooks.values()):
            if isinstance(hook, WeightNorm):
                remove_weight_norm(module, hook.name)
    return copied


def optimize(model: nn.Module, *, math: str = "fp32") -> nn.Module:
    """A copy of the model, for inference, whose convolutions and poolings run in Convoy.

    Batch norms, additions and activations that follow them are fused. The copy's `convoy_report`
    lists the layers that were left alone, and why.
    """
    if math not in ("fp32", "direct", "tf32"):
        raise ValueError(f"math is {math!r}, not 'fp32', 'direct' or 'tf32'")
    if isinstance(model, torch.jit.ScriptModule) or hasattr(model, "_orig_mod"):
        raise TypeError("optimize() needs the eager model: call it before scripting or compiling")
    optimized = _copy_for_inference(model)
    if "_convoy_math" not in vars(optimized):
        optimized.register_load_state_dict_post_hook(_after_loading)
    vars(optimized).update(_convoy_math=math, _apply=functools.partial(_apply, optimized))
    _install(optimized)
    return optimized


def layers(model: nn.Module, *example: Any, **named: Any) -> list[str]:
    """Runs the model on an example, and prints and returns a problem line for each layer."""
    optimized = model if hasattr(model, "convoy_report") else optimize(model)
    lines: list[str] = []

    def note(layer: Fused, inputs: tuple[Any, ...]) -> None:
        if layer.accepts(*inputs):
            name = "_".join(layer.label.replace("#", " ").split())[-100:]
            lines.append(f"name={name} {layer.problem(*inputs)}")

    hooks = [m.register_forward_pre_hook(note) for s in _shortcuts(optimized) for m in s.layers]
    try:
        with torch.no_grad():
            optimized(*example, **named)
    finally:
        for hook in hooks:
            hook.remove()
    report: Any = optimized.convoy_report
    print(*lines, *(f"# {line}" for line in str(report).splitlines()[1:]), sep="\n")
    return lines
