"""A causal 1D graph that takes its signal in chunks (docs/streaming.md)."""

import math
import re
import threading
from collections.abc import Mapping
from typing import Any, NoReturn

from convoy import _problem
from convoy._arrays import Array, Geometry, dense_strides, framework_of, geometry_of, read
from convoy._graph import Graph
from convoy._library import CPU, InvalidError, check, context, created, ffi, lib, struct

_LEAVES = re.compile(r"^(\S+) = (input|parameter)\b(.*)$", re.MULTILINE)


def _dense(array: Array) -> Array:
    array = framework_of(array).native(array)
    return framework_of(array).dense(array)


def _check_parameter(name: str, array: Array, keys: dict[str, str], device: int) -> None:
    """The array has the axes that `shape` states, whatever `w_layout` is, and only they count."""
    shape = tuple(map(int, keys.get("shape", "1").split("x")))
    given, dtype = geometry_of(name, array), keys.get("dtype", "f32")
    if math.prod(shape) == max(shape) == math.prod(given.shape):  # a vector
        given = given._replace(shape=shape)
    _problem.require_alike(name, given, Geometry(shape, (), dtype, device), shape)


def _in_memory_order(array: Array, keys: dict[str, str]) -> Array:
    array = framework_of(array).native(array)
    spatial = range(2, array.ndim)
    order = {"ohwi": (0, *spatial, 1), "hwio": (*spatial, 1, 0)}.get(keys.get("w_layout", ""))
    return _dense(getattr(array, "permute", array.transpose)(order) if order else array)


class Stream:
    """One signal through a causal 1D graph: call it with each chunk, shaped N, C, time.

    `graph` is a graph's text, and `parameters` has an array for each parameter, by name. They are
    packed at once, so nothing done to them later reaches the stream. `chunk` is the length that
    runs fastest, though any works. `batch` replaces that of the graph's inputs.
    """

    def __init__(
        self, graph: str, parameters: Mapping[str, Array], *, chunk: int = 256, batch: int = 0
    ) -> None:
        parsed = Graph.parse(graph)
        leaves: dict[str, dict[str, dict[str, str]]] = {"input": {}, "parameter": {}}
        for name, kind, words in _LEAVES.findall(str(parsed)):
            leaves[kind][name] = dict(word.split("=") for word in words.split())
        if odd := leaves["parameter"].keys() ^ parameters.keys():
            raise InvalidError(f"the graph's parameters and those given differ in {sorted(odd)}")
        if not parameters:
            raise InvalidError("a stream needs a parameter, which says where it is to run")
        first = next(iter(parameters.values()))
        self._like = framework_of(first).native(first).reshape(-1)[:0]
        self._like = framework_of(self._like).copy(self._like)
        self._device = geometry_of("a parameter", self._like).device
        for name, keys in leaves["parameter"].items():
            _check_parameter(name, parameters[name], keys, self._device)
        arrays = [_in_memory_order(parameters[n], keys) for n, keys in leaves["parameter"].items()]

        shapes = ([*map(int, keys["shape"].split("x"))] for keys in leaves["input"].values())
        self._inputs = [(batch or shape[0], shape[1]) for shape in shapes]
        self._dtype, self._output_count = parsed.dtype, parsed.output_count
        machine = context(self._device, framework_of(self._like).threads())
        options = struct("convoy_streaming_options", chunk=chunk, batch=batch)
        self._plan = created("streaming_plan", machine, parsed.handle, options)
        self._details = struct("convoy_streaming_details")
        check(lib.convoy_streaming_plan_info(self._plan, self._details))
        self._packed = self._pack(arrays)
        self._start()

    @classmethod
    def layer(
        cls,
        w: Array,
        bias: Array | None = None,
        *,
        op: str = "conv",
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        act: str = "none",
        math: str = "fp32",
        chunk: int = 256,
        batch: int = 1,
    ) -> "Stream":
        """One causal layer. A "transposed" one gives `stride` samples for each that it takes."""
        shape, _, dtype, _ = geometry_of("w", w)
        if op not in ("conv", "transposed") or len(shape) != 3:
            raise InvalidError('a stream\'s layer is a 1D "conv" or "transposed"')
        graph, parameters = Graph(dtype, math), {"w": w}
        channels = shape[1] * groups if op == "conv" else shape[0]
        operands = [graph.add("input", shape=(batch, channels, 1024))]
        operands.append(graph.add("parameter", name="w", shape=shape, dtype=dtype))
        if bias is not None:
            parameters["bias"], given = bias, geometry_of("bias", bias)
            operands.append(
                graph.add("parameter", name="bias", shape=given.shape, dtype=given.dtype)
            )
        keys: dict[str, Any] = {"padding": "causal"}
        if op == "transposed":
            extra = (shape[2] - 1) * dilation + 1 - stride
            keys = {
                "padding": "uneven",
                "pad_end": [max(extra, 0)],
                "output_padding": [max(-extra, 0)],
            }
        y = graph.add(op, *operands, stride=[stride], dilation=[dilation], groups=groups, **keys)
        graph.output(graph.add("activation", y, act=act))
        return cls(str(graph), parameters, chunk=chunk)

    def _cuda_stream(self, like: Array) -> Any:
        return ffi.cast("void *", self._device != CPU and framework_of(like).stream(self._device))

    def _memory(self, size: int) -> tuple[object, Any]:
        return framework_of(self._like).memory(self._like, size)

    def _pack(self, arrays: list[Array]) -> tuple[object, Any]:
        packed = self._memory(self._details.packed_bytes)
        workspace = self._memory(self._details.workspace_bytes)
        addresses = [read(array)[0] for array in arrays]
        table = ffi.new("void *[]", addresses)
        args = struct("convoy_graph_pack_args", parameters=table, packed=packed[1])
        args.workspace, args.workspace_bytes = workspace[1], self._details.workspace_bytes
        args.stream = self._cuda_stream(self._like)
        check(lib.convoy_graph_pack(self._details.graph_plan, args))
        if self._device != CPU:
            framework_of(self._like).finish(self._device)
        return packed

    def _start(self) -> None:
        self._state = self._memory(self._details.state_bytes)
        self._lock = threading.Lock()
        self.position = 0  # the samples taken so far

    def reset(self) -> None:
        """Starts a new signal."""
        with self._lock:
            self.position = 0

    def another(self) -> "Stream":
        """A stream for a further signal, which shares this one's plan and packed weights."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._start()
        return other

    def __reduce__(self) -> NoReturn:
        """A shallow copy would share the state, and each would spoil the other's signal."""
        raise TypeError("a Stream cannot be copied or pickled: another() starts a further signal")

    def _check(self, chunks: tuple[Array, ...]) -> int:
        """Gives their length."""
        if len(chunks) != len(self._inputs):
            raise InvalidError(f"the graph has {len(self._inputs)} inputs, not {len(chunks)}")
        given = [geometry_of("a chunk", chunk) for chunk in chunks]
        length = given[0].shape[-1] if given[0].shape else 0
        for geometry, start in zip(given, self._inputs, strict=True):
            wanted = Geometry((*start, length), (), self._dtype, self._device)
            _problem.require_alike("a chunk", geometry, wanted, wanted.shape)
        if self._device != CPU and framework_of(chunks[0]).is_capturing(self._device):
            raise InvalidError("a CUDA graph cannot capture a stream: each chunk has its own work")
        return length

    def __call__(self, *chunks: Array) -> Any:
        """Gives every output sample that the signal so far settles: an array, or one for each
        output. After a stride their count varies, and may be 0."""
        if any(framework_of(x).needs_derivative([x]) for x in chunks):
            raise InvalidError("a stream has no gradients: use torch.no_grad(), or detach()")
        chunks = tuple(map(_dense, chunks))
        length, x = self._check(chunks), chunks[0]
        framework, size = framework_of(x), self._details.workspace_bytes
        views = ffi.new("convoy_view[]", self._output_count)
        workspace = framework.workspace(x, size, self._device)
        with self._lock:
            check(lib.convoy_streaming_output_shapes(self._plan, self.position, length, views))
            shapes = [tuple(view.shape)[: view.dims] for view in views]
            outputs = [framework.empty(x, shape, dense_strides(shape)) for shape in shapes]
            table = ffi.new("void *[]", [*map(framework.address, (*chunks, *outputs))])
            args = struct("convoy_streaming_args", position=self.position, length=length)
            args.inputs, args.outputs = table, table + len(chunks)
            args.packed, args.state = self._packed[1], self._state[1]
            args.workspace, args.workspace_bytes = workspace[1], size
            args.stream = self._cuda_stream(x)
            check(lib.convoy_streaming_run(self._plan, args))
            self.position += length
            if self._device != CPU:  # the next chunk may come on another CUDA stream
                framework.finish(self._device)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
