"""The library's graph and plans for a part, by the geometry of its tensors. They hold no weights,
so all models share them. The tensors that describe them may be fakes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from convoy._arrays import Sizes, dense_strides
from convoy._graph import Graph, GraphPlan, View
from convoy._library import CPU, DeclinedError, InvalidError, context
from convoy._problem import same_places
from convoy.torch._axes import AxisMap, hints
from convoy.torch._layer import DTYPES
from convoy.torch._options import Options
from convoy.torch._part import Part, filter_shape, graph_shape, tensor_geometry

_CAP_STEP = 1.125


class Refused(InvalidError):
    """The library does not take one node of a part."""

    def __init__(self, value: int, why: str) -> None:
        super().__init__(why)
        self.value = value


def input_shapes(part: Part, inputs: Sequence[Tensor]) -> list[Sizes]:
    if [x.dim() for x in inputs] != [len(port["axes"]) for port in part.inputs]:
        raise InvalidError("the inputs differ from those that were captured")
    ports = zip(inputs, part.inputs, strict=True)
    return [tuple(graph_shape(hints(x.shape), **port)) for x, port in ports]


def _view(shape: Sizes, axes: AxisMap, sizes: Sequence[int], strides: Sequence[int]) -> View:
    """A value of `shape`, in a tensor of those sizes and strides."""
    if math.prod(shape) != math.prod(sizes):
        raise InvalidError("an axis that had a size of 1 when it was captured has another")
    steps = [1] * len(shape)
    for group, step in zip(axes, strides, strict=True):
        for axis in reversed(group):
            steps[axis], step = step, step * shape[axis]
    return View(shape, tuple(steps))


def _lies_dense(tensor: Tensor, channels_last: bool = False) -> bool:
    shape = hints(tensor.shape)
    return same_places(shape, hints(tensor.stride()), dense_strides(shape, channels_last))


def _is_channels_last(w: Tensor) -> bool:
    return w.dim() > 2 and not _lies_dense(w) and _lies_dense(w, True)


class Network:
    """A part's graph, for one type, one set of parameters' shapes, and inputs of any size."""

    def __init__(
        self,
        part: Part,
        math: str,
        inputs: Sequence[Tensor],
        parameters: Sequence[Tensor],
        names: Sequence[str] = (),
    ) -> None:
        self.dtype, self.part, self.names = inputs[0].dtype, part, names
        self.graph = Graph(DTYPES[self.dtype], math)
        self.forms: list[tuple[torch.dtype, bool]] = []  # of the parameters: type, channels last
        self.copies = bool(part.recipes)  # whether packing reads anything but the sources
        self.parameter_bytes = 0
        shapes, given = iter(input_shapes(part, inputs)), iter(parameters)
        for index, (kind, operands, fields) in enumerate(part.nodes):
            if kind == "input":
                fields = {"shape": next(shapes)}
            elif kind == "parameter":
                fields = self._parameter(next(given), fields.get("dims"))
            try:
                self.graph.add(kind, *operands, name=names[index] if names else "", **fields)
            except InvalidError as why:
                raise Refused(index + 1, str(why)) from None
        for output in part.outputs:
            self.graph.output(output.value)
        self.sources = [parameter["tensor"].get("source") for parameter in part.parameters]

    def _parameter(self, tensor: Tensor, dims: int | None) -> dict[str, Any]:
        shape, last = hints(tensor.shape), bool(dims) and _is_channels_last(tensor)
        dtype = self.dtype if dims else tensor.dtype if tensor.dtype in DTYPES else torch.float32
        self.forms.append((dtype, last))
        self.copies |= dtype != tensor.dtype or not _lies_dense(tensor, last)
        self.parameter_bytes += math.prod(shape) * dtype.itemsize
        return {
            "shape": filter_shape(shape, dims) if dims else (math.prod(shape),),
            "dtype": DTYPES[dtype],
            "w_layout": "ohwi" if last else "oihw",
        }

    def parameters(self, sources: Sequence[Tensor]) -> list[Tensor]:
        """As the library reads them."""
        if not self.copies:
            return [sources[index] for index in self.sources]
        with torch.no_grad():
            tensors = zip(self.part.parameter_tensors(sources), self.forms, strict=True)
            return [
                (tensor.movedim(1, -1) if last else tensor).to(dtype).contiguous()
                for tensor, (dtype, last) in tensors
            ]


class Call:
    """All that a part's calls on tensors of one geometry have in common."""

    def __init__(
        self, network: Network, part: Part, options: Options, inputs: Sequence[Tensor]
    ) -> None:
        self.network, self.device = network, inputs[0].device
        self.index = self.device.index if self.device.type == "cuda" else CPU
        self.machine = context(self.index, torch.get_num_threads())
        # On a GPU, a digest would need the host, which a CUDA graph's replay leaves out.
        self.always_packs = part.volatile or (self.index != CPU and not options.frozen)

        # The library cannot tell a tensor that repeats one element from a dense one.
        self.copied = [i for i, x in enumerate(inputs) if not any(hints(x.stride()))]
        self.inputs = []
        for i, (x, shape) in enumerate(zip(inputs, input_shapes(part, inputs), strict=True)):
            sizes = hints(x.shape)
            strides = dense_strides(sizes) if i in self.copied else hints(x.stride())
            self.inputs.append(_view(shape, part.inputs[i]["axes"], sizes, strides))
        shapes = network.graph.output_shapes(self.inputs)
        self.tensors = [*map(tensor_geometry, part.outputs, shapes)]
        self.outputs = [
            _view(shape, output.axes, *geometry)
            for shape, output, geometry in zip(shapes, part.outputs, self.tensors, strict=True)
        ]
        self.best = self._plan_within(options.packed_cap * network.parameter_bytes)
        self._plans: dict[int, GraphPlan | None] = {self.best.weight_format: self.best}

    def _plan(self, like: GraphPlan | None = None, cap: float = 0) -> GraphPlan:
        options = {"packed_cap": math.ceil(cap), "runs_per_packing": int(self.always_packs)}
        graph = self.network.graph
        return GraphPlan(self.machine, graph, self.inputs, self.outputs, like, **options)

    def _plan_within(self, cap: float) -> GraphPlan:
        """Filters are padded to whole vectors, so even their smallest form may pass the cap."""
        plan = self._plan()
        while 0 < cap < plan.packed_bytes:
            try:
                return self._plan(cap=cap)
            except DeclinedError:
                cap *= _CAP_STEP
        return plan

    def plan_like(self, other: GraphPlan) -> GraphPlan | None:
        """The best plan that reads another's packed weights, if there is one."""
        wanted = other.weight_format
        if wanted not in self._plans:
            try:
                plan = self._plan(other)
                self._plans[wanted] = plan if plan.weight_format == wanted else None
            except DeclinedError:
                self._plans[wanted] = None
        return self._plans[wanted]
