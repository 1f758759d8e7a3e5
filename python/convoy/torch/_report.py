"""What runs in Convoy, what does not, why, and what the user can do about it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from torch import fx, nn
from torch.nn.modules import conv, pooling

from convoy.torch import _aten
from convoy.torch._layer import DTYPES

# Only for what can be said before a call, and for names. Layers are matched by their operators.
_KINDS: dict[Any, str] = {
    conv._ConvTransposeNd: "transposed",
    conv._ConvNd: "conv",
    pooling._MaxPoolNd: "maxpool",
    pooling._AdaptiveMaxPoolNd: "maxpool",
    pooling._AvgPoolNd: "avgpool",
    pooling._AdaptiveAvgPoolNd: "avgpool",
    pooling._LPPoolNd: "other",
    nn.FractionalMaxPool2d: "other",
    nn.FractionalMaxPool3d: "other",
}


def kind_of(module: nn.Module) -> str | None:
    return next((kind for base, kind in _KINDS.items() if isinstance(module, base)), None)


def _objection(module: nn.Module) -> str:
    sizes = getattr(module, "output_size", 1)
    dtypes = [p.dtype for p in module.parameters() if p.dtype not in DTYPES]
    if kind_of(module) == "other":
        return _aten.OTHER_POOLING
    if getattr(module, "return_indices", False):
        return _aten.INDICES
    if any(size != 1 for size in (sizes if isinstance(sizes, Sequence) else [sizes])):
        return _aten.adapts(sizes)
    if getattr(module, "divisor_override", None):
        return _aten.DIVISOR
    return _aten.wrong_type(dtypes[0]) if dtypes else ""


@dataclasses.dataclass
class Report:
    """Layers by their names in the model, as their latest capture found them. A further use of a
    layer within one capture has a prime after its name."""

    fused: dict[str, str] = dataclasses.field(default_factory=dict)  # what each now computes
    apart: dict[str, str] = dataclasses.field(default_factory=dict)  # why it takes no further step
    left_alone: dict[str, str] = dataclasses.field(default_factory=dict)  # and why
    untraced: dict[str, str] = dataclasses.field(default_factory=dict)  # modules, and why
    called: bool = True  # if not, it lists what the modules alone show

    @classmethod
    def before_call(cls, model: nn.Module) -> "Report":
        report = cls(called=False)
        for name, module in model.named_modules():
            if kind := kind_of(module):
                objection = _objection(module)
                (report.left_alone if objection else report.fused)[name or "model"] = (
                    objection or kind
                )
        return report

    def start(self) -> None:
        if not self.called:
            self.called, self.fused, self.left_alone = True, {}, {}

    def add_fused(self, name: str, steps: str, apart: str = "") -> None:
        self.start()
        self.fused[name] = steps
        self.left_alone.pop(name, None)
        self.apart.pop(name, None)
        if apart:
            self.apart[name] = apart

    def add_left_alone(self, name: str, why: str) -> None:
        self.start()
        self.left_alone[name] = why
        self.fused.pop(name, None)
        self.apart.pop(name, None)

    def remarks(self) -> list[str]:
        return [
            *(f"left alone: {name}: {why}" for name, why in self.left_alone.items()),
            *(f"not fused further: {name}: {why}" for name, why in self.apart.items()),
            *(f"not captured whole: {name}: {why}" for name, why in self.untraced.items()),
        ]

    def __str__(self) -> str:
        counts = f"{len(self.fused)} layers run in Convoy, {len(self.left_alone)} were left alone"
        if not self.called:
            counts += ", as far as the modules show: the first call finds the rest, and fuses"
        kinds: dict[str, list[str]] = {}
        for name, steps in self.fused.items():
            kinds.setdefault(steps, []).append(name)
        lines = [f"{steps}: {', '.join(names)}" for steps, names in kinds.items()]
        return "\n".join([counts, *lines, *self.remarks()])


class Scope:
    """Names the nodes that were captured from a module."""

    def __init__(self, report: Report, module: nn.Module | None, prefix: str = "") -> None:
        self.report, self.own = report, (prefix, module is not None and bool(kind_of(module)))
        modules = [] if module is None else module.named_modules(prefix=prefix)
        self.names = {str(id(m)): (name, bool(kind_of(m))) for name, m in modules}

    def name_of(self, node: fx.Node, op: Any) -> str:
        """Dynamo lists the modules that a node was called in, by identity."""
        stack = (key.partition("@")[0] for key in reversed(node.meta.get("nn_module_stack", {})))
        name, is_layer = next((self.names[key] for key in stack if key in self.names), self.own)
        return label(name, is_layer, op)


def label(module: str, is_layer: bool, op: Any) -> str:
    """A layer's own name, or for a functional call the module's and the operator's."""
    function = op.overloadpacket.__name__
    return module or "model" if is_layer else f"{module}.{function}".lstrip(".")
