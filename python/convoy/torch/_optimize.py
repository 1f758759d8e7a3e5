"""optimize(), layers() and graphs(): copies of a model that are captured as they are called."""

import contextlib
import copy
import inspect
from typing import Any

import torch
from torch import nn

from convoy._library import DeclinedError, InvalidError
from convoy.torch._method import Method, Shared, public_methods
from convoy.torch._options import Options
from convoy.torch._part import parse
from convoy.torch._plans import Call, Network
from convoy.torch._report import Report, kind_of
from convoy.torch._uncaptured import Observer


@torch.inference_mode(False)  # a tensor that is made in that mode cannot be changed outside it
def copy_for_inference(model: nn.Module) -> nn.Module:
    """Hooks such as weight norm's leave computed tensors on a module, which deepcopy refuses."""
    held = (value for module in model.modules() for value in vars(module).values())
    computed = {id(t): t.detach().clone() for t in held if torch.is_tensor(t) and not t.is_leaf}
    copied = copy.deepcopy(model, computed)
    # In a model that is in eval() already, a module that trains is meant to, as dropout may be.
    if copied.training:
        with contextlib.suppress(NotImplementedError):  # an exported module has its mode built in
            copied.eval()
    return copied


def _holds_layers(module: nn.Module) -> bool:
    """Capturing any other module on its own would seldom gain anything."""
    tensors = (*module._parameters.values(), *module._buffers.values())
    filters = any(t is not None and not nn.parameter.is_lazy(t) and t.dim() > 2 for t in tensors)
    return bool(kind_of(module)) or filters or any(map(_holds_layers, module.children()))


def _install(shared: Shared, module: nn.Module, path: str, name: str) -> None:
    own = vars(module).get(name)
    own = own.own if isinstance(own, Method) else own
    method = Method(shared, module, path, name, own)
    # Dynamo would run a generator to its end at once.
    if not inspect.isgeneratorfunction(inspect.unwrap(method)):
        vars(module)[name] = method


def _optimize(model: Any, options: Options, observer: Observer | None = None) -> nn.Module:
    if isinstance(model, torch.export.ExportedProgram):
        model = model.module()
    if not isinstance(model, nn.Module):
        raise TypeError(f"optimize() needs an nn.Module, not {type(model).__name__}")
    if isinstance(model, torch.jit.ScriptModule) or hasattr(model, "_orig_mod"):
        raise TypeError("optimize() needs the eager model: call it before scripting or compiling")
    optimized = copy_for_inference(model)
    shared = Shared(options, Report.before_call(optimized), observer)
    for path, module in optimized.named_modules():
        if isinstance(module, torch.jit.ScriptModule) or ".parametrizations" in f".{path}":
            continue
        callable_ = type(module).forward is not nn.Module.forward or "forward" in vars(module)
        if callable_ and (module is optimized or _holds_layers(module)):
            _install(shared, module, path, "forward")
    for name in [] if isinstance(optimized, torch.fx.GraphModule) else public_methods(optimized):
        if not getattr(type(optimized), name).__module__.startswith("torch."):
            _install(shared, optimized, "", name)
    vars(optimized).update(convoy_report=shared.report, _convoy_options=options)
    return optimized


def optimize(
    model: nn.Module, *, math: str = "fp32", frozen: bool = False, packed_cap: float = 0.0
) -> nn.Module:
    """A copy of the model, for inference, whose convolutions and poolings run in Convoy.

    So do the steps between them, fused where that pays. Every change to the copy's weights is
    followed, unless `frozen` promises that there will be none. `packed_cap` limits packed weights
    to that multiple of their own size. The copy's `convoy_report` says what was fused, what was
    not, and why.
    """
    return _optimize(model, Options(math, frozen, packed_cap))


def _observe(model: nn.Module, example: Any, named: Any) -> tuple[list[Call], Report]:
    """Runs a copy of the model, and gives each part that ran."""
    calls = []

    def note(names: list[str], inputs: Any, sources: Any, text: str, *rest: Any) -> None:
        part, options = parse(text), Options(*rest)
        names = ["_".join(name.replace("#", " ").split())[-100:] for name in names]
        with contextlib.suppress(InvalidError, DeclinedError):  # then PyTorch computes it
            network = Network(part, options.math, inputs, part.parameter_tensors(sources), names)
            calls.append(Call(network, part, options, inputs))

    optimized: Any = _optimize(model, getattr(model, "_convoy_options", Options()), note)
    with torch.no_grad():
        optimized(*example, **named)
    return calls, optimized.convoy_report


def layers(model: nn.Module, *example: Any, **named: Any) -> list[str]:
    """Runs a copy of the model on an example, and prints and returns each layer's problem line."""
    calls, report = _observe(model, example, named)
    lines = [
        f"name={call.network.names[step.node - 1] or 'step'} {step.problem}"
        for call in calls
        for step in call.best.steps()
        if step.problem
    ]
    print(*lines, *(f"# {line}" for line in report.remarks()), sep="\n")
    return lines


def graphs(model: nn.Module, *example: Any, **named: Any) -> list[str]:
    """Runs a copy of the model on an example, and returns the text of each graph that ran."""
    return [str(call.network.graph) for call in _observe(model, example, named)[0]]
