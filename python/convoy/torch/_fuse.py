"""Rewrites a traced graph: each convolution or pooling swallows the steps that follow it."""

import dataclasses
from typing import Any

import torch
from torch import Tensor, fx, nn

from convoy._problem import Keys
from convoy.torch import _patterns
from convoy.torch._module import Fused
from convoy.torch._patterns import Operation, Unsupported


@dataclasses.dataclass
class Report:
    """Layers by their names in the original model."""

    fused: dict[str, str] = dataclasses.field(default_factory=dict)  # what each now computes
    left_alone: dict[str, str] = dataclasses.field(default_factory=dict)  # and why
    untraced: dict[str, str] = dataclasses.field(default_factory=dict)  # modules, and why

    def __str__(self) -> str:
        lines = [f"{len(self.fused)} layers run in Convoy, {len(self.left_alone)} were left alone"]
        lines += [f"left alone: {name}: {why}" for name, why in self.left_alone.items()]
        lines += [
            f"not traced, so its steps are not fused and its functional calls stay: {name}: {why}"
            for name, why in self.untraced.items()
        ]
        return "\n".join(lines)


@dataclasses.dataclass
class _Chain:
    nodes: list[fx.Node]
    norm: tuple[Tensor, Tensor] | None = None
    residual: fx.Node | None = None
    act: Keys | None = None


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _can_move(graph: fx.GraphModule, chain: _Chain, to: fx.Node) -> bool:
    """The fused layer runs where its last step did, so nothing between may change its inputs."""
    node = chain.nodes[-1].next
    while node is not to and not _patterns.may_write(graph, node):
        node = node.next
    return node is to


def _follow(graph: fx.GraphModule, start: fx.Node) -> _Chain:
    chain = _Chain([start])
    while not chain.act and (node := _only_user(chain.nodes[-1])) and _can_move(graph, chain, node):
        bare = len(chain.nodes) == 1
        if bare and (norm := _patterns.batch_norm(graph, node)):
            chain.norm = norm
        elif not chain.residual and (addend := _patterns.addend(node, chain.nodes[-1])):
            chain.residual = addend
        elif act := _patterns.activation(graph, node):
            chain.act = act
        else:
            break
        chain.nodes.append(node)
    return chain


def _steps_apart(graph: fx.GraphModule, chain: _Chain) -> fx.GraphModule:
    """The chain as it was, as a function of x and the residual."""
    steps = fx.Graph()
    x, residual = steps.placeholder("x"), steps.placeholder("residual")
    copies: dict[Any, fx.Node] = {chain.residual: residual, chain.nodes[0].args[0]: x}
    for node in chain.nodes:
        for needed in (*node.all_input_nodes, node):
            if needed not in copies:
                copies[needed] = steps.node_copy(needed, copies.__getitem__)
    steps.output(copies[chain.nodes[-1]])
    return fx.GraphModule(graph, steps)


class Fuser:
    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        self.report = Report()

    def fused(
        self, label: str, operation: Operation, chain: _Chain, apart: nn.Module | None
    ) -> Fused:
        scale, bias = None, operation.bias
        if chain.norm:
            scale, shift = chain.norm
            bias = (shift if bias is None else shift + scale * bias.double()).detach().float()
            scale = scale.detach().float()
        steps = {
            "batch norm": chain.norm,
            "add": chain.residual,
            (chain.act or {}).get("act"): chain.act,
        }
        names = [operation.keys.get("op", "conv"), *(name for name, step in steps.items() if step)]
        while label in self.report.fused:
            label += "'"
        self.report.fused[label] = " + ".join(map(str, names))
        keys = operation.keys | (chain.act or {}) | self.keys
        leads = any(node.args[0] is chain.residual for node in chain.nodes[1:])
        return Fused(label, operation.rank, keys, (operation.w, scale, bias), apart, leads)

    def single(self, label: str, module: nn.Module) -> Fused | None:
        """A convolution or pooling whose callers cannot be seen."""
        try:
            return self.fused(label, _patterns.module_operation(module), _Chain([]), None)
        except Unsupported as why:
            self.report.left_alone[label] = str(why)
            return None

    def _operation(self, graph: fx.GraphModule, node: fx.Node) -> Operation | None:
        if _patterns.is_window_call(node):
            return _patterns.call_operation(graph, node)
        if node.op != "call_module" or not _patterns.is_window(
            module := graph.get_submodule(str(node.target))
        ):
            return None
        if len(node.args) != 1 or node.kwargs:
            raise Unsupported("it is called with more than its input")
        return _patterns.module_operation(module)

    def _replace(
        self, graph: fx.GraphModule, node: fx.Node, label: str, operation: Operation
    ) -> None:
        # A check of the rank, as timm's batch norms make, can look at the input instead.
        for user in filter(_patterns.reads_rank, list(node.users)):
            user.update_arg(0, node.args[0])
        chain = _follow(graph, node)
        name = f"convoy_{node.name}"
        graph.add_submodule(name, self.fused(label, operation, chain, _steps_apart(graph, chain)))
        with graph.graph.inserting_after(chain.nodes[-1]):
            inputs = (node.args[0], chain.residual) if chain.residual else node.args[:1]
            call = graph.graph.call_module(name, inputs)
        chain.nodes[-1].replace_all_uses_with(call)
        for step in reversed(chain.nodes):
            graph.graph.erase_node(step)

    @torch.no_grad()
    def rewrite(self, graph: fx.GraphModule, prefix: str) -> None:
        for node in list(graph.graph.nodes):
            if _patterns.passes_through(graph, node):
                node.replace_all_uses_with(node.args[0])
                graph.graph.erase_node(node)
        # Backwards, so that of two branches that are added, the later one takes the addition.
        for node in list(graph.graph.nodes)[::-1]:
            scope = list(node.meta.get("nn_module_stack", {}).values())
            inside = f"{scope[-1][0]}." if scope else ""
            label = prefix + (str(node.target) if node.op == "call_module" else inside + node.name)
            try:
                if operation := self._operation(graph, node):
                    self._replace(graph, node, label, operation)
            except Unsupported as why:
                self.report.left_alone[label] = str(why)
        graph.recompile()
