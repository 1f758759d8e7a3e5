"""Turns ONNX nodes into problems."""

from collections.abc import Iterator
from typing import Any

from onnx import NodeProto, TensorProto

from convoy import _problem
from convoy._library import InvalidError
from convoy._onnx.epilogue import fold
from convoy._onnx.graph import Graph, UnknownShape, attributes, spell
from convoy._problem import Keys

_OPS = {
    "Conv": "conv",
    "ConvTranspose": "transposed",
    "MaxPool": "maxpool",
    "AveragePool": "avgpool",
    "GlobalMaxPool": "maxpool",
    "GlobalAveragePool": "avgpool",
}
_DTYPES: dict[int, str] = {
    TensorProto.FLOAT: "f32",
    TensorProto.FLOAT16: "f16",
    TensorProto.BFLOAT16: "bf16",
}
_NAME_BYTES = 127


class _Inexpressible(Exception):
    pass


def _is_window(node: NodeProto) -> bool:
    return "Conv" in node.op_type or "Pool" in node.op_type


def has_problem(node: NodeProto) -> bool:
    return node.op_type in _OPS and node.domain in ("", "ai.onnx")


def lacking_shapes(graph: Graph) -> int:
    """How many layers have an input or a filter of unknown shape."""
    return sum(
        not all(map(graph.knows, node.input[:2])) for node in filter(has_problem, graph.nodes)
    )


def _nested(graph: Graph, node: NodeProto) -> Iterator[NodeProto]:
    """The nodes of its branches, of its loop, or of the function that it calls."""
    function = graph.functions.get((node.domain, node.op_type))
    for body in [a.g for a in node.attribute] + ([function] if function else []):
        for inner in body.node:
            yield inner
            yield from _nested(graph, inner)


def label(node: NodeProto) -> str:
    """The end of a long name tells the most."""
    name = "".join(
        c if c.isprintable() and not c.isspace() else "_" for c in node.name or node.output[0]
    )
    return name.encode()[-_NAME_BYTES:].decode(errors="ignore")


def _known(graph: Graph, name: str) -> list[int]:
    shape = graph.shapes.get(name)
    sizes = [size for size in shape or [] if isinstance(size, int)]
    if shape is None or sizes != shape:
        found = "unknown" if shape is None else spell(shape)
        raise UnknownShape(f"the shape of {name} is {found}; give --dim, --shape or --input")
    return sizes


def _assume_input(graph: Graph, node: NodeProto, w: list[int], size: int) -> None:
    """Fills in what inference could not: a batch of 1, w's channels, and `size` elsewhere."""
    given = attributes(node)
    channels = w and (w[0] if node.op_type == "ConvTranspose" else w[1] * given.get("group", 1))
    rank = len(w[2:] or given.get("kernel_shape", []))
    found = graph.shapes.get(node.input[0], ["?"] * (rank + 2))
    guesses = [1, channels or "?", *[size] * (len(found) - 2)]
    shape = [s if isinstance(s, int) else guess for s, guess in zip(found, guesses, strict=False)]
    sizes = [s for s in shape if isinstance(s, int)]
    if sizes == shape != found:
        element = graph.types.get(node.input[0]) or (w and graph.types[node.input[1]])
        graph.pin(node.input[0], sizes, element or TensorProto.FLOAT)
        graph.notes.append(f"assumed --shape {node.input[0]}={spell(sizes)}")


def _check_rank(name: str, x: list[int], w: list[int], given: dict[str, Any]) -> None:
    rank = len(w[2:] or given.get("kernel_shape", x[2:])) or 1
    if len(x) != rank + 2:
        raise _Inexpressible(f"{name} is {spell(x)}, but a {rank}D window needs {rank + 2} axes")
    counts = dict.fromkeys(("strides", "dilations", "output_padding"), (rank,))
    for key, allowed in (counts | {"pads": (2 * rank,), "output_shape": (rank, rank + 2)}).items():
        if key in given and len(given[key]) not in allowed:
            raise _Inexpressible(f"{key} is {given[key]}, but needs {allowed[0]} values")
    if 0 in given.get("strides", []):
        raise _Inexpressible(f"strides is {given['strides']}, but each must be at least 1")


def _padding(given: dict[str, Any], x: list[int], keys: Keys) -> Keys:
    rank, mode = len(x) - 2, given.get("auto_pad", "NOTSET")
    if mode in ("NOTSET", "VALID", "") and "output_shape" not in given:
        pads = given.get("pads", [0] * 2 * rank)
        return {"pad": pads[:rank], "pad_end": pads[rank:]}
    totals, added = [], []
    for axis, size in enumerate(x[2:]):
        stride = keys["stride"][axis]
        extent = (
            (keys.get("kernel") or keys["w"][2:])[axis] * keys["dilation"][axis]
            - keys["dilation"][axis]
            + 1
        )
        if keys["op"] == "transposed":
            wanted = (
                given["output_shape"][axis - rank] if "output_shape" in given else size * stride
            )
            excess = (size - 1) * stride + extent + keys["output_padding"][axis] - wanted
            totals.append(max(0, excess))
            added.append(keys["output_padding"][axis] + max(0, -excess))
        else:
            totals.append(max(0, (size - 1) // stride * stride + extent - size))
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    before, after = (less, more) if mode == "SAME_UPPER" else (more, less)
    return {"pad": before, "pad_end": after, "output_padding": added or None}


def _keys(graph: Graph, node: NodeProto, unknown: int | None) -> Keys:
    if not has_problem(node):
        raise _Inexpressible(f"Convoy has no {node.op_type}")
    if any(graph.users[name] for name in node.output[1:]):
        raise _Inexpressible("its indices are used")
    given, op = attributes(node), _OPS[node.op_type]
    w = _known(graph, node.input[1]) if "Conv" in node.op_type else []
    if unknown:
        _assume_input(graph, node, w, unknown)
    x, element = _known(graph, node.input[0]), graph.types[node.input[0]]
    if element not in _DTYPES:
        raise _Inexpressible(f"its type is {TensorProto.DataType.Name(element)}")
    _check_rank(node.input[0], x, w, given)
    ones = [1] * (len(x) - 2)
    keys: Keys = {
        "op": op,
        "x": x,
        "dtype": _DTYPES[element],
        "stride": given.get("strides", ones),
        "dilation": given.get("dilations", ones),
    }
    if w:
        keys |= {"w": w, "groups": given.get("group"), "bias": any(node.input[2:])}
        keys["output_padding"] = given.get("output_padding", [0] * len(ones))
    else:
        keys |= {"kernel": given.get("kernel_shape", x[2:]), "ceil_mode": given.get("ceil_mode")}
        keys["count_pad"] = given.get("count_include_pad")
    return keys | _padding(given, x, keys)


def plain_layers(
    graph: Graph, unknown: int | None
) -> tuple[list[tuple[NodeProto, Keys, tuple[int, ...]]], list[tuple[str, str]]]:
    """Each node that can be a problem, with its keys and y's shape; the others' names and why."""
    found: list[tuple[NodeProto, Keys, tuple[int, ...]]] = []
    skipped: list[tuple[str, str]] = []
    for node in graph.nodes:
        skipped += [
            (label(n), f"it is inside {node.op_type}")
            for n in _nested(graph, node)
            if _is_window(n)
        ]
        if not _is_window(node):
            continue
        try:
            keys = _keys(graph, node, unknown)
            shape = _problem.output_shape(_problem.parse(_problem.words(keys)))
            graph.reconcile(node.output[0], list(shape))
            found.append((node, keys, shape))
        except (_Inexpressible, UnknownShape, InvalidError) as why:
            skipped.append((label(node), str(why)))
    return found, skipped


def layers(graph: Graph, unknown: int | None) -> tuple[list[str], list[tuple[str, str]]]:
    """A problem line for each node that can be one, and the others' names with the reason."""
    found, skipped = plain_layers(graph, unknown)
    lines: list[str] = []
    claimed: set[str] = set()
    for node, keys, shape in reversed(found):  # of two branches, the later takes their addition
        whole = keys | fold(graph, node.output[0], shape, claimed)
        lines.append(
            f"name={label(node)} {_problem.canonical(_problem.parse(_problem.words(whole)))}"
        )
    return lines[::-1], skipped
