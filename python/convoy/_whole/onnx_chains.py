"""The steps after a convolution that a runtime may fuse into its kernel."""

import dataclasses
import math
from typing import Any

import numpy as np
from onnx import NodeProto

from convoy._onnx.graph import Graph, attributes
from convoy._problem import Keys
from convoy._whole.inspector import Call

_PLAIN = {"Relu": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh", "HardSwish": "hardswish"}


def _activation(graph: Graph, node: NodeProto) -> Keys | None:
    given = attributes(node)
    if node.op_type in _PLAIN:
        return {"act": _PLAIN[node.op_type]}
    if node.op_type == "LeakyRelu" and given.get("alpha") != 0:
        return {"act": "leaky_relu", "alpha": given.get("alpha", 0.01)}
    if node.op_type == "HardSigmoid" and given.get("beta", 0.5) == 0.5:
        is_usual = given.get("alpha") == float(np.float32(1 / 6))
        return {"act": "hardsigmoid"} if is_usual else None
    if node.op_type == "Clip":
        limits = [given.get("min", -math.inf), given.get("max", math.inf)]
        for side, name in enumerate(node.input[1:]):
            limits[side] = graph.scalar(name) if name else limits[side]
        if None not in limits:
            return {"act": "clip", "clip_min": limits[0], "clip_max": limits[1]}
    return None


@dataclasses.dataclass
class Chain:
    """A convolution, then any of a batch norm, an addition and an activation, in that order."""

    nodes: list[NodeProto]
    norm: NodeProto | None = None
    residual: str = ""
    act: Keys | None = None

    @property
    def result(self) -> str:
        return str(self.nodes[-1].output[0])

    def tensors(self) -> set[str]:
        """All that it reads, and its result."""
        terms = self.norm.input[1:] if self.norm else ()
        return {*self.nodes[0].input, *terms, self.residual, self.result} - {""}

    def take(self, graph: Graph, node: NodeProto) -> bool:
        others = [name for name in node.input if name != self.result]
        is_sum = node.op_type in ("Add", "Sum") and len(node.input) == 2 and len(others) == 1
        if node.domain not in ("", "ai.onnx") or len(node.output) != 1 or self.act:
            return False
        if node.op_type == "BatchNormalization" and len(self.nodes) == 1 and len(others) == 4:
            self.norm = node
        elif is_sum and not self.residual:
            self.residual = others[0]
        elif act := _activation(graph, node):
            self.act = act
        else:
            return False
        self.nodes.append(node)
        return True

    def call(self, keys: Keys, arrays: dict[str, Any]) -> Call:
        x, w, bias = (arrays.get(name) for name in [*self.nodes[0].input, ""][:3])
        scale = None
        if self.norm:
            gamma, beta, mean, variance = (arrays[n].astype(float) for n in self.norm.input[1:])
            scale = gamma / np.sqrt(variance + attributes(self.norm).get("epsilon", 1e-5))
            bias = (beta + scale * ((0 if bias is None else bias) - mean)).astype(np.float32)
            scale = scale.astype(np.float32)
        y, residual = arrays[self.result], arrays.get(self.residual)
        residual = None if residual is None else np.broadcast_to(residual, y.shape).copy()
        return Call(keys | (self.act or {}), x, y, w, bias, scale, residual)


def chains(graph: Graph, layers: list[NodeProto]) -> dict[str, Chain]:
    """By the layers' own results. Of two branches, the later takes their addition."""
    found: dict[str, Chain] = {}
    claimed: set[str] = set()
    for layer in reversed(layers):
        chain = Chain([layer])
        while len(users := graph.users[chain.result]) == 1 and (user := users[0]):
            if user.output[0] in claimed or not chain.take(graph, user):
                break
            claimed.add(chain.result)
        if len(chain.nodes) > 1:
            found[layer.output[0]] = chain
    return found
