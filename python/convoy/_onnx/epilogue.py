"""Folds the batch norm, addition and activation that follow a node into its problem."""

import math

from onnx import NodeProto

from convoy._onnx.graph import Graph, attributes
from convoy._problem import Keys

_PLAIN = {"Relu": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh"}
_STEPS = {
    "/ sqrt 2": ("Mul", math.sqrt(0.5)),
    "/ 2": ("Mul", 0.5),
    "+ 1": ("Add", 1.0),
}


def _only_user(graph: Graph, name: str) -> NodeProto | None:
    users = graph.users[name]
    return users[0] if len(users) == 1 else None


def _other_input(node: NodeProto, name: str) -> str:
    return str(node.input[1] if node.input[0] == name else node.input[0])


def _step(graph: Graph, node: NodeProto, name: str) -> str | None:
    """What the node does to this tensor, if that is a step of SiLU or GELU."""
    op = node.op_type
    if op in ("Erf", "Sigmoid"):
        return str(op)
    if op not in ("Add", "Mul", "Div") or len(node.input) != 2:
        return None
    value = graph.scalar(_other_input(node, name)) or math.nan
    if op == "Div" and node.input[0] == name:
        op, value = "Mul", 1 / value
    for step, (wanted, constant) in _STEPS.items():
        if op == wanted and math.isclose(value, constant, rel_tol=1e-3):
            return step
    return None


def _chain(graph: Graph, name: str, node: NodeProto | None) -> tuple[list[str], NodeProto | None]:
    """The steps from this user of a tensor on, and the node that takes their result."""
    steps = []
    while node and (step := _step(graph, node, name)):
        steps.append(step)
        name = node.output[0]
        node = _only_user(graph, name)
    return steps, node


def _spelt_out(graph: Graph, y: str) -> str | None:
    """SiLU and GELU are y times a gate of y. GELU's half may be on either factor, or follow."""
    if len(graph.users[y]) != 2:
        return None
    branches = sorted((_chain(graph, y, user) for user in graph.users[y]), key=lambda b: len(b[0]))
    (plain, product), (gate, other) = branches
    if product is None or product is not other or product.op_type != "Mul":
        return None
    if (plain, gate) == ([], ["Sigmoid"]):
        return "silu"
    after, _ = _chain(graph, product.output[0], _only_user(graph, product.output[0]))
    half = plain + gate[3:] or after[:1]
    return "gelu" if gate[:3] == ["/ sqrt 2", "Erf", "+ 1"] and half == ["/ 2"] else None


def _activation(graph: Graph, y: str) -> Keys:
    if act := _spelt_out(graph, y):
        return {"act": act}
    node = _only_user(graph, y)
    if node is None:
        return {}
    given = attributes(node)
    if node.op_type == "LeakyRelu":
        return {"act": "leaky_relu", "alpha": given.get("alpha", 0.01)}
    if node.op_type == "Gelu" and given.get("approximate", "none") == "none":
        return {"act": "gelu"}
    if node.op_type == "Clip":
        limits = [graph.scalar(name) for name in node.input[1:]] or [
            given.get("min"),
            given.get("max"),
        ]
        return {"act": "relu6"} if limits == [0, 6] else {}
    return {"act": _PLAIN.get(node.op_type)}


def _is_per_channel(graph: Graph, name: str, shape: tuple[int, ...]) -> bool:
    wanted = [shape[1]] + [1] * (len(shape) - 2)
    return graph.shapes.get(name) in (wanted, [1, *wanted]) and [1, *wanted] != list(shape)


def fold(graph: Graph, y: str, shape: tuple[int, ...], claimed: set[str]) -> Keys:
    """`claimed` holds the outputs of additions that other layers have taken."""
    keys: Keys = {}
    while (
        (node := _only_user(graph, y)) and node.output[0] not in claimed and "residual" not in keys
    ):
        other = (
            _other_input(node, y)
            if node.op_type in ("Add", "Sum", "Mul") and len(node.input) == 2
            else y
        )
        if node.op_type == "BatchNormalization":
            keys |= {"scale": 1, "bias": 1}
        elif other != y and _is_per_channel(graph, other, shape):
            keys["scale" if node.op_type == "Mul" else "bias"] = 1
        elif other != y and node.op_type != "Mul" and graph.shapes.get(other) == list(shape):
            keys["residual"] = 1
            claimed.add(node.output[0])
        else:
            break
        y = node.output[0]
    return keys | _activation(graph, y)
