"""stream(): a causal 1D model as a convoy.Stream."""

import operator
import re
from typing import Any

import torch
from torch import Tensor, fx, nn

from convoy._library import InvalidError
from convoy._stream import Stream
from convoy.torch._axes import AxisMap
from convoy.torch._optimize import copy_for_inference
from convoy.torch._options import Options
from convoy.torch._part import parse
from convoy.torch._plans import Network
from convoy.torch._report import Report, Scope
from convoy.torch._rewrite import rewrite_module


def _only_call(module: fx.GraphModule, calls: list[fx.Node]) -> fx.Node:
    """The one call of convoy::graph, which must do all of the model's work, in its order."""
    results = module.graph.output_node().args[0]
    inputs = module.graph.find_nodes(op="placeholder")
    varying, left = set(inputs), set()
    for node in module.graph.nodes:
        if varying.isdisjoint(node.all_input_nodes) or node.op != "call_function":
            continue
        varying.add(node)
        if node not in calls and not (node.target is operator.getitem and node.args[0] in calls):
            left.add(str(node.target))
    if left:
        raise InvalidError(f"the model cannot stream: no graph holds its {', '.join(sorted(left))}")
    if len(calls) != 1:
        raise InvalidError(f"the model cannot stream: it is {len(calls)} graphs, and not one")
    if not varying.isdisjoint(calls[0].args[1]):  # type: ignore[arg-type]
        raise InvalidError("the model cannot stream: its weights depend on its input")
    picked: Any = [getattr(result, "args", None) for result in results]  # type: ignore[union-attr]
    if list(calls[0].args[0]) != inputs or picked != [(calls[0], i) for i in range(len(picked))]:  # type: ignore[arg-type]
        raise InvalidError(
            "the model cannot stream: it must use each input and return each result once, and both "
            "in the order in which it computes"
        )
    return calls[0]


def _is_in_order(axes: AxisMap) -> bool:
    """A dimension of size 1 may span no axis."""
    return len(axes) == 3 and all(set(group) <= {axis} for axis, group in enumerate(axes))


def stream(model: nn.Module, *example: Tensor, chunk: int = 256, math: str = "fp32") -> Stream:
    """A copy of a causal 1D model that takes its inputs, shaped N, C, time, in chunks.

    The example gives the batch, the type and the device. All of the model must fit one graph.
    """
    with torch.no_grad():
        module = torch.export.export(copy_for_inference(model), example).module()
        claim = Options(math), Scope(Report(), None)
        named = rewrite_module(module, lambda _: claim)
        call: Any = _only_call(module, list(named))
        part = parse(call.args[2])
        ports = [port["axes"] for port in part.inputs] + [output.axes for output in part.outputs]
        if not all(map(_is_in_order, ports)):
            raise InvalidError("the model cannot stream: its ends must be shaped N, C, time")
        interpreter = fx.Interpreter(module, garbage_collect_values=False)
        interpreter.run(*example)
        sources = [interpreter.env[node] for node in call.args[1]]
        tensors = part.parameter_tensors(sources)
        network = Network(part, math, example, tensors, named[call])
    text = str(network.graph)
    names = re.findall(r"^(\S+) = parameter\b", text, re.MULTILINE)
    values = zip(names, tensors, network.forms, part.parameters, strict=True)
    parameters = {
        name: (tensor[..., None] if "dims" in fields and tensor.dim() == 2 else tensor).to(dtype)
        for name, tensor, (dtype, _), fields in values
    }
    return Stream(text, parameters, chunk=chunk)
