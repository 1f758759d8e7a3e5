"""The one pass: it replaces each part of a captured graph by a call of convoy::graph."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, fx

from convoy._graph import Step
from convoy._library import DeclinedError, DeviceError, InvalidError
from convoy.torch._aten import aten
from convoy.torch._builder import Built
from convoy.torch._flow import Flow, is_input
from convoy.torch._options import Options
from convoy.torch._part import WINDOWED, Node
from convoy.torch._partition import ANSWERS, Partition, Region
from convoy.torch._plans import Call, Network, Refused
from convoy.torch._probe import on_fakes, tensors_of, value
from convoy.torch._report import Scope
from convoy.torch._shortcuts import GRAPH
from convoy.torch._training import rewrite_for_training

# The options for a node, and where it is reported. None leaves the node alone.
Claim = Callable[[fx.Node], tuple[Options, Scope] | None]


class _Planned(NamedTuple):
    region: Region
    outputs: list[fx.Node]
    built: Built
    options: Options
    steps: list[Step]


def _unused(flow: Flow, regions: list[Region]) -> tuple[set[fx.Node], set[fx.Node]]:
    """The nodes that go once the parts are in place, and those among them that are outputs."""
    owners = {node: region for region in regions for node in region.helds}
    used = {n for r in regions for n in (*r.builder.inputs.values(), *r.builder.constants.sources)}
    unused = set()
    for node in reversed(flow.nodes):
        if node in owners:
            stays = node in used and node in owners[node].views
        else:
            stays = node in used or not flow.is_removable(node)
        if stays:
            used.update(node.all_input_nodes)
        else:
            unused.add(node)
    return unused, unused & used


def _emit(like: fx.Node, target: Any, args: tuple[Any, ...], result: Any) -> fx.Node:
    """With the origin that tools show for `like`."""
    node = like.graph.call_function(target, args)
    node.meta = {k: v for k, v in like.meta.items() if k != "unbacked_bindings"}
    node.meta["example_value" if "example_value" in like.meta else "val"] = result
    return node


def _cast_fakes(region: Region, built: Built) -> list[Tensor]:
    """Autocast casts a layer's input."""
    with on_fakes(value(built.inputs[0])):
        dtype = region.builder.dtype
        return [x if x.dtype == dtype else x.to(dtype) for x in map(value, built.inputs)]


def _plan(flow: Flow, region: Region, outputs: list[fx.Node], built: Built) -> _Planned:
    """At the sizes of this capture, to learn what the library takes and what it fuses."""
    own = all(is_input(node) and node in flow.constants for node in built.sources)
    options = dataclasses.replace(region.options, frozen=region.options.frozen and own)
    inputs = _cast_fakes(region, built)
    network = Network(built.part, options.math, inputs, built.parameters)
    steps = Call(network, built.part, options, inputs).best.steps()
    return _Planned(region, outputs, built, options, steps)


def _refuse(partition: Partition, region: Region, built: Built, why: Exception) -> None:
    """Leaves out the node at fault. If that is not known, each layer is tried by itself."""
    layers = [node for node in region.helds if partition.flow.window_of(node)]
    if isinstance(why, Refused) and (culprit := built.origins[why.value - 1]):
        partition.refused[culprit] = str(why)
    elif partition.solitary.issuperset(layers):
        partition.refused.update(dict.fromkeys(layers, str(why)))
    else:
        partition.solitary.update(layers)
        others = (
            node for node in region.helds if node not in layers and partition.flow.steps[node].ops
        )
        partition.refused.update(dict.fromkeys(others, str(why)))


def _plan_all(partition: Partition) -> tuple[list[_Planned], set[fx.Node]]:
    """Divides the graph until the library takes every part."""
    while True:
        regions, planned, settled = partition.divide(), [], True
        unused, wanted = _unused(partition.flow, regions)
        for region in regions:
            outputs = {n: held for n, (held, *_) in region.helds.items() if n in wanted and held}
            # As where a part ends between an operator with several results and its getitem.
            if several := [n for n in outputs if not isinstance(value(n), Tensor)]:
                partition.refused.update(dict.fromkeys(several, ""))
                settled = False
            if several or not outputs:
                continue
            built = region.builder.finish(outputs, region.is_volatile)
            try:
                planned.append(_plan(partition.flow, region, list(outputs), built))
            except (InvalidError, DeclinedError, DeviceError) as why:
                _refuse(partition, region, built, why)
                settled = False
        if settled:
            return planned, unused


def _label(node: Node, origin: fx.Node, flow: Flow) -> str:
    if node.kind == "conv" and not flow.window_of(origin):
        return "linear"
    return str(node.fields.get("act", node.kind.removeprefix("global_").replace("_norm", " norm")))


def _report(partition: Partition, planned: list[_Planned], claim: Claim) -> dict[fx.Node, str]:
    """Gives the layers' names."""
    flow, fused, apart = partition.flow, {}, {}
    for _, _, (part, _, _, _, origins), _, steps in planned:
        covering = {v: step.nodes for step in steps for v in step.nodes}
        for made, (node, origin) in enumerate(zip(part.nodes, origins, strict=True), 1):
            if origin and node.kind in WINDOWED:
                covered = [(part.nodes[v - 1], origins[v - 1]) for v in covering.get(made, [made])]
                fused[origin] = " + ".join(_label(n, o, flow) for n, o in covered if o)
                last = [o for _, o in covered if o][-1]
                whys = (partition.reasons.get(u) for u in last.users if not flow.window_of(u))
                apart[origin] = next(filter(None, whys), "")

    names: dict[fx.Node, str] = {}
    taken: set[str] = set()
    for node in flow.nodes:
        left_alone = flow.window_of(node) and node in partition.reasons
        if (node in fused or left_alone) and (claimed := claim(node)):
            scope = claimed[1]
            name = scope.name_of(node, flow.window_of(node) or flow.steps[node].ops[0])
            while name in taken:
                name += "'"
            taken.add(names.setdefault(node, name))
            if node in fused:
                scope.report.add_fused(name, fused[node], apart[node])
            else:
                why = partition.reasons[node] or "its tensors are not such as Convoy reads"
                scope.report.add_left_alone(name, why)
    return names


def _replace(flow: Flow, planned: _Planned) -> fx.Node:
    """The call stands where the part's last node did, and what depends on it follows."""
    region, outputs, built, options, _ = planned
    first, last = next(iter(region.helds)), next(reversed(region.helds))
    following = last.next
    with last.graph.inserting_before(following):
        inputs = [
            node if fake is value(node) else _emit(node, aten.to.dtype, (node, fake.dtype), fake)
            for node, fake in zip(built.inputs, _cast_fakes(region, built), strict=True)
        ]
        rest = built.part.text, options.math, options.frozen, float(options.packed_cap)
        call = _emit(last, GRAPH, (inputs, built.sources, *rest), [*map(value, outputs)])
        for index, node in enumerate(outputs):
            node.replace_all_uses_with(_emit(node, operator.getitem, (call, index), value(node)))
    for node in flow.nodes[flow.place[first] : flow.place[last] + 1]:
        if node in region.after or node in region.views:
            following.prepend(node)
    return call


def _trains(node: fx.Node) -> bool:
    return any(tensor.requires_grad for tensor in tensors_of(node))


def _train(graph: fx.Graph, flow: Flow, claim: Claim) -> None:
    """Gives the layers that need a gradient to the differentiable operators."""
    layers = [node for node in flow.nodes if flow.window_of(node) and _trains(node)]
    claimed = claim(layers[0]) if layers else None
    if not claimed:
        return
    options, scope = claimed
    names = {id(value(node)): scope.name_of(node, flow.window_of(node)) for node in layers}
    for node, op in rewrite_for_training(graph, options.math).items():
        scope.report.add_fused(names.pop(id(value(node))), op, "it needs a gradient")
    for name in names.values():
        scope.report.add_left_alone(name, "it needs a gradient; under no_grad() it may run")


def rewrite(
    graph: fx.Graph, claim: Claim, *, for_training: bool = False, owned: set[int] | None = None
) -> dict[fx.Node, list[str]]:
    """Gives the calls of convoy::graph, each with a name for every node of its part.

    A part is computed again in a backward pass. So with `for_training`, nodes that need a gradient
    stay out of parts. `owned` is as for Flow.
    """

    def options(node: fx.Node) -> Options | None:
        claimed = None if is_input(node) or node.op == "output" else claim(node)
        return claimed[0] if claimed and not (for_training and _trains(node)) else None

    flow = Flow(graph, ANSWERS, owned or set())
    partition = Partition(flow, options)
    planned, unused = _plan_all(partition)
    names = _report(partition, planned, claim)
    calls = [(_replace(flow, one), one.built.origins) for one in reversed(planned)]
    for node in reversed(flow.nodes):
        if node in unused:
            graph.erase_node(node)
    if for_training:
        _train(graph, flow, claim)
    return {call: [names.get(n, "") if n else "" for n in nodes] for call, nodes in reversed(calls)}


def rewrite_module(module: fx.GraphModule, claim: Claim, **named: Any) -> dict[fx.Node, list[str]]:
    """Also in the bodies of checkpoint(), cond() and the like, which follow their callers."""
    calls: dict[fx.Node, list[str]] = {}
    for node in module.graph.find_nodes(op="get_attr"):
        body = operator.attrgetter(str(node.target))(module)
        if isinstance(body, fx.GraphModule) and node.users:
            claimed = claim(next(iter(node.users)))
            calls |= rewrite_module(body, lambda _, claimed=claimed: claimed, **named)  # type: ignore[misc]
    calls |= rewrite(module.graph, claim, **named)
    module.recompile()
    return calls
