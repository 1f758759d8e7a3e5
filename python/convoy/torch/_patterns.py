"""Recognises convolutions, poolings, batch norms, additions and activations, as modules and as
calls in a traced graph."""

import dataclasses
import inspect
import operator
import re
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from convoy._problem import Keys, conv_keys, pool_keys, transposed_keys
from convoy.torch._module import DTYPES


class Unsupported(Exception):
    """A layer that Convoy leaves alone. The message says why."""


@dataclasses.dataclass
class Operation:
    rank: int
    keys: Keys
    w: Tensor | None = None
    bias: Tensor | None = None


_FAMILY = re.compile(
    r"(adaptive|fractional)?(convtranspose|conv|maxpool|avgpool|lppool)([123])d\w*"
)

# The parameters after the input, in the order of PyTorch's functions. Modules name them alike.
_PARAMETERS: dict[str, dict[str, Any]] = {
    "conv": {
        "weight": None,
        "bias": None,
        "stride": 1,
        "padding": 0,
        "dilation": 1,
        "groups": 1,
        "padding_mode": "zeros",
    },
    "convtranspose": {
        "weight": None,
        "bias": None,
        "stride": 1,
        "padding": 0,
        "output_padding": 0,
        "groups": 1,
        "dilation": 1,
    },
    "maxpool": {
        "kernel_size": None,
        "stride": None,
        "padding": 0,
        "dilation": 1,
        "ceil_mode": False,
        "return_indices": False,
    },
    "avgpool": {
        "kernel_size": None,
        "stride": None,
        "padding": 0,
        "ceil_mode": False,
        "count_include_pad": True,
        "divisor_override": None,
    },
    "adaptive": {"output_size": None, "return_indices": False},
}


def _family(name: str) -> re.Match[str] | None:
    return _FAMILY.fullmatch(name.lower().replace("_", ""))


def _base_of(module: nn.Module) -> type | None:
    bases = (base for base in type(module).__mro__ if base.__module__.startswith("torch."))
    return next((base for base in bases if _family(base.__name__)), None)


def is_window(module: nn.Module) -> bool:
    return _base_of(module) is not None


def calls_windows(module: nn.Module) -> bool:
    """Whether its own methods name a function such as max_pool2d."""
    classes = [c for c in type(module).__mro__ if not c.__module__.startswith("torch.")]
    methods = [
        inspect.unwrap(m) for c in classes for m in vars(c).values() if inspect.isfunction(m)
    ]
    names = {name for method in methods for name in method.__code__.co_names}
    return any(hasattr(functional, name) and _family(name) for name in names - set(module._modules))


def is_window_call(node: fx.Node) -> bool:
    return node.op == "call_function" and _family(getattr(node.target, "__name__", "")) is not None


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def behaves_as(module: nn.Module, base: type | None) -> bool:
    methods = ("forward", "_conv_forward")
    own = [getattr(type(module), name, None) is not getattr(base, name, None) for name in methods]
    return not any(own) and not has_hooks(module)


def _parameters(family: re.Match[str]) -> dict[str, Any]:
    if family[1] == "fractional" or family[2] == "lppool":
        raise Unsupported("Convoy has only max and average pooling over fixed windows")
    return _PARAMETERS[family[1] or family[2]]


def _filter_of(family: re.Match[str], a: dict[str, Any]) -> Operation:
    w, bias = a.pop("weight"), a.pop("bias")
    if not isinstance(w, Tensor) or isinstance(w, nn.UninitializedParameter):
        raise Unsupported("its weights are not a plain tensor")
    if w.dtype not in DTYPES:
        raise Unsupported(f"its weights are {w.dtype}")
    keys = conv_keys(**a) if family[2] == "conv" else transposed_keys(**a)
    return Operation(int(family[3]), keys, w, bias)


def _operation(family: re.Match[str], a: dict[str, Any]) -> Operation:
    rank, op = int(family[3]), family[2]
    if op.startswith("conv"):
        return _filter_of(family, a)
    if a.get("return_indices") or a.get("divisor_override") or "indices" in family[0]:
        raise Unsupported("it returns indices, or has a divisor of its own")
    if family[1]:
        sizes = a["output_size"]
        if any(size != 1 for size in (sizes if isinstance(sizes, tuple | list) else [sizes])):
            raise Unsupported(f"it adapts its window to an output of {sizes}, not 1")
        return Operation(rank, {"op": op, "kernel": "global"})
    keys = pool_keys(op, a["kernel_size"], a["stride"], a["padding"], a["ceil_mode"])
    own = {"dilation": a["dilation"]} if op == "maxpool" else {"count_pad": a["count_include_pad"]}
    return Operation(rank, keys | own)


def module_operation(module: nn.Module) -> Operation:
    base = _base_of(module)
    family = base and _family(base.__name__)
    assert family
    if not behaves_as(module, base):
        raise Unsupported("it has hooks or a forward() of its own")
    return _operation(family, {k: getattr(module, k, v) for k, v in _parameters(family).items()})


def call_operation(graph: fx.GraphModule, node: fx.Node) -> Operation:
    def constant(argument: fx.Node) -> Any:
        if argument.op != "get_attr":
            raise Unsupported(f"its argument {argument.name} is computed at run time")
        return operator.attrgetter(str(argument.target))(graph)

    family = _family(getattr(node.target, "__name__", ""))
    assert family
    defaults = _parameters(family)
    given = dict(zip(defaults, node.args[1:], strict=False)) | dict(node.kwargs)
    if not node.args:
        raise Unsupported("its input is passed by name")
    return _operation(family, defaults | {k: fx.map_arg(v, constant) for k, v in given.items()})


def called_module(graph: fx.GraphModule, node: fx.Node) -> nn.Module | None:
    """Only one that has no hooks, and so may be fused away."""
    module = graph.get_submodule(str(node.target)) if node.op == "call_module" else None
    return None if module is None or has_hooks(module) else module


def passes_through(graph: fx.GraphModule, node: fx.Node) -> bool:
    kinds = (nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
    return type(called_module(graph, node)) in kinds and len(node.args) == 1


def reads_rank(node: fx.Node) -> bool:
    is_method = node.op == "call_method" and node.target == "dim"
    return is_method or (node.target is getattr and node.args[1:] == ("ndim",))


def batch_norm(graph: fx.GraphModule, node: fx.Node) -> tuple[Tensor, Tensor] | None:
    """The scale and the shift of a batch norm with fixed statistics, in float64."""
    module = called_module(graph, node)
    names = ("running_mean", "running_var", "weight", "bias", "training", "momentum", "eps")
    if type(module) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm):
        a = {name: getattr(module, name) for name in names}
    elif node.target is functional.batch_norm:
        given = dict(zip(names, node.args[1:], strict=False)) | dict(node.kwargs)
        if any(n.op != "get_attr" for n in node.all_input_nodes[1:]):
            return None
        a = {
            k: fx.map_arg(v, lambda n: operator.attrgetter(str(n.target))(graph))
            for k, v in given.items()
        }
    else:
        return None
    if a.get("training") or a["running_mean"] is None:
        return None
    scale = (a["running_var"].double() + a.get("eps", 1e-5)).rsqrt()
    scale = scale if a.get("weight") is None else scale * a["weight"].double()
    shift = -scale * a["running_mean"].double()
    return scale, shift if a.get("bias") is None else shift + a["bias"].double()


def in_place(a: Any, b: Any, name: str) -> Any:
    """Such as `a += b`, for "iadd". It stays one node also when unpickling traces a graph again."""
    if isinstance(a, fx.Proxy):
        return a.tracer.create_proxy("call_function", in_place, (a, b, name), {})
    return getattr(operator, name)(a, b)


def addend(node: fx.Node, y: fx.Node) -> fx.Node | None:
    """What a plain addition adds to y."""
    adds = node.target in (operator.add, torch.add, "add") and len(node.args) == 2
    # `other += y` is seen through other names for `other`, but y has no other user.
    adds = adds or (node.target is in_place and node.args[::2] == (y, "iadd"))
    others = [argument for argument in node.args[:2] if argument is not y]
    plain = adds and node.op != "call_module" and not node.kwargs and len(others) == 1
    return others[0] if plain and isinstance(others[0], fx.Node) else None


_ACTIVATION_MODULES: dict[type, str] = {
    nn.ReLU: "relu",
    nn.ReLU6: "relu6",
    nn.LeakyReLU: "leaky_relu",
    nn.GELU: "gelu",
    nn.SiLU: "silu",
    nn.Sigmoid: "sigmoid",
    nn.Tanh: "tanh",
}


def _called_name(node: fx.Node) -> str:
    """Of one of PyTorch's own functions or tensor methods."""
    if node.op == "call_method":
        return str(node.target)
    home = getattr(node.target, "__module__", None) or ""
    ours = node.op == "call_function" and home.partition(".")[0] in ("torch", "_operator")
    return getattr(node.target, "__name__", "") if ours else ""


def activation(graph: fx.GraphModule, node: fx.Node) -> Keys | None:
    module = called_module(graph, node)
    act = _ACTIVATION_MODULES.get(type(module), _called_name(node).removesuffix("_"))
    a = vars(module) if module is not None else dict(node.kwargs)
    if act not in _ACTIVATION_MODULES.values() or len(node.all_input_nodes) != 1:
        return None
    if a.get("approximate", "none") != "none":
        return None
    if act != "leaky_relu":
        return {"act": act}
    return {"act": act, "alpha": node.args[1] if node.args[1:] else a.get("negative_slope", 0.01)}


def may_write(graph: fx.GraphModule, node: fx.Node) -> bool:
    """True unless the node is known to leave its arguments as they are."""
    if node.op == "call_module":
        module = graph.get_submodule(str(node.target))
        known = type(module).__module__.startswith(("torch.nn.modules", "convoy."))
        return bool(getattr(module, "inplace", False)) or has_hooks(module) or not known
    name = _called_name(node)
    writes = (
        name.endswith("_")
        or name == "setitem"
        or getattr(getattr(node.target, "_schema", None), "is_mutable", False)
        or node.kwargs.get("inplace")
        or "out" in node.kwargs
    )
    return node.op != "get_attr" and node.target is not getattr and (not name or bool(writes))
