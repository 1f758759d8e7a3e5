"""The library's graphs and their plans, on shapes and addresses (docs/graphs.md)."""

import struct as words
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from convoy._arrays import Sizes, dense_strides
from convoy._library import InvalidError, check, created, ffi, lib, struct, text
from convoy._problem import canonical, same_places

# Fields whose values are given by name, with the prefixes of their constants.
_ENUMS = {
    "kind": "NODE_",
    "dtype": "",
    "math": "MATH_",
    "w_layout": "W_",
    "padding": "PADDING_",
    "pad_mode": "PAD_",
    "act": "ACT_",
}
_POINTERS = ffi.typeof("void *[]")
_SIZES = ffi.typeof("size_t[]")
_DIGEST = ffi.typeof("uint64_t *")
_RUN_ARGS = ffi.typeof("convoy_graph_run_args *")
_RUN_WORDS = words.Struct("7N")  # a call has microseconds to spend, and cffi's fields are slow


def _struct(name: str, /, **fields: Any) -> Any:
    for field in fields.keys() & _ENUMS.keys():
        constant = f"CONVOY_{_ENUMS[field]}{fields[field]}".upper()
        if not hasattr(lib, constant):
            raise InvalidError(f"there is no {field} {fields[field]!r}")
        fields[field] = getattr(lib, constant)
    return struct(name, **fields)


def _written(function: Any, handle: Any) -> str:
    needed = ffi.new("size_t *")
    check(function(handle, ffi.new("char[]", 1), 1, needed))
    characters = ffi.new("char[]", needed[0])
    check(function(handle, characters, len(characters), ffi.NULL))
    return text(characters)


class View(NamedTuple):
    """An input or an output, with its axes in the order N, C, spatial."""

    shape: Sizes
    strides: Sizes | None = None  # None: NCHW for an input, and the plan's choice for an output


def _fields_of(view: View) -> dict[str, Any]:
    shape, strides = view
    if len(shape) > lib.CONVOY_MAX_DIMS:
        raise InvalidError(f"a tensor of a graph has 3 to 5 axes, not {len(shape)}")
    fields: dict[str, Any] = {"dims": len(shape), "shape": shape}
    if strides is None:
        return fields
    for layout, last in ((lib.CONVOY_LAYOUT_NCHW, False), (lib.CONVOY_LAYOUT_NHWC, True)):
        if same_places(shape, strides, dense_strides(shape, last)):
            return fields | {"layout": layout}
    steps = [step if size > 1 else 1 for size, step in zip(shape, strides, strict=True)]
    if not any(steps):  # to the library, that means dense
        raise InvalidError("a tensor repeats one element on every axis: pass a copy")
    return fields | {"strides": steps}


def _views(views: Sequence[View] | None) -> Any:
    return ffi.NULL if views is None else ffi.new("convoy_view[]", [*map(_fields_of, views)])


def _view_of(view: Any) -> View:
    return View(tuple(view.shape)[: view.dims], tuple(view.strides)[: view.dims])


class Graph:
    """A network, or part of one. A value is a node's number, from 1."""

    def __init__(self, dtype: str = "f32", math: str = "fp32") -> None:
        self.handle = created("graph", _struct("convoy_graph_options", dtype=dtype, math=math))
        self.dtype, self.output_count = dtype, 0

    @classmethod
    def parse(cls, source: str) -> "Graph":
        if "\0" in source:
            raise InvalidError("a graph's text holds a zero byte")
        handle, graph = ffi.new("convoy_graph **"), cls()
        check(lib.convoy_graph_parse(source.encode(), handle))
        graph.handle = ffi.gc(handle[0], lib.convoy_graph_destroy)
        first, *lines = (line.split() for line in str(graph).splitlines())
        graph.dtype = first[1].removeprefix("dtype=")
        graph.output_count = sum(line[1] != "=" for line in lines)
        return graph

    def add(self, kind: str, *operands: int, name: str = "", **fields: Any) -> int:
        """`fields` are those of convoy_node, with names such as "relu" for its constants."""
        if "shape" in fields:
            fields["dims"] = len(fields["shape"])
        node = _struct("convoy_node", kind=kind, operand_count=len(operands), **fields)
        held = ffi.new("convoy_value[]", operands), ffi.new("char[]", name.encode())
        node.operands, node.name = held[0], held[1] if name else ffi.NULL
        value = ffi.new("convoy_value *")
        check(lib.convoy_graph_add(self.handle, node, value))
        return int(value[0])

    def output(self, value: int) -> None:
        check(lib.convoy_graph_output(self.handle, value))
        self.output_count += 1

    def output_shapes(self, inputs: Sequence[View] | None = None) -> list[Sizes]:
        outputs = ffi.new("convoy_view[]", self.output_count)
        check(lib.convoy_graph_output_shapes(self.handle, _views(inputs), outputs))
        return [_view_of(view).shape for view in outputs]

    def __str__(self) -> str:
        return _written(lib.convoy_graph_format, self.handle)


class Step(NamedTuple):
    """What is left of some nodes after fusion."""

    nodes: tuple[int, ...]
    node: int  # its convolution or pooling, or else its first
    problem: str  # empty unless it is a layer


class GraphPlan:
    """One way to run a graph at one set of sizes. Threads may share it."""

    def __init__(
        self,
        context: Any,
        graph: Graph,
        inputs: Sequence[View] | None = None,
        outputs: Sequence[View] | None = None,
        like: "GraphPlan | None" = None,
        **options: int,
    ) -> None:
        """`options` are the other fields of convoy_graph_plan_options."""
        views = {"inputs": _views(inputs), "outputs": _views(outputs)}
        earlier: Any = ffi.NULL if like is None else like.handle
        request = struct("convoy_graph_plan_options", like=earlier, **views, **options)
        self.handle: Any = created("graph_plan", context, graph.handle, request)
        details = struct("convoy_graph_details")
        check(lib.convoy_graph_plan_info(self.handle, details))
        self.outputs = [_view_of(details.outputs[i]) for i in range(details.output_count)]
        self.step_count: int = details.layers + details.other_steps
        self.weight_format: int = details.weight_format
        self.packed_bytes: int = details.packed_bytes
        self.workspace_bytes: int = details.workspace_bytes
        self.seconds: float = details.estimated_seconds

    def steps(self) -> list[Step]:
        step, found = struct("convoy_graph_step"), []
        for index in range(self.step_count):
            check(lib.convoy_graph_plan_step(self.handle, index, step))
            nodes = tuple(step.nodes[0 : step.node_count]) if step.node_count else ()
            found.append(Step(nodes, step.node, canonical(step.problem) if step.problem else ""))
        return found

    def explain(self) -> str:
        return _written(lib.convoy_graph_plan_explain, self.handle)

    def pack(self, parameters: Iterable[int], packed: int, workspace: int, stream: int = 0) -> None:
        """The workspace has workspace_bytes, as for a run."""
        table = ffi.from_buffer(_POINTERS, array("Q", parameters))
        buffers = {"packed": packed, "workspace": workspace, "stream": stream}
        args = struct(
            "convoy_graph_pack_args",
            parameters=table,
            workspace_bytes=self.workspace_bytes,
            **{name: ffi.cast("void *", address) for name, address in buffers.items()},
        )
        check(lib.convoy_graph_pack(self.handle, args))

    def run(self, tensors: Iterable[int], packed: int, workspace: int, stream: int = 0) -> None:
        """`tensors` are the inputs, and then the outputs."""
        table = array("Q", tensors)
        inputs, count = table.buffer_info()
        outputs = inputs + table.itemsize * (count - len(self.outputs))
        args = _RUN_WORDS.pack(
            _RUN_WORDS.size, inputs, outputs, packed, workspace, self.workspace_bytes, stream
        )
        check(lib.convoy_graph_run(self.handle, ffi.from_buffer(_RUN_ARGS, args)))


def digest(context: Any, addresses: Iterable[int], sizes: "array[int]") -> int:
    """Of many buffers in host memory, with `sizes` in bytes."""
    result, table = ffi.new(_DIGEST), ffi.from_buffer(_POINTERS, array("Q", addresses))
    check(lib.convoy_digest_all(context, len(table), table, ffi.from_buffer(_SIZES, sizes), result))
    return int(result[0])
